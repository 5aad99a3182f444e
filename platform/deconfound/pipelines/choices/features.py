"""Stored features of clips: one extraction for each encoder, which every system shares."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from deconfound.data.questions import Context
from deconfound.runtime.engine import Engine
from deconfound.runtime.extraction import Extraction, Extractor, can_read
from deconfound.runtime.settings import Resources
from deconfound.runtime.stage import Files, Stage
from deconfound.runtime.workspace import Entry
from deconfound.scoring.clip_features import ClipUnit, FeatureKind, array_file
from deconfound.scoring.media_keys import MediaKeys
from deconfound.scoring.prompt import read_material

_FEATURES = Stage("clip-features", 1, Files)
_COLUMNS = pa.schema({"has_features": pa.bool_()})


@dataclass(frozen=True)
class StoredFeatures:
    """One encoder's features of some contexts. It holds none of them, so it is small to send."""

    entry: Entry
    keys: Mapping[Context, str]
    """For the contexts that have any."""
    errors: Mapping[Context, str]

    def read(self, context: Context) -> np.ndarray | None:
        """Returns float16 [spans, tokens, width], or None if it lacks that medium."""
        key = self.keys.get(context)
        return None if key is None else np.load(self.entry.local(array_file(key)))

    def name(self, context: Context) -> str:
        """Returns what stands for a context's features in a stored key."""
        return f"{self.entry.key}/{self.keys.get(context)}"


def extract_features(
    kind: FeatureKind,
    clips: Mapping[Context, Context],
    media: MediaKeys,
    resources: Resources,
    engine: Engine,
) -> StoredFeatures:
    """Computes the features that are not stored.

    `clips` has for each context its part with the kind's medium alone. Of a video with
    `more_videos`, the last of those is encoded.
    """
    distinct = [clip for clip in dict.fromkeys(clips.values()) if clip.files]
    keys = [media.key(clip) for clip in distinct]
    entry = _FEATURES.locate(engine.workspace, **kind.identity)

    def stale(rows: pa.Table) -> list[int]:
        pairs = enumerate(
            zip(rows["error"].to_pylist(), rows["has_features"].to_pylist(), strict=True)
        )
        return [
            i
            for i, (error, has) in pairs
            if (has and not entry.has(array_file(keys[i])))
            or (error and can_read(partial(read_material, distinct[i], 1)))
        ]

    stage = Extraction(
        title=f"Computing {kind.medium} features",
        entry=entry,
        columns=_COLUMNS,
        keys=keys,
        units=lambda todo: [ClipUnit(distinct[i], [keys[i]]) for i in todo],
        build=partial(_extractor, kind, entry.location),
        resources=resources,
        shard_rows=16,
        stale=stale,
    )
    rows = dict(zip(distinct, engine.extract(stage).to_pylist(), strict=True))
    found = {context: rows[clip] for context, clip in clips.items() if clip.files}
    return StoredFeatures(
        entry,
        {context: row["key"] for context, row in found.items() if row["has_features"]},
        {context: row["error"] for context, row in found.items() if row["error"]},
    )


def first_errors(contexts: Iterable[Context], stores: Iterable[StoredFeatures]) -> list[str]:
    """Returns for each context an error that one of the stores has for it, or else ""."""
    errors = {context: error for store in stores for context, error in store.errors.items()}
    return [errors.get(context, "") for context in contexts]


def _extractor(kind: FeatureKind, folder: str, device: str) -> Extractor:
    from deconfound.scoring.clip_encoder import FeatureExtractor

    return FeatureExtractor(kind, folder, device)
