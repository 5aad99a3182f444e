"""DDNet's extraction: each image's regions, and the events that can be used with them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from deconfound import storage
from deconfound.data import faults
from deconfound.data.events import Event
from deconfound.ddnet import pictures, region_store
from deconfound.ddnet.faults import LongText, check_faults, describe_faults, find_faults, long_texts
from deconfound.ddnet.region_store import RegionStore
from deconfound.ddnet.settings import RegionSettings
from deconfound.evaluation.table_files import as_csv
from deconfound.pipelines.ddnet.plan import DdnetPlan, RegionSource, check_split, reads_tags
from deconfound.runtime.engine import Engine
from deconfound.runtime.extraction import Extraction, Extractor, can_read, stored_shards
from deconfound.runtime.stage import Files, Stage, Stored
from deconfound.runtime.workspace import Workspace


@dataclass(frozen=True)
class _StoreContents:
    stored: int
    """The number of images that have regions."""
    errors: dict[str, str]
    box_faults: dict[str, list[str]]


@dataclass(frozen=True)
class _LongTexts:
    found: list[LongText]


_REGIONS = Stage("regions", 1, Files)
_REGION_STORES = Stage("region-store", 1, _StoreContents)
_LONG_TEXTS = Stage("long-texts", 1, _LongTexts)


@dataclass(frozen=True)
class UsableEvents:
    """The events of one split that are not left out."""

    events: list[Event]
    regions: RegionStore | None
    notes: list[str]
    faults: list[tuple[str, int, str, str]]
    """Split, event, what was done and why."""
    has_tags: bool
    """Whether their numbers are person tags."""


@dataclass(frozen=True)
class _Images:
    regions: RegionStore | None = None
    errors: dict[str, str] = field(default_factory=dict)
    box_faults: dict[str, list[str]] = field(default_factory=dict)


def usable_events(
    plan: DdnetPlan, engine: Engine, *parts: Sequence[str]
) -> dict[str, UsableEvents]:
    """Returns each split's usable events.

    Each part lists splits that share a store, and all are extracted in one pass. The first is
    the training split's, unless the job has `ddnet.tags`.
    """
    entries = [_store_entry(plan, engine, part) for part in parts]
    if len(waiting := [p for p, e in zip(parts, entries, strict=True) if e and not e.result()]) > 1:
        engine.extract(_extraction(plan, engine, [split for part in waiting for split in part]), [])
    usable: dict[str, UsableEvents] = {}
    has_tags = None
    for part, entry in zip(parts, entries, strict=True):
        images = _stored_images(plan, engine, part, entry) if entry else _Images()
        if has_tags is None:
            stored = images.regions.images.values() if images.regions else ()
            has_tags = reads_tags(plan.job, (image.names for image in stored))
        usable |= {name: _usable(plan, name, images, has_tags, engine.workspace) for name in part}
    return usable


def _usable(
    plan: DdnetPlan, split: str, images: _Images, has_tags: bool, workspace: Workspace
) -> UsableEvents:
    job, everything, errors = plan.job, plan.splits[split], plan.missing | images.errors
    check_split(job, everything, errors)
    events = [event for event in everything if event.image not in errors]
    left_out = [event for event in everything if event.image in errors]
    stored = images.regions.images if images.regions else {}
    names = {image: own.names for image, own in stored.items()}
    mended = find_faults(
        events,
        names,
        images.box_faults,
        _long_texts(plan, events, has_tags, workspace),
        detected=bool(job.regions.detector),
        has_tags=has_tags,
    )
    check_faults(mended, len(left_out), len(everything), job.data.max_missing)
    notes = faults.describe([errors[event.image] for event in left_out], f"{split} events")
    if plan.source and (bare := sum(not event.image for event in events)):
        notes.append(f"{bare} {split} events have no `img_fn`, and are read as text alone.")
    rows = [(split, event.index, "left out", errors[event.image]) for event in left_out]
    rows += [(split, fault.event.index, "mended", fault.detail) for fault in mended]
    return UsableEvents(events, images.regions, notes + describe_faults(mended), rows, has_tags)


def _long_texts(
    plan: DdnetPlan, events: Sequence[Event], has_tags: bool, workspace: Workspace
) -> list[LongText]:
    """Finds the texts that are too long, and stores them, so that a rerun loads no tokenizer."""
    if not events:
        return []
    lengths, tagged = plan.job.ddnet.lengths, plan.source is not None and has_tags

    def find() -> _LongTexts:
        from deconfound.ddnet.backbone import load_vocabulary

        return _LongTexts(
            long_texts(events, load_vocabulary(plan.backbone, tagged=tagged), lengths)
        )

    entry = _LONG_TEXTS.locate(
        workspace,
        tokenizer=[plan.backbone.identity, tagged],
        lengths=lengths.model_dump(),
        texts=storage.digest([(e.text, e.place, e.sentences()) for e in events]),
    )
    return entry.once(find).found


def faults_file(parts: Sequence[UsableEvents]) -> dict[str, bytes]:
    """Lists the events that were mended or left out as faults.csv, if there are any."""
    if not (rows := [row for part in parts for row in part.faults]):
        return {}
    return {"faults.csv": as_csv([("split", "event", "action", "cause"), *rows]).encode()}


def region_table(plan: DdnetPlan, engine: Engine) -> tuple[pa.Table, list[str]]:
    """Returns a row for each image in input order, under the split in which it first appears."""
    if plan.source is None:
        schema = pa.schema(
            [*((name, pa.string()) for name in ("id", "split", "error")), *pictures.COLUMNS]
        )
        return schema.empty_table(), [
            "This job has no data.images, so there is nothing to extract."
        ]
    split_of: dict[str, str] = {}
    for split, events in plan.splits.items():
        for event in events:
            if event.image:
                split_of.setdefault(event.image, split)
    found = _found_images(plan, list(plan.splits))
    rows = engine.extract(_extraction(plan, engine, list(plan.splits)))
    errors = plan.missing | _errors(plan, found, rows["error"].to_pylist())
    positions = {image: position for position, image in enumerate(found)}
    rows = rows.take(pa.array([positions.get(image) for image in split_of], pa.int64()))
    columns = {
        "id": list(split_of),
        "split": list(split_of.values()),
        "error": [errors.get(image, "") for image in split_of],
    }
    table = pa.table(columns | {name: rows[name] for name in pictures.COLUMNS.names})
    return table, faults.describe(columns["error"], "images")


def _found_images(plan: DdnetPlan, splits: Sequence[str]) -> list[str]:
    wanted = dict.fromkeys(event.image for split in splits for event in plan.splits[split])
    return [image for image in wanted if image in plan.pictures]


def _store_entry(
    plan: DdnetPlan, engine: Engine, splits: Sequence[str]
) -> Stored[_StoreContents] | None:
    if plan.source is None or not (images := _found_images(plan, splits)):
        return None
    return _REGION_STORES.locate(
        engine.workspace,
        source=[_REGIONS.version, plan.source.identity],
        images=storage.digest([(image, plan.pictures[image].key) for image in images]),
    )


def _stored_images(
    plan: DdnetPlan, engine: Engine, splits: Sequence[str], entry: Stored[_StoreContents]
) -> _Images:
    images, stage = _found_images(plan, splits), _extraction(plan, engine, splits)

    def write() -> _StoreContents:
        rows = engine.extract(stage, ["names", "faults"]).to_pydict()
        named = zip(images, rows["names"], strict=True)
        if names := {image: found for image, found in named if found is not None}:
            region_store.write_store(entry, names, _regions_by_image(stage, images))
        faulty = {
            image: found for image, found in zip(images, rows["faults"], strict=True) if found
        }
        return _StoreContents(len(names), _errors(plan, images, rows["error"]), faulty)

    def has_all_readable(contents: _StoreContents) -> bool:
        return not any(_is_readable(plan.pictures[i], e) for i, e in contents.errors.items())

    result = entry.once(write, is_current=has_all_readable)
    return _Images(RegionStore(entry) if result.stored else None, result.errors, result.box_faults)


def _extraction(plan: DdnetPlan, engine: Engine, splits: Sequence[str]) -> Extraction:
    source, job, images = plan.source, plan.job, _found_images(plan, splits)
    assert source
    files = [plan.pictures[image] for image in images]

    def check(found: list[str]) -> None:
        errors = plan.missing | _errors(plan, images, found)
        for split in splits:
            check_split(job, plan.splits[split], errors)

    compute = partial(_extractor, job.regions, source)
    return Extraction(
        title="Importing region features" if job.data.features else "Computing region features",
        entry=_REGIONS.locate(engine.workspace, **source.identity),
        columns=pictures.COLUMNS,
        keys=[picture.key for picture in files],
        units=lambda todo: [files[position] for position in todo],
        build=pictures.PickleImporter if job.data.features else compute,
        resources=job.extract,
        check=check,
        stale=lambda rows: [
            i for i, error in enumerate(rows["error"].to_pylist()) if _is_readable(files[i], error)
        ],
    )


def _is_readable(picture: pictures.Picture, error: str | None) -> bool:
    """Says whether an image that was stored with `error` can now be read."""
    if not error or error.endswith(pictures.NOT_FINITE):
        return False
    return can_read(
        partial(pictures.read_imported if picture.features else pictures.read_picture, picture)
    )


def _extractor(settings: RegionSettings, source: RegionSource, device: str) -> Extractor:
    from deconfound.ddnet.regions import RegionExtractor

    return RegionExtractor(settings, source.resnet, source.detector, device)


def _errors(plan: DdnetPlan, images: Sequence[str], found: Sequence[str]) -> dict[str, str]:
    """Returns each image's error.

    Files with the same bytes share a row, whose error names just one of them.
    """
    errors = {}
    for image, error in zip(images, found, strict=True):
        if error:
            picture = plan.pictures[image]
            files = filter(None, (picture.image, picture.metadata, picture.features))
            errors[image] = error if error.startswith(tuple(files)) else f"{image}: {error}"
    return errors


def _regions_by_image(stage: Extraction, images: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each image's regions shard by shard, so that the driver never holds every feature."""
    owners: dict[str, list[str]] = defaultdict(list)
    for key, image in zip(stage.keys, images, strict=True):
        owners[key].append(image)
    for shard in stored_shards(stage.entry, ["key", "boxes", "features"]):
        for key, rows in pictures.region_rows(shard):
            yield from ((image, rows) for image in owners.pop(key, []))
