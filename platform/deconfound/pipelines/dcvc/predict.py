"""Applies a trained calibrator, with the scorer that it was trained on, to new questions."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from deconfound.data import faults
from deconfound.data.formats.known import FORMATS
from deconfound.data.hub_data import with_local_copies
from deconfound.data.question_sets import grouped, read_split
from deconfound.data.questions import Context, Question
from deconfound.data.relocation import FOLDER_KEYS, has_own_media
from deconfound.dcvc.familiarity import Profile, distance_notes
from deconfound.dcvc.trained_on import accuracy_notes
from deconfound.errors import InputError
from deconfound.pipelines.choices.plan import ScoringPlan, plan_scoring
from deconfound.pipelines.choices.results import predictions_file
from deconfound.pipelines.choices.scores import ScoreTable, score
from deconfound.pipelines.choices.tuning import with_saved_adapter
from deconfound.pipelines.dcvc.plan import DcvcJob
from deconfound.pipelines.job import changed
from deconfound.pipelines.method import Interface, PredictionRequest, Predictions, column
from deconfound.runtime import gpu
from deconfound.runtime.engine import Engine

if TYPE_CHECKING:
    from deconfound.dcvc.calibrator import Calibrator

PLAIN = "jsonl"
"""The format of predictions that is no benchmark's."""
_FEW_QUESTIONS = 20
INTERFACE = Interface(
    [
        column("question", "string"),
        # As typed arrays, MLflow would refuse tuples, and logits that JSON wrote as whole numbers.
        column("options", "any"),
        column("logits_full", "any"),
        column("logits_blind", "any", required=False),
    ],
    [
        column(f"{row}{name}", kind, is_list=kind == "double", required=not row)
        for row in ("", "deconfounded_")
        for name, kind in (("prediction", "long"), ("probabilities", "double"))
    ],
    {
        "question": "What color is the sun?",
        "options": ["red", "yellow"],
        "logits_full": [0.9, 0.2],
        "logits_blind": [0.1, 0.9],
    },
)


def load_model(folder: str, gpus: float | None = None) -> Calibrator:
    """Loads a saved calibrator: on a GPU if there is one, unless `gpus` is 0."""
    from deconfound.dcvc.calibrator import Calibrator

    return Calibrator.load(folder, gpu.device_for(gpus))


def predict_frame(model: Calibrator, frame: Any) -> Any:
    """Answers a DataFrame with the columns `question`, `options`, `logits_full` and
    `logits_blind`.
    """
    if missing := [name for name in ("question", "options", "logits_full") if name not in frame]:
        raise InputError(f"The input has no column `{missing[0]}`. Add it.")
    asked = frame["question"], frame["options"], frame["logits_full"], frame.get("logits_blind")
    answers = frame[[]]
    prefixes = {"dcvc": ""} | ({"deconfounded": "deconfounded_"} if model.evidence else {})
    for row, prefix in prefixes.items():
        found = model.predict(*asked, row=row)
        pairs = zip(found, frame["options"], strict=True)
        trimmed = [own[: len(options)].tolist() for own, options in pairs]
        columns = {f"{prefix}prediction": found.argmax(1), f"{prefix}probabilities": trimmed}
        answers = answers.assign(**columns)
    return answers


def prediction_job(job: DcvcJob, request: PredictionRequest) -> tuple[DcvcJob, list[str]]:
    """Returns a job that reads all of the new file and scores it with the training's revision."""
    asked, file = request.overrides, request.data_file
    changes: dict[str, Any] = {"data.limit": None, "data.blind": None, "data.test": file}
    changes |= {"data.folds": None, "transfer": {}}
    notes = []
    if request.format not in (PLAIN, job.data.format):
        root = file
        for _ in (FORMATS[request.format].split_path or "").split("/"):
            root = os.path.dirname(root)
        changes |= {"data.format": request.format, "data.root": root}
    elif job.scorer:
        reading = changed(job, {k: v for k, v in asked.items() if k.startswith("data.")}).data
        inherited = [k for k in FOLDER_KEYS if f"data.{k}" not in asked and getattr(job.data, k)]
        if inherited and not FORMATS[reading.format].split_path:
            if has_own_media(file, reading):
                changes |= {f"data.{key}": None for key in inherited}
            else:
                notes = [f"As in training, data.{k} is {getattr(job.data, k)}." for k in inherited]
    if job.scorer and "scorer.model" not in asked:
        changes["scorer.revision"] = request.provenance.get("revision.scorer")
    return changed(job, changes | asked), notes


def predict(job: DcvcJob, request: PredictionRequest, engine: Engine) -> Predictions:
    """Scores and calibrates the new questions. A benchmark's submission answers all of them."""
    model_folder, data_file = request.model_folder, request.data_file
    submission = None if request.format == PLAIN else FORMATS[request.format].submission
    is_submission = submission is not None
    data = with_local_copies(job.data.model_copy(update={"train": None, "val": None}))
    read = grouped({"test": read_split([data_file], "test", data)}, engine.workspace.digests)
    questions = read.questions["test"]
    # The calibrator runs in this process, to which no cluster has granted a GPU.
    is_alone = not os.environ.get("RAY_ADDRESS") and 0 not in (job.extract.gpus, job.train.gpus)
    calibrator, row = load_model(model_folder, None if is_alone else 0), request.row or "dcvc"
    calibrator.check_row(row)
    lenient = job.model_copy(update={"data": job.data.model_copy(update={"max_missing": 1.0})})
    plan = plan_scoring(
        lenient if is_submission else job, questions, read.digests, engine.workspace
    )
    faults.check_limit(plan.errors, len(questions), plan.job.data.max_missing, "questions")
    plan = with_saved_adapter(plan, model_folder, engine.workspace)
    engine = engine.for_small_work(job.extract) if len(questions) <= _FEW_QUESTIONS else engine
    scored = score(plan, engine)
    full, blind, notes = scored.full, scored.blind, read.notes + scored.notes
    # A Hub model is pinned to the revision of the training; a folder or a class cannot be.
    if job.scorer and job.scorer.revision not in (None, plan.provenance["revision.scorer"]):
        notes = [*notes, f"{job.scorer.model} is not the revision that the calibrator learnt from."]
    failed = [i for i, error in enumerate(scored.errors) if error]
    if is_submission and failed:
        full[failed], blind[failed] = _from_what_remains(plan, failed, full.shape[1], engine)
        notes = [note for note in notes if not note.startswith(("Left out", " "))]
        notes += [f"{len(failed)} questions were answered without their media:"]
        notes += [f"  {questions[i].id}: {scored.errors[i]}" for i in failed]
    kept = [i for i, error in enumerate(scored.errors) if is_submission or not error]
    if not kept:
        raise InputError(f"No question could be scored: {scored.errors[0]}.")
    answered = [questions[i] for i in kept]
    texts = [question.text for question in answered], [question.options for question in answered]
    probabilities = calibrator.predict(
        *texts, full[kept], blind[kept] if scored.has_blind else None, row=row
    )
    choices = probabilities.argmax(1).tolist()
    notes = [*notes, *accuracy_notes(model_folder, answered, probabilities)]
    if profile := Profile.read(model_folder):
        notes += distance_notes(profile, Profile.of(answered, full[kept]), "These questions")
    if submission:
        return Predictions(submission(data_file, answered, choices), len(answered), notes)
    sets = None
    if calibrator.floors:
        sets = calibrator.answer_sets(probabilities, job.evaluate.coverage, row=row)
    text = predictions_file(answered, probabilities, sets).decode()
    return Predictions(text, len(answered), notes)


def _from_what_remains(
    plan: ScoringPlan, failed: Sequence[int], width: int, engine: Engine
) -> tuple[np.ndarray, np.ndarray]:
    """Returns scores from subtitles and text; if those fail too, blind ones; and at worst uniform
    ones.
    """

    def rescore(questions: list[Question]) -> ScoreTable:
        return score(
            replace(plan, questions=questions, errors=[""] * len(questions), sounds={}), engine
        )

    remains = [plan.questions[i] for i in failed]
    remains = [replace(q, context=q.context.without_media()) for q in remains]
    scored = rescore(remains)
    if any(scored.errors):
        pairs = zip(remains, scored.errors, strict=True)
        scored = rescore([replace(q, context=Context()) if error else q for q, error in pairs])
    padding = ((0, 0), (0, width - scored.full.shape[1]))
    return np.pad(scored.full, padding, constant_values=-np.inf), np.pad(
        scored.blind, padding, constant_values=-np.inf
    )
