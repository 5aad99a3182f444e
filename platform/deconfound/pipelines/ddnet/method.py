"""DDNet, stage by stage: regions, dictionaries, bias models, fine-tuning, generation, metrics."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from deconfound.data.drawn.events import draw_events
from deconfound.data.formats.visualcomet import (
    as_json,
    generation_records,
)
from deconfound.ddnet import report, verdict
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
from deconfound.pipelines.ddnet.audit import audit_run
from deconfound.pipelines.ddnet.check import check
from deconfound.pipelines.ddnet.evidence import flat, gather_evidence, generation_files
from deconfound.pipelines.ddnet.generation import generate
from deconfound.pipelines.ddnet.plan import DdnetJob, DdnetPlan, prepare
from deconfound.pipelines.ddnet.pretraining import gather
from deconfound.pipelines.ddnet.regions import (
    UsableEvents,
    faults_file,
    region_table,
    usable_events,
)
from deconfound.pipelines.ddnet.sample import sample_of
from deconfound.pipelines.ddnet.training import DdnetTraining, Pretraining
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
evaluate: {baseline: true, context_gain: true, ranked_events: 8}
"""


def run(plan: DdnetPlan, engine: Engine) -> Outcome:
    """Runs every stage, and measures each row on the validation split."""
    # Every image first, so that a fault in the validation split shows before the long training.
    job, usable = plan.job, usable_events(plan, engine, ["train"], ["val", "test"])
    val, test, regions = usable["val"].events, usable["test"].events, usable["val"].regions
    rows = ["baseline"] * (job.evaluate.baseline and job.ddnet.routing != "none") + ["ddnet"]
    notes: list[str] = []
    trainings = train(plan, usable["train"], engine, rows, notes)

    models = {row: training.model for row, training in trainings.items()}
    found = gather_evidence(plan, models, usable["val"], usable["train"], engine, test)
    on_test = generate(plan, models["ddnet"], test, regions, engine) if test else []
    files = generation_files(plan, found, val) | faults_file(list(usable.values()))
    files |= {_TEST_GENERATIONS: as_json(generation_records(flat(on_test), test))} if test else {}
    files |= _model_files(plan, trainings["ddnet"])
    record = _record(trainings, found.written["ddnet"])
    files, record.files = files | record.files, {}
    name, dictionaries = verdict.name_of(job.ddnet), trainings["ddnet"].read_dictionaries()
    return Outcome(
        len(val),
        found.rows,
        "ddnet",
        record,
        files,
        found.notes + notes + _notes(plan, trainings, usable),
        verdict.finding(job.ddnet, job.decoding.strategy, found.rows, found.groups),
        [
            report.results_section(found.rows, name),
            *verdict.sections(found.rows),
            *report.audit_section(found.co_occurrences, rows),
            *report.dictionaries_section({m: own.names for m, own in dictionaries.items()}),
            *report.examples_section(plan.pictures, val, found.written),
            *report.relations_section(found.rows),
            *report.routes_section(record.metrics),
        ],
        verdict.headline(found.rows, name),
        verdict.chart(found.rows, name),
        verdict.gaps(found.rows, name),
    )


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
    plan: DdnetPlan,
    usable: UsableEvents,
    engine: Engine,
    rows: Sequence[str],
    notes: list[str] | None = None,
) -> dict[str, DdnetTraining]:
    """Trains the generator of each of `rows`, with its dictionaries, router and pretraining,
    unless all are stored. What the user should know of the pretraining is added to `notes`.
    """

    def trained(names: Sequence[str], first: Pretraining | None) -> dict[str, DdnetTraining]:
        found = {n: DdnetTraining.locate(plan, usable, engine.workspace, n, first) for n in names}
        outputs = [entry for training in found.values() for entry in training.outputs]
        engine.train_missing(outputs, partial(_on_worker, list(found.values())), plan.job.train)
        return found

    if plan.job.kmbart is None:
        return trained(rows, None)
    data, said = gather(plan, usable, engine, lambda: trained(["filter"], None)["filter"].model)
    if notes is not None:
        notes += said
    return trained(rows, data)


def _on_worker(trainings: Sequence[DdnetTraining], worker: Worker) -> None:
    from deconfound.pipelines.ddnet.phases import train_all  # the driver needs no torch

    for training in trainings:
        train_all(training, worker)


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
    if plan.source and plan.job.ddnet.tags is None and not usable["train"].has_tags:
        notes.append("No training image has a person's box, so numbers are not read as tags.")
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
    outputs=(*GENERATIONS.values(), REFERENCES, _TEST_GENERATIONS, "faults.csv", "confounders/"),
    audit_run=audit_run,
    keys_since_format_1=(
        ("ddnet", "tags"),
        ("evaluate", "context_gain"),
        ("kmbart", None),
        ("description", None),
    ),
    draw_demo=_draw_demo,
    fit=fit,
    extraction_sections=("data", "regions"),
    study_metrics=("val/ddnet/bleu2", "val/ddnet/cider"),
    headline={"bleu2": "bleu2", "cider": "cider", "cider_gain": "vs_baseline/cider"},
    result=("ddnet", "cider"),
    measure_shared=measure_shared,
    comparison_notes=_comparison_notes,
    official_scores={"visualcomet": score_files},
    model_file=DESCRIPTION,
    load_model=predict.load_model,
    predict_frame=predict.predict_frame,
    interface=predict.INTERFACE,
    prediction_formats=["visualcomet"],
    prediction_job=predict.prediction_job,
    predict=predict.predict,
)
