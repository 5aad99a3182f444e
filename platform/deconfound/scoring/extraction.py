"""Scoring as an extraction stage: a row for each prompt, and a unit of work for each context."""

import threading
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from itertools import batched
from operator import itemgetter
from typing import Any

import pyarrow as pa

from deconfound.data.media.video import Clip, read_video
from deconfound.data.questions import Context
from deconfound.scoring.media_keys import MediaKeys
from deconfound.scoring.prompt import Ask, read_material
from deconfound.scoring.scorer import Failure, Scorer, answers
from deconfound.storage import digest

COLUMNS = pa.schema(
    {
        "logp": pa.list_(pa.float64()),
        "mass": pa.float64(),
        "inputs": pa.list_(pa.string()),
        "is_cut": pa.bool_(),
        "is_plain": pa.bool_(),
        "precision": pa.string(),
        "shown": pa.float64(),
        "bounded": pa.int64(),
        "reply": pa.string(),
        "choice": pa.int64(),
    }
)
"""`shown` is the share of the passage that fitted. It is null in rows that release 0.1 stored.
A row has `reply` and `choice` in the place of `logp` where a server gave no probabilities."""
BLIND = Context()
_TEXT_PROMPTS_TOGETHER, _BLIND_PROMPTS_TOGETHER = 32, 4
_CLIPS_KEPT = 4

type Request = tuple[Context, Ask]


def request_keys(requests: Sequence[Request], media: MediaKeys, frames: int) -> list[str]:
    """Returns the key of each prompt's stored row: a digest of its context, question and
    options.
    """
    contexts = {c: media.key(c, frames) for c in {context for context, _ in requests}}
    return [digest(contexts[context], ask.question, ask.options) for context, ask in requests]


@dataclass(frozen=True)
class ScoringUnit:
    """Prompts that share a context, with the keys of their stored rows."""

    context: Context
    asks: list[Ask]
    keys: list[str]

    @property
    def source(self) -> str:
        """Names the context's file, or else the first question, for an error."""
        return next(iter(self.context.files), repr(self.asks[0].question[:40]))


def shown_pixels(unit: ScoringUnit) -> Hashable | None:
    """Returns what is equal for the units that show one clip or picture, in whatever way."""
    own = unit.context
    return (own.video, own.start, own.end, own.images) if own.video or own.image else None


def scoring_units(requests: Sequence[Request], keys: Sequence[str]) -> list[ScoringUnit]:
    """Makes a unit of each context with media, and batches of prompts with text alone.

    The units of one clip are neighbours, so that its frames are decoded and encoded once. Blind
    prompts, which cost less, are spread among the others, so that the work has an even pace.
    """
    by_context = defaultdict(list)
    for i, (context, _) in enumerate(requests):
        by_context[context].append(i)
    by_pixels = defaultdict[Hashable, list[ScoringUnit]](list)
    for context, members in by_context.items():
        if context == BLIND:  # neighbours then begin alike
            members.sort(key=lambda i: (requests[i][1].question, requests[i][1].options))
        has_media = context.video or context.image or context.audio
        size = _BLIND_PROMPTS_TOGETHER if context == BLIND else _TEXT_PROMPTS_TOGETHER
        for part in batched(members, len(members) if has_media else size, strict=False):
            unit = ScoringUnit(context, [requests[i][1] for i in part], [keys[i] for i in part])
            by_pixels[shown_pixels(unit) or part].append(unit)
    kinds = defaultdict[tuple[bool, bool], list[list[ScoringUnit]]](list)
    for family in by_pixels.values():
        family.sort(key=lambda unit: (unit.context.view or "", unit.context.shuffle or 0))
        kinds[bool(shown_pixels(family[0])), family[0].context == BLIND].append(family)
    paced = [(i / len(own), family) for own in kinds.values() for i, family in enumerate(own)]
    return [unit for _, family in sorted(paced, key=itemgetter(0)) for unit in family]


class ScoringExtractor:
    """Decodes each unit's context, and turns a scorer's answers into rows of `COLUMNS`."""

    def __init__(self, scorer: Scorer, gpus: float, device: str) -> None:
        self._frames, self._scorer = scorer.settings.frames, scorer.load(device, gpus)
        self._finding = threading.Lock()
        self._decoder = lru_cache(_CLIPS_KEPT)(
            lambda *arguments: (threading.Lock(), cache(partial(read_video, *arguments)))
        )

    def _decode(self, *arguments: Any) -> Clip:
        """Returns a recent clip again. A thread that wants one under way waits for it."""
        with self._finding:
            decoding, decode = self._decoder(*arguments)
        with decoding:
            clip = decode()
        return replace(clip, frames=clip.frames.copy())  # a user's scorer may draw on them

    def load(self, unit: ScoringUnit) -> tuple[ScoringUnit, list[str], Any]:
        """Returns the unit, the names of the inputs that it has, and its encoded prompts."""
        material = read_material(unit.context, self._frames, self._decode)
        return unit, material.inputs, self._scorer.encode(material, unit.asks)

    def compute(
        self, loaded: Iterator[tuple[ScoringUnit, list[str], Any]]
    ) -> Iterator[dict[str, Any]]:
        """Yields a row for each prompt."""
        begun: list[tuple[list[str], list[str]]] = []

        def contexts() -> Iterator[Any]:
            for unit, inputs, encoded in loaded:
                begun.append((unit.keys, inputs))
                yield encoded

        for number, position, answer in answers(self._scorer, contexts()):
            key, inputs = begun[number][0][position], begun[number][1]
            if isinstance(answer, Failure):
                yield {"key": key, "error": answer.message, "retry": not answer.is_final}
            else:
                known = {"inputs": inputs, "precision": self._scorer.precision}
                yield {"key": key, "is_cut": answer.shown < 1, **known, **vars(answer)}
