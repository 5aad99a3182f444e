"""A whole DCVC run: it scores, trains, and measures each row on validation and on other data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from deconfound.data.folds import cut_folds
from deconfound.dcvc.familiarity import PROFILE, Profile, distance_notes
from deconfound.dcvc.trained_on import TRAINED_ON, marks_file
from deconfound.evaluation.abstention import answer_sets
from deconfound.evaluation.balance import balancing_weights
from deconfound.evaluation.choices_compare import EXAMPLES
from deconfound.evaluation.choices_report import shortcut_section
from deconfound.evaluation.explorer import Previews
from deconfound.evaluation.report import Section
from deconfound.pipelines.choices.plan import check_usable
from deconfound.pipelines.choices.previews import stored_previews
from deconfound.pipelines.choices.results import (
    LEFT_OUT,
    PREDICTIONS,
    ResultRow,
    evaluate,
    left_out_file,
    measure_shortcuts,
    predictions_file,
)
from deconfound.pipelines.choices.scores import ConditionScores, ScoreTable, score, score_conditions
from deconfound.pipelines.choices.tuning import adapter_files, tune_scorer
from deconfound.pipelines.dcvc.decisions import Decisions, decisions_on, out_of_fold
from deconfound.pipelines.dcvc.plan import DcvcPlan
from deconfound.pipelines.dcvc.results import (
    added_rows,
    rounds_section,
    separation_section,
    training_record,
    unaided_answers,
)
from deconfound.pipelines.dcvc.systems import system_rows
from deconfound.pipelines.dcvc.training import MODELS, DcvcTraining, Trained, training_for
from deconfound.pipelines.dcvc.transfer import own_shortcuts, score_transfer
from deconfound.pipelines.method import Outcome, Transfer
from deconfound.runtime.engine import Engine
from deconfound.storage import read_folder

if TYPE_CHECKING:
    from deconfound.runtime.worker import Worker

_DECONFOUNDED = "deconfounded_predictions.jsonl"
_TEST_PREDICTIONS = "test_predictions.jsonl"
_TRANSFER = "transfer/"
OUTPUTS = (PREDICTIONS, _DECONFOUNDED, _TEST_PREDICTIONS, LEFT_OUT, EXAMPLES, _TRANSFER)


def run(plan: DcvcPlan, engine: Engine) -> Outcome:
    """Runs every stage, and measures each row on the validation split and on other data sets."""
    job, workspace = plan.job, engine.workspace
    scoring, tuning_curve = tune_scorer(plan.scoring, engine)
    table = score(scoring, engine, with_conditions=True)
    check_usable(scoring, table.errors, training=True)
    train, val, test = map(table.usable, (job.data.training_split, "val", "test"))
    extra = score_conditions(scoring, val, engine)
    others = {
        _TRANSFER + name: score_transfer(name, own, scoring, engine)
        for name, own in plan.transfers.items()
    }
    unseen = {} if job.data.folds else {"val": val}
    unseen |= ({"test": test} if test.questions else {}) | others
    training, trained, decisions = _train(plan, train, unseen, engine)
    record = training_record(training, trained, train)
    systems, curves, lacking = system_rows(plan, train.questions, val.questions, engine)
    record.points += tuning_curve + curves.points

    sections = [separation_section(trained)]
    sections += [rounds_section(record.children)] if record.children else []
    if job.evaluate.shortcuts and val.questions[0].answer is not None and not job.data.folds:
        found = measure_shortcuts(workspace, train.questions, val.questions)
        record.metrics |= {f"shortcuts/{name}": value for name, value in found.items()}
        sections.insert(0, shortcut_section(found))
    outcome = _measure(
        val,
        decisions["val"],
        extra,
        sections,
        systems=systems,
        previews=stored_previews(scoring, workspace),
    )
    profile = Profile.of(train.questions, train.full)
    notes = outcome.notes + scoring.notes + table.notes + extra.notes + lacking + _fold_notes(plan)
    for name, own in unseen.items():
        subject = f"The {name.removeprefix(_TRANSFER)} questions"
        notes += own.notes + distance_notes(profile, Profile.of(own.questions, own.full), subject)

    model = read_folder(MODELS.at(workspace, str(trained.model)).path("model"))
    model |= {TRAINED_ON: marks_file(plan.trained_on), PROFILE: profile.as_file()}
    files = outcome.files | left_out_file(table)
    files |= {f"model/{name}": data for name, data in (model | adapter_files(scoring)).items()}
    if test.questions:
        files[_TEST_PREDICTIONS] = _predictions(test, decisions["test"], "dcvc")
    outcome = replace(outcome, record=record, files=files, notes=notes)
    return _with_transfers(outcome, others, decisions)


def train_calibrators(trainings: Sequence[DcvcTraining], engine: Engine) -> list[Trained]:
    """Does the trainings on the engine's workers, but for those that the workspace has whole."""
    entries = [training.locate() for training in trainings]
    missing = [
        partial(_on_worker, training)
        for training, entry in zip(trainings, entries, strict=True)
        if not ((kept := entry.result()) and kept.is_whole(engine.workspace))
    ]
    if missing:
        settings, is_small = trainings[0].recipe.train, len(missing) == 1 and trainings[0].is_small
        (engine.for_small_work(settings) if is_small else engine).train_each(missing, settings)
    return [entry.finished() for entry in entries]


def _on_worker(training: DcvcTraining, worker: Worker) -> None:
    from deconfound.pipelines.dcvc.sequence import train_all  # the driver needs no torch

    def compute() -> Trained:
        # Only the saved model's curves are logged, since a fold's would bear the same names.
        is_fold = training.examples.is_withheld is not None
        return train_all(training, worker.without_curves() if is_fold else worker)

    training.locate().once(compute, worker, is_current=lambda t: t.is_whole(training.workspace))


def _train(
    plan: DcvcPlan, train: ScoreTable, unseen: Mapping[str, ScoreTable], engine: Engine
) -> tuple[DcvcTraining, Trained, dict[str, Decisions]]:
    """Trains the model to save and any folds, and gives the decisions on each set of questions."""
    job, setup = plan.job, partial(training_for, plan, train, engine.workspace)
    count, seed, coverage = job.data.folds, job.data.split_seed, job.evaluate.coverage
    folds = cut_folds(train.questions, count, job.train.holdout, seed) if count else []
    trainings = [setup(unseen), *(setup({"val": train}, fold) for fold in folds)]
    whole, *parts = zip(trainings, train_calibrators(trainings, engine), strict=True)
    decisions = {name: decisions_on(name, *whole, coverage) for name in unseen}
    if folds:
        of_folds = [decisions_on("val", *part, coverage) for part in parts]
        decisions["val"] = out_of_fold(of_folds, [fold.is_answered for fold in folds])
    return *whole, decisions


def _fold_notes(plan: DcvcPlan) -> list[str]:
    if not (count := plan.job.data.folds):
        return []
    return [
        f"Each of {count} folds was answered by calibrators trained on the others. The saved "
        "model, the curves and the holdout's figures are from one more training, on all the data."
    ]


def _measure(
    table: ScoreTable,
    decisions: Decisions,
    extra: ConditionScores,
    sections: Sequence[Section] = (),
    shortcuts: Sequence[np.ndarray] = (),
    systems: Mapping[str, ResultRow] | None = None,
    previews: Previews | None = None,
) -> Outcome:
    rows, weights = added_rows(decisions, table, extra.shifts, systems or {}), None
    if table.questions[0].answer is not None:
        labels = np.array([question.answer for question in table.questions])
        weights = balancing_weights(unaided_answers(decisions, table), labels, shortcuts)
    outcome = evaluate(table, extra, rows, "dcvc", sections, weights, previews)
    outcome.files[_DECONFOUNDED] = _predictions(table, decisions, "deconfounded")
    return outcome


def _predictions(table: ScoreTable, decisions: Decisions, row: str) -> bytes:
    logp = decisions.rules(table)[row](table.full)
    return predictions_file(table.questions, np.exp(logp), answer_sets(logp, decisions.floors[row]))


def _with_transfers(
    outcome: Outcome, tables: Mapping[str, ScoreTable], decisions: Mapping[str, Decisions]
) -> Outcome:
    """Adds each other data set's rows, files and section. `tables` are by their folder."""
    transfer, files, sections = {}, dict(outcome.files), []
    for folder, table in tables.items():
        name, nothing = folder.removeprefix(_TRANSFER), ConditionScores({}, {}, [])
        own = _measure(
            table, decisions[folder], nothing, shortcuts=[own_shortcuts(table.questions)]
        )
        transfer[name] = Transfer(own.examples, own.rows, own.finding)
        files |= {f"{folder}/{file}": data for file, data in own.files.items()}
        title = f"On {name}: {own.examples} examples from data that was not trained on"
        sections += (
            [replace(own.sections[0], title=title, text=own.finding)] if own.sections else []
        )
    sections = [*outcome.sections[:1], *sections, *outcome.sections[1:]]
    return replace(outcome, transfer=transfer, files=files, sections=sections)
