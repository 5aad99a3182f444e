"""The generations' metrics and audit. Both are stored, since Java and the tagger are slow."""

import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from deconfound.data.events import Event
from deconfound.data.formats.visualcomet import Generation
from deconfound.ddnet.words import count_nouns
from deconfound.evaluation.captions import CaptionScores, score_each
from deconfound.evaluation.captions_audit import CoOccurrence, co_occurrences
from deconfound.pipelines.ddnet.regions import UsableEvents
from deconfound.runtime.engine import Engine
from deconfound.runtime.stage import Stage
from deconfound.storage import digest

_AUDITED = 5


@dataclass(frozen=True)
class Measures:
    """Each row's caption metrics, and the co-occurrence audit of all rows."""

    scores: dict[str, CaptionScores]
    """By row, and as ROW/MODALITY with another event's input of that modality."""
    audit: list[CoOccurrence]


_MEASURES = Stage("measures", 4, Measures)


def measure(
    training: UsableEvents | None,
    validation: UsableEvents,
    generations: Mapping[str, Sequence[Generation]],
    engine: Engine,
) -> Measures:
    """Measures each row's generations against the validation split's references.

    Without `training` there is no `novel` and no co-occurrence audit.
    """
    has_java = bool(shutil.which("java"))
    entry = _MEASURES.locate(
        engine.workspace,
        events=[part and _events_key(part) for part in (training, validation)],
        generations=[
            (row, digest([(one.event, one.relation, one.sentences) for one in own]))
            for row, own in generations.items()
        ],
        java=has_java,
    )

    def compute() -> Measures:
        engine.report("Scoring the generations")
        found = score_each(
            [*generations.values()], validation.events, training.events if training else ()
        )
        rows = {row: own for row, own in generations.items() if "/" not in row}
        audit = _audit(training, validation, rows) if training else []
        return Measures(dict(zip(generations, found, strict=True)), audit)

    def is_final(made: Measures) -> bool:  # a Java that failed may work the next time
        return not has_java or all(s.metrics["meteor"] is not None for s in made.scores.values())

    return entry.once(compute, is_final=is_final)


def _events_key(part: UsableEvents) -> str:
    return digest(
        [(e.index, e.text, e.place, e.sentences(), sorted(_objects(part, e))) for e in part.events]
    )


def _objects(part: UsableEvents, event: Event) -> set[str]:
    return (
        set(part.regions.images[event.image].names) - {""}
        if part.regions and event.image
        else set()
    )


def _audit(
    training: UsableEvents,
    validation: UsableEvents,
    generations: Mapping[str, Sequence[Generation]],
) -> list[CoOccurrence]:
    nouns = cache(lambda text: tuple(count_nouns([text])))
    finders: dict[str, Callable[[Event], Collection[str]]] = {
        "image": lambda event: _objects(training if event.split == "train" else validation, event),
        "event": lambda event: nouns(event.text),
        "place": lambda event: nouns(event.place),
    }
    return [
        found
        for modality, finder in finders.items()
        for found in co_occurrences(
            modality, finder, training.events, validation.events, generations, _AUDITED
        )
    ]
