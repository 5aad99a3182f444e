"""DCVC: score the options, train the calibrator with VCDA, and compare it with the baselines."""

from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from deconfound.data.drawn.clips import write_questions
from deconfound.data.formats.known import FORMATS
from deconfound.dcvc.settings import DESCRIPTION, SAVED_ROWS
from deconfound.evaluation.choices_compare import measure_shared
from deconfound.pipelines.choices.check import check_questions
from deconfound.pipelines.choices.plan import ScoringPlan
from deconfound.pipelines.choices.scores import ScoreTable, score, score_conditions
from deconfound.pipelines.choices.tuning import tune_scorer
from deconfound.pipelines.dcvc import predict
from deconfound.pipelines.dcvc.plan import DcvcJob, DcvcPlan, prepare
from deconfound.pipelines.dcvc.results import (
    training_record,
)
from deconfound.pipelines.dcvc.run import OUTPUTS, run, train_calibrators
from deconfound.pipelines.dcvc.sample import sample_of
from deconfound.pipelines.dcvc.systems import fit_system, with_features
from deconfound.pipelines.dcvc.training import training_for
from deconfound.pipelines.dcvc.transfer import score_transfer
from deconfound.pipelines.method import Findings, Fitted, Method, RunAudit
from deconfound.runtime.engine import Engine
from deconfound.runtime.workspace import Workspace

_SCORER_KEYS_SINCE_FORMAT_1 = (
    "engine",
    "server",
    "concurrency",
    "timeout",
    "retries",
    "options",
    "frames_as",
    "crema",
)
_DEMO_CLIPS = 48
_DEMO_JOB = """\
method: dcvc
name: demo on drawn clips
data: {format: table, train: questions.jsonl, val_fraction: 0.33}
scorer: {model: HuggingFaceTB/SmolVLM2-256M-Video-Instruct, inputs: [video], frames: 2}
calibrator: {encoder: sentence-transformers/all-MiniLM-L6-v2, freeze_encoder: true}
train: {holdout: 0.25}
"""


def extract(plan: DcvcPlan, engine: Engine) -> tuple[pa.Table, list[str]]:
    """Stores every score that `run` would need, and returns the full and blind ones of `data`."""
    scoring, _ = tune_scorer(plan.scoring, engine)
    table = score(scoring, engine, with_conditions=True)
    score_conditions(scoring, table.usable("val"), engine)
    for name, other in plan.transfers.items():
        score_transfer(name, other, scoring, engine)
    if plan.systems:
        with_features(plan, table.usable("train").questions + table.usable("val").questions, engine)
    return table.as_arrow(), scoring.notes + table.notes


def fit(plan: DcvcPlan, engine: Engine) -> Fitted:
    """Trains the calibrators, and gives the holdout loss after VCDA's last round.

    In a sweep of another system, it trains only that.
    """
    train = _scores(plan, engine).usable("train")
    if (row := plan.job.swept) in plan.systems:
        record = fit_system(plan, row, train.questions, engine)
        return Fitted(record.metrics["holdout_loss"], record)
    training = training_for(plan, train, engine.workspace)
    (trained,) = train_calibrators([training], engine)
    return Fitted(
        trained.phases[-1].best["holdout_loss"], training_record(training, trained, train)
    )


def _scores(plan: DcvcPlan, engine: Engine) -> ScoreTable:
    return score(tune_scorer(plan.scoring, engine)[0], engine)


def _check(job: DcvcJob, workspace: Workspace) -> Findings:
    def with_all_notes(training: bool) -> ScoringPlan:
        plan = prepare(job, workspace, training)
        notes = [note for own in plan.transfers.values() for note in own.notes]
        return replace(plan.scoring, notes=plan.scoring.notes + notes)

    return check_questions(with_all_notes, job, workspace)


def _audit_run(job: DcvcJob, folder: str, workspace: Workspace) -> RunAudit:
    # Imported here, since every command loads this module and the audit loads SciPy's solvers.
    from deconfound.pipelines.choices.audit import audit_run

    return audit_run(job, folder, workspace)


def _draw_demo(folder: Path) -> str:
    write_questions(folder, _DEMO_CLIPS)
    return _DEMO_JOB


DCVC = Method(
    job_type=DcvcJob,
    prepare=prepare,
    check=_check,
    extract=extract,
    run=run,
    sample=sample_of,
    audit_run=_audit_run,
    outputs=OUTPUTS,
    draw_demo=_draw_demo,
    fit=fit,
    extraction_sections=("data", "scorer"),
    study_metrics=("val/dc/accuracy", "val/dc_vcda/accuracy", "val/dc_vcda/nll"),
    extraction_key=lambda plan, engine: _scores(plan, engine).key,
    keys_since_format_1=(
        ("audit", "conditions"),
        ("calibrator", "prior_folds"),
        ("data", "blind"),
        ("data", "folds"),
        ("data", "scores"),
        ("data", "frame_rate"),
        ("evaluate", "coverage"),
        ("evaluate", "draws"),
        ("evaluate", "seed"),
        *(("scorer", key) for key in _SCORER_KEYS_SINCE_FORMAT_1),
        *(
            (section, None)
            for section in ("transfer", "t5_multimodal", "mmtc", "swept", "description")
        ),
    ),
    headline={
        "accuracy": "accuracy",
        "accuracy_gain": "vs_raw",
        "context_gain": "context_gain",
        "nll": "nll",
    },
    result=("dcvc", "accuracy"),
    measure_shared=measure_shared,
    official_scores={name: layout.score for name, layout in FORMATS.items() if layout.score},
    model_file=DESCRIPTION,
    load_model=predict.load_model,
    predict_frame=predict.predict_frame,
    interface=predict.INTERFACE,
    prediction_formats=[
        predict.PLAIN,
        *(name for name, layout in FORMATS.items() if layout.submission),
    ],
    prediction_rows=SAVED_ROWS,
    prediction_job=predict.prediction_job,
    predict=predict.predict,
)
