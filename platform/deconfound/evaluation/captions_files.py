"""Measures files of generations: for `score`, and for `compare` on the events that runs share."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from deconfound import storage
from deconfound.data.events import RELATIONS, Event
from deconfound.data.formats.visualcomet import Generation, read_events, read_generations
from deconfound.errors import InputError
from deconfound.evaluation.captions import score_generations
from deconfound.evaluation.table import Rows

log = logging.getLogger(__name__)

GENERATIONS = {"baseline": "baseline_generations.json", "ddnet": "generations.json"}
REFERENCES = "references.json"
EVENTS = "events.parquet"
"""The file that only an audit of a generator has."""


@dataclass(frozen=True)
class _Run:
    rows: Rows
    generations: dict[str, list[Generation]]
    events: dict[Event, Event]
    """Those that were generated for, by their contents without their place in the file."""


def measure_shared(folders: Sequence[str]) -> tuple[int, list[Rows]]:
    """Returns the number of shared events, and each run's rows on them.

    Where the runs' events differ, `novel` and `acc50` are dropped: they need the training split and
    the model.
    """
    runs = [_read(folder) for folder in folders]
    shared = set.intersection(*(set(run.events) for run in runs))
    if not shared:
        raise InputError("These runs share no validation event. Compare runs on one data set.")
    if all(len(run.events) == len(shared) for run in runs):
        return len(shared), [run.rows for run in runs]
    measured: list[Rows] = []
    for run in runs:
        events = [run.events[contents] for contents in shared]
        kept = {event.index for event in events}
        measured.append(
            {
                row: score_generations([one for one in own if one.event in kept], events).metrics
                for row, own in run.generations.items()
            }
        )
    return len(shared), measured


def _read(folder: str) -> _Run:
    rows = json.loads(storage.read_text(storage.join(folder, "metrics.json")))["rows"]
    everything = read_events(storage.join(folder, REFERENCES), "val")
    generations = {
        row: read_generations(storage.join(folder, GENERATIONS[row]), everything) for row in rows
    }
    events: dict[Event, Event] = {}
    for index in sorted({generation.event for generation in generations["ddnet"]}):
        contents = replace(everything[index], index=0)
        while contents in events:  # a file may hold the same event twice
            contents = replace(contents, index=contents.index + 1)
        events[contents] = everything[index]
    return _Run(rows, generations, events)


def score_files(predictions: str, references: str) -> dict[str, float | None]:
    """Returns VisualCOMET's metrics and `coverage` for a file of generations. Raises InputError."""
    events = read_events(references, "val")
    generations = read_generations(predictions, events)
    wanted = {
        (e.index, relation) for e in events for relation in RELATIONS if e.references(relation)
    }
    if not (covered := wanted & {(own.event, own.relation) for own in generations}):
        raise InputError(
            f"{references} has no sentence for any entry of {predictions}. Check that it is the "
            "right split; VisualCOMET's test split has none."
        )
    scores = score_generations(generations, events)
    for note in scores.notes:
        log.warning(note)
    return scores.metrics | {"coverage": len(covered) / len(wanted)}
