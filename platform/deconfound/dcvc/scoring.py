"""Scoring as an extraction stage: a row for each prompt, and a unit of work for each context."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import pyarrow as pa

from deconfound.data.questions import Context
from deconfound.dcvc import prompt
from deconfound.dcvc.own_scorer import OwnScorer, ScorerClass
from deconfound.dcvc.prompt import Ask, read_material
from deconfound.dcvc.settings import ScorerSettings
from deconfound.hub import Pinned
from deconfound.storage import digest

FORMAT = 1
COLUMNS = pa.schema(
    {
        "logp": pa.list_(pa.float64()),
        "mass": pa.float64(),
        "inputs": pa.list_(pa.string()),
        "is_cut": pa.bool_(),
        "is_plain": pa.bool_(),
        "precision": pa.string(),
    }
)
FILE_FIELDS = ("video", "image", "audio", "subtitles")
BLIND = Context()
_TEXT_PROMPTS_TOGETHER = 32

Request = tuple[Context, Ask]


def scorer_identity(model: Pinned | ScorerClass, settings: ScorerSettings) -> dict[str, Any]:
    """All that affects every score. What affects only some is in `request_keys`."""
    own = settings.model_dump(include={"instruction", "answer_prefix", "max_tokens", "precision"})
    own |= {"processor": settings.processor} if settings.processor else {}
    return {"model": model.identity, "prompt": prompt.VERSION, **own}


def context_key(context: Context, digests: Mapping[str, str], frames: int) -> str:
    """Names a context by its contents, so that files may move and one may change alone."""
    parts: dict[str, Any] = {"frames": frames} if context.video else {}
    for field in fields(context):
        value = getattr(context, field.name)
        if isinstance(value, bytes):
            parts[field.name] = hashlib.sha256(value).hexdigest()[:32]
        elif value != field.default:
            parts[field.name] = digests[value] if field.name in FILE_FIELDS else value
    return digest(parts)


def request_keys(requests: Sequence[Request], digests: Mapping[str, str], frames: int) -> list[str]:
    contexts = {c: context_key(c, digests, frames) for c in {context for context, _ in requests}}
    return [digest(contexts[context], ask.question, ask.options) for context, ask in requests]


@dataclass(frozen=True)
class ScoringUnit:
    context: Context
    asks: list[Ask]
    keys: list[str]

    @property
    def source(self) -> str:
        files = (getattr(self.context, name) for name in FILE_FIELDS)
        return next((f for f in files if isinstance(f, str)), repr(self.asks[0].question[:40]))


def scoring_units(requests: Sequence[Request], keys: Sequence[str]) -> list[ScoringUnit]:
    """A unit for each context with media. Prompts of text alone, such as blind ones, in batches."""
    by_context = defaultdict(list)
    for i, (context, _) in enumerate(requests):
        by_context[context].append(i)
    units = []
    for context, members in by_context.items():
        has_media = context.video or context.image or context.audio
        size = len(members) if has_media else _TEXT_PROMPTS_TOGETHER
        for start in range(0, len(members), size):
            part = members[start : start + size]
            units.append(
                ScoringUnit(context, [requests[i][1] for i in part], [keys[i] for i in part])
            )
    return units


class ScoringExtractor:
    def __init__(
        self,
        model: Pinned | ScorerClass,
        settings: ScorerSettings,
        adapter: str | None,
        spread: bool,
        device: str,
    ) -> None:
        """`adapter` is the location of LoRA weights."""
        self._settings = settings
        self.scorer: Any
        if isinstance(model, ScorerClass):
            self.scorer = OwnScorer(model.name, device)
        else:
            from deconfound.dcvc.scorer import ModelScorer, load_model

            network, processor = load_model(model, settings, device, spread)
            if adapter and settings.lora:
                from deconfound.dcvc.lora import load_adapter

                load_adapter(network, settings.lora, adapter)
            self.scorer = ModelScorer(network, processor, settings)

    def load(self, unit: ScoringUnit) -> tuple[ScoringUnit, list[str], Any]:
        material = read_material(unit.context, self._settings.frames)
        return unit, material.inputs, self.scorer.encode(material, unit.asks)

    def compute(
        self, loaded: Iterator[tuple[ScoringUnit, list[str], Any]]
    ) -> Iterator[dict[str, Any]]:
        for unit, inputs, encoded in loaded:
            for key, ask, score in zip(
                unit.keys, unit.asks, self.scorer.score(encoded), strict=True
            ):
                if score is None:
                    error = (
                        f"{ask.question[:50]!r} with its options and media is too long for the "
                        "model; lower scorer.frames or raise scorer.max_tokens"
                    )
                    yield {"key": key, "error": error}
                    continue
                yield {
                    "key": key,
                    "logp": score.logp,
                    "mass": score.mass,
                    "inputs": inputs,
                    "is_cut": score.is_cut,
                    "is_plain": score.is_plain,
                    "precision": self.scorer.precision,
                }
