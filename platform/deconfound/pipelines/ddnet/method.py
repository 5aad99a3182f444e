"""DDNet, stage by stage: regions, dictionaries, bias models, fine-tuning, generation, metrics."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from deconfound.data.drawn.events import draw_events
from deconfound.data.formats.visualcomet import (
    Generation,
    annotation_records,
    as_json,
    generation_records,
)
from deconfound.ddnet import report
from deconfound.ddnet.requests import EventOutput
from deconfound.ddnet.routing import shares
from deconfound.ddnet.settings import DESCRIPTION
from deconfound.evaluation.captions_files import (
    GENERATIONS,
    REFERENCES,
    measure_shared,
    score_files,
)
from deconfound.memory import remembered
from deconfound.pipelines.ddnet import predict
from deconfound.pipelines.ddnet.check import check
from deconfound.pipelines.ddnet.generation import generate, rank
from deconfound.pipelines.ddnet.measures import Measures, measure
from deconfound.pipelines.ddnet.plan import DdnetJob, DdnetPlan, prepare
from deconfound.pipelines.ddnet.regions import (
    UsableEvents,
    faults_file,
    region_table,
    usable_events,
)
from deconfound.pipelines.ddnet.sample import sample_of
from deconfound.pipelines.ddnet.training import DdnetTraining
from deconfound.pipelines.method import Fitted, Method, Outcome
from deconfound.runtime.engine import Engine
from deconfound.runtime.records import Record
from deconfound.storage import read_folder

if TYPE_CHECKING:
    from deconfound.runtime.worker import Worker

_TEST_GENERATIONS = "test_generations.json"
_DEMO_EVENTS = 300, 40
_DEMO_JOB = """\
method: ddnet
name: demo on drawn events
data: {format: visualcomet, root: ., images: images}
regions: {model: microsoft/resnet-50, size: 128}
bias: {layers: 2, width: 64, batch_size: 8, learning_rate: 3.0e-3, unseen: 0.3}
ddnet: {backbone: distilbert/distilgpt2, routing: learned}
train: {epochs: 1, batch_size: 4, learning_rate: 3.0e-4}
evaluate: {ranked_events: 8}
"""


def run(plan: DdnetPlan, engine: Engine) -> Outcome:
    """Runs every stage, and measures each row on the validation split."""
    # Every image first, so that a fault in the validation split shows before the long training.
    job, usable = plan.job, usable_events(plan, engine, ["train"], ["val", "test"])
    val, test, regions = usable["val"].events, usable["test"].events, usable["val"].regions
    wants_baseline = job.evaluate.baseline and job.ddnet.routing != "none"
    trainings = train(plan, usable["train"], engine, ["baseline"] * wants_baseline + ["ddnet"])

    written, ranked = {}, {}
    for row, training in trainings.items():
        events = val + test if row == "ddnet" else val
        written[row] = generate(plan, training.model, events, regions, engine)
        ranked[row] = rank(plan, training.model, val, regions, engine)
    on_val = {row: outputs[: len(val)] for row, outputs in written.items()}
    generations = {row: _flat(outputs) for row, outputs in on_val.items()}
    measures = measure(usable["train"], usable["val"], generations, engine)

    rows, notes = _rows(measures, ranked)
    files = _generation_files(plan, usable, generations, _flat(written["ddnet"][len(val) :]))
    files |= faults_file(list(usable.values())) | _model_files(plan, trainings["ddnet"])
    record = _record(trainings, on_val["ddnet"])
    sections = report.relations_section(rows) + report.routes_section(record.metrics)
    sections += report.audit_section(measures.audit, list(rows))
    sections += report.examples_section(plan.pictures, val, on_val)
    notes += _notes(plan, trainings, usable)
    finding = report.finding(job.ddnet.routing, job.decoding.strategy, rows)
    return Outcome(len(val), rows, "ddnet", record, files, notes, finding, report.LEGEND, sections)


def fit(plan: DdnetPlan, engine: Engine) -> Fitted:
    """Trains the generator, and gives its holdout loss."""
    record = train(plan, _training_events(plan, engine), engine, ["ddnet"])["ddnet"].record()
    return Fitted(record.metrics["holdout_loss"], record)


@remembered(
    by=lambda plan, _: (plan.job.data, plan.job.regions, plan.backbone, plan.job.ddnet.lengths)
)
def _training_events(plan: DdnetPlan, engine: Engine) -> UsableEvents:
    return usable_events(plan, engine, ["train"])["train"]


def train(
    plan: DdnetPlan, usable: UsableEvents, engine: Engine, rows: Sequence[str]
) -> dict[str, DdnetTraining]:
    """Trains the generator of each of `rows`, with its dictionaries and router, unless all are
    stored.
    """
    trainings = {row: DdnetTraining.locate(plan, usable, engine.workspace, row) for row in rows}
    outputs = [entry for training in trainings.values() for entry in training.outputs]
    engine.train_missing(outputs, partial(_on_worker, list(trainings.values())), plan.job.train)
    return trainings


def _on_worker(trainings: Sequence[DdnetTraining], worker: Worker) -> None:
    from deconfound.pipelines.ddnet.phases import train_all  # the driver needs no torch

    for training in trainings:
        train_all(training, worker)


def _rows(
    measures: Measures, ranked: Mapping[str, tuple[dict[str, float | None], list[str]]]
) -> tuple[dict[str, dict[str, float | None]], list[str]]:
    rows, notes = {}, []
    for row, (ranking, ranking_notes) in ranked.items():
        leans = [confounder.lean(row) for confounder in measures.audit]
        lean = {"audit/lean": float(np.mean(leans)) if leans else None}
        rows[row] = measures.scores[row].metrics | ranking | lean
        notes += measures.scores[row].notes + ranking_notes
    return rows, list(dict.fromkeys(notes))


def _generation_files(
    plan: DdnetPlan,
    usable: Mapping[str, UsableEvents],
    on_val: Mapping[str, Sequence[Generation]],
    on_test: Sequence[Generation],
) -> dict[str, bytes]:
    val, test = usable["val"].events, usable["test"].events
    records = {GENERATIONS[row]: generation_records(made, val) for row, made in on_val.items()}
    records[REFERENCES] = annotation_records(plan.splits["val"])
    records |= {_TEST_GENERATIONS: generation_records(on_test, test)} if test else {}
    return {name: as_json(contents) for name, contents in records.items()}


def _flat(written: Sequence[EventOutput]) -> list[Generation]:
    return [generation for own in written for generation in own.generations]


def _record(trainings: Mapping[str, DdnetTraining], written: Sequence[EventOutput]) -> Record:
    record = trainings["ddnet"].record()
    if written:
        used = shares(np.stack([own.routes for own in written]))
        record.metrics |= {f"routes/val/{m}": used[m] for m in trainings["ddnet"].dictionaries}
    if "baseline" in trainings:
        record.points += trainings["baseline"].record().points
    return record


def _model_files(plan: DdnetPlan, training: DdnetTraining) -> dict[str, bytes]:
    usage = plan.job.model_dump(mode="json", include={"regions", "decoding"})
    files = read_folder(training.model.folder) | {
        predict.USAGE: json.dumps(usage, indent=1).encode()
    }
    return {f"model/{name}": content for name, content in files.items()}


def _notes(
    plan: DdnetPlan, trainings: Mapping[str, DdnetTraining], usable: Mapping[str, UsableEvents]
) -> list[str]:
    notes = [
        f"No epoch lowered the holdout loss of `{row}`, so its untrained model was kept."
        for row, training in trainings.items()
        if training.record().metrics["best_epoch"] == 0
    ]
    if trainings["ddnet"].dictionaries and len(trainings["ddnet"].data.modalities) == 1:
        notes.append("The data has only the event modality, so there is nothing to route.")
    if plan.source is None and any(event.image for event in plan.splits["train"]):
        notes.append("data.images is not set, so the events' images are not used.")
    if limit := min(filter(None, (plan.job.data.limit, plan.job.data.evaluation_limit)), default=0):
        notes.append(f"At most the first {limit} validation events are used.")
    return (
        notes
        + report.overlap_notes(plan.splits)
        + [n for part in usable.values() for n in part.notes]
    )


def _draw_demo(folder: Path) -> str:
    draw_events(folder, *_DEMO_EVENTS)
    return _DEMO_JOB


def _comparison_notes(jobs: Sequence[DdnetJob]) -> list[str]:
    decoders = [job.decoding.model_dump() for job in jobs]
    keys = ", ".join(k for k, v in decoders[0].items() if any(d[k] != v for d in decoders))
    warning = f"Warning: the runs' decoders differ ({keys}), which alone moves these metrics."
    return [warning] if keys else []


DDNET = Method(
    job_type=DdnetJob,
    prepare=prepare,
    check=check,
    extract=region_table,
    run=run,
    sample=sample_of,
    uses_java=True,
    outputs=(*GENERATIONS.values(), REFERENCES, _TEST_GENERATIONS, "faults.csv"),
    draw_demo=_draw_demo,
    fit=fit,
    extraction_sections=("data", "regions"),
    study_metrics=("val/ddnet/bleu2", "val/ddnet/cider"),
    measure_shared=measure_shared,
    comparison_notes=_comparison_notes,
    official_scores={"visualcomet": score_files},
    model_file=DESCRIPTION,
    load_model=predict.load_model,
    predict_frame=predict.predict_frame,
    prediction_formats=["visualcomet"],
    prediction_job=predict.prediction_job,
    predict=predict.predict,
)
