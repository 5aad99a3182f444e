"""A trained DDNet's two passes over evaluation events: generating, and ranking for Acc@50."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched

import numpy as np

from deconfound import storage
from deconfound.data.events import RELATIONS, Event, Relation
from deconfound.data.formats.visualcomet import Generation
from deconfound.ddnet import requests
from deconfound.ddnet.region_store import RegionStore
from deconfound.ddnet.requests import Candidates, EventBatch, EventOutput
from deconfound.ddnet.settings import DecodingSettings
from deconfound.evaluation.captions import CaptionScores
from deconfound.evaluation.captions_ranking import CANDIDATES, accuracy_at_50, line_ups, recall
from deconfound.evaluation.pseudovalues import of_mean
from deconfound.pipelines.ddnet.plan import DdnetPlan
from deconfound.runtime.engine import Engine
from deconfound.runtime.extraction import Extraction, Extractor
from deconfound.runtime.stage import Files, Stage

_GENERATIONS = Stage("generations", 1, Files)
_RANKINGS = Stage("rankings", 1, Files)


@dataclass(frozen=True)
class StoredModel:
    """A saved DDNet in a folder that workers can read."""

    folder: str
    key: str
    """Changes whenever its weights do."""


def generate(
    plan: DdnetPlan,
    model: StoredModel,
    events: Sequence[Event],
    regions: RegionStore | None,
    engine: Engine,
) -> list[EventOutput]:
    """Generates for every relation of every event. The workers are sent no reference."""
    settings = plan.job.decoding
    inputs = [event.without_references() for event in events]
    keys = [plan.input_key(event) for event in inputs]

    def batches(todo: list[int]) -> list[EventBatch]:
        todo = sorted(todo, key=lambda i: len(inputs[i].text) + len(inputs[i].place))
        runs = batched(todo, settings.batch_size, strict=False)
        return [EventBatch([keys[i] for i in run], [inputs[i] for i in run]) for run in runs]

    stage = Extraction(
        title="Generating",
        entry=_GENERATIONS.locate(engine.workspace, model=model.key, decoding=settings.identity),
        columns=requests.GENERATION_COLUMNS,
        keys=keys,
        units=batches,
        build=partial(_writer, model.folder, regions, settings),
        resources=plan.job.extract,
    )
    return [
        EventOutput(
            [Generation(event.index, relation, tuple(row[relation])) for relation in RELATIONS],
            np.array(row["routes"]),
        )
        for event, row in zip(events, engine.extract(stage).to_pylist(), strict=True)
    ]


def likelihoods(
    plan: DdnetPlan,
    model: StoredModel,
    events: Sequence[Event],
    regions: RegionStore | None,
    engine: Engine,
    title: str,
) -> list[np.ndarray]:
    """Returns for each event the mean log-likelihood of a token of each of its references."""
    asked = [(event, event.sentences()) for event in events if event.sentences()]
    found = iter(_scores(plan, model, asked, regions, engine, title))
    return [next(found) if event.sentences() else np.zeros(0) for event in events]


def rank(
    plan: DdnetPlan,
    model: StoredModel,
    events: Sequence[Event],
    regions: RegionStore | None,
    engine: Engine,
) -> CaptionScores:
    """Returns Acc@50, with notes on it."""
    most, seed = plan.job.evaluate.ranked_events, plan.job.data.split_seed
    if most == 0:
        reason = "Acc@50 is not computed, since evaluate.ranked_events is 0."
        return CaptionScores({"acc50": None}, [reason])
    labelled = [event for event in events if event.sentences()]
    chosen = sorted(labelled, key=lambda event: storage.digest(seed, event.index))[:most]
    drawn = zip(chosen, line_ups(labelled, chosen, seed), strict=True)
    if not (ranked := [(event, own) for event, own in drawn if own]):
        reason = f"Acc@50 is not computed: it needs {CANDIDATES} different validation sentences."
        return CaptionScores({"acc50": None}, [reason])
    asked = [(event, [s for line_up in own for s in line_up.sentences]) for event, own in ranked]
    rows = _scores(plan, model, asked, regions, engine, "Ranking for Acc@50")
    scored = {
        event.index: list(zip(own, row.reshape(-1, CANDIDATES), strict=True))
        for (event, own), row in zip(ranked, rows, strict=True)
    }
    notes = []
    if len(ranked) < len(labelled):
        notes.append(f"Acc@50 is from {len(ranked)} of the {len(labelled)} validation events.")
    recalls = [[recall(s, own.references) for own, s in scored.get(e.index, ())] for e in events]
    metrics = accuracy_at_50([pair for own in scored.values() for pair in own])
    return CaptionScores(metrics, notes, {"acc50": of_mean(recalls).tolist()})


def _scores(
    plan: DdnetPlan,
    model: StoredModel,
    asked: Sequence[tuple[Event, list[tuple[Relation, str]]]],
    regions: RegionStore | None,
    engine: Engine,
    title: str,
) -> list[np.ndarray]:
    units = [
        Candidates(storage.digest(plan.input_key(event), own), event.without_references(), own)
        for event, own in asked
    ]
    stage = Extraction(
        title=title,
        entry=_RANKINGS.locate(engine.workspace, model=model.key),
        columns=requests.RANKING_COLUMNS,
        keys=[unit.key for unit in units],
        units=lambda todo: [units[position] for position in todo],
        build=partial(_ranker, model.folder, regions),
        resources=plan.job.extract,
    )
    return [row.values.to_numpy() for row in engine.extract(stage)["scores"]]


def _writer(
    folder: str, regions: RegionStore | None, settings: DecodingSettings, device: str
) -> Extractor:
    from deconfound.ddnet.generation import GenerationExtractor

    return GenerationExtractor(folder, regions, settings, device)


def _ranker(folder: str, regions: RegionStore | None, device: str) -> Extractor:
    from deconfound.ddnet.generation import RankingExtractor

    return RankingExtractor(folder, regions, device)
