"""Trained generators on the validation events: metrics with intervals, and each input's gain."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import batched, chain

import numpy as np
import pyarrow as pa

from deconfound.data.events import Event
from deconfound.data.formats.visualcomet import (
    Generation,
    annotation_records,
    as_json,
    generation_records,
)
from deconfound.ddnet.requests import EventOutput
from deconfound.ddnet.settings import Modality
from deconfound.ddnet.swaps import with_another
from deconfound.evaluation.captions import CaptionScores
from deconfound.evaluation.captions_audit import CoOccurrence
from deconfound.evaluation.captions_files import GENERATIONS, REFERENCES
from deconfound.evaluation.choices import flat_estimate
from deconfound.evaluation.pseudovalues import of_mean
from deconfound.evaluation.statistics import Bootstrap, Estimate
from deconfound.pipelines.ddnet.generation import StoredModel, generate, likelihoods, rank
from deconfound.pipelines.ddnet.measures import measure
from deconfound.pipelines.ddnet.plan import DdnetPlan, modalities_of
from deconfound.pipelines.ddnet.regions import UsableEvents
from deconfound.runtime.engine import Engine

_WITH_A_GAIN = ("bleu2", "meteor", "cider", "nll")


@dataclass(frozen=True)
class Evidence:
    """All that is measured of some generators, each under its row's name."""

    rows: dict[str, dict[str, float | None]]
    written: dict[str, list[EventOutput]]
    co_occurrences: list[CoOccurrence]
    by_event: pa.Table
    """Each event's pseudo-value of each row's metrics."""
    groups: int
    notes: list[str]


def flat(written: Sequence[EventOutput]) -> list[Generation]:
    """Returns every generation of some events."""
    return [generation for own in written for generation in own.generations]


def gather_evidence(
    plan: DdnetPlan,
    models: Mapping[str, StoredModel],
    val: UsableEvents,
    train: UsableEvents | None,
    engine: Engine,
    ahead: Sequence[Event] = (),
) -> Evidence:
    """Generates and measures. The row `ddnet` also generates for `ahead`, in the same pass."""
    events, size, swaps = val.events, len(val.events), _swaps(plan, val.events)
    shown = [*events, *chain(*swaps.values())]
    written: dict[str, list[EventOutput]] = {}
    others: dict[str, list[CaptionScores]] = {}
    for row, model in models.items():
        names = [row, *(f"{row}/{modality}" for modality in swaps)]
        made = generate(plan, model, shown + list(ahead) * (row == "ddnet"), val.regions, engine)
        written |= {name: made[i * size : (i + 1) * size] for i, name in enumerate(names)}
        others |= {name: [] for name in names}
        others[row].append(rank(plan, model, events, val.regions, engine))
        if swaps:
            found = likelihoods(plan, model, shown, val.regions, engine, "Scoring the references")
            for name, own in zip(names, batched(found, size, strict=True), strict=True):
                nll = -of_mean(own)
                others[name].append(CaptionScores({"nll": nll.mean()}, [], {"nll": nll.tolist()}))
    measures = measure(train, val, {name: flat(own) for name, own in written.items()}, engine)
    parts = {name: [measures.scores[name], *own] for name, own in others.items()}
    values = {
        name: {metric: np.array(v) for part in own for metric, v in part.by_event.items()}
        for name, own in parts.items()
    }
    groups = [event.group for event in events]
    rows = {}
    for row in models:
        leans = [confounder.lean(row) for confounder in measures.audit]
        rows[row] = {name: value for part in parts[row] for name, value in part.metrics.items()}
        rows[row]["audit/lean"] = float(np.mean(leans)) if leans else None
        rows[row] |= _estimates(row, values, list(swaps), Bootstrap(groups)) if events else {}
    columns = {f"{name}/{m}": own for name, found in values.items() for m, own in found.items()}
    return Evidence(
        rows,
        {row: written[row] for row in models},
        measures.audit,
        pa.table({"event_idx": [event.index for event in events], "group": groups} | columns),
        len(set(groups)),
        list(dict.fromkeys(note for row in models for part in parts[row] for note in part.notes)),
    )


def _swaps(plan: DdnetPlan, events: Sequence[Event]) -> dict[Modality, list[Event]]:
    job = plan.job
    if not (job.evaluate.context_gain and any(event.sentences() for event in events)):
        return {}
    found = {m: with_another(events, m, job.data.split_seed) for m in modalities_of(job, events)}
    return {modality: own for modality, own in found.items() if own}


def _estimates(
    row: str,
    values: Mapping[str, Mapping[str, np.ndarray]],
    swapped: Sequence[Modality],
    bootstrap: Bootstrap,
) -> dict[str, float | None]:
    """Returns a row's intervals, its paired tests against the baseline, and its context gains."""
    found: dict[str, float | None] = {}
    for metric, own in values[row].items():
        found |= _level(metric, bootstrap.estimate(own))
        if row != "baseline" and metric in values.get("baseline", ()):
            lead = bootstrap.estimate(own - values["baseline"][metric])
            found |= flat_estimate(f"vs_baseline/{metric}", lead)
        for modality in swapped if metric in _WITH_A_GAIN else ():
            other = values[f"{row}/{modality}"][metric]
            found |= _level(f"given/{modality}/{metric}", bootstrap.estimate(other))
            gain = other - own if metric == "nll" else own - other
            found |= flat_estimate(f"context_gain/{modality}/{metric}", bootstrap.estimate(gain))
    return found


def _level(name: str, estimate: Estimate) -> dict[str, float | None]:
    """Pseudo-values may lie below 0, where no metric does."""
    bounded = replace(estimate, low=estimate.low and max(0.0, estimate.low))
    return flat_estimate(name, bounded, is_tested=False)


def generation_files(plan: DdnetPlan, found: Evidence, events: Sequence[Event]) -> dict[str, bytes]:
    """Returns each row's generations, and the references, in VisualCOMET's layout."""
    files = {
        GENERATIONS[r]: generation_records(flat(own), events) for r, own in found.written.items()
    }
    files[REFERENCES] = annotation_records(plan.splits["val"])
    return {name: as_json(records) for name, records in files.items()}
