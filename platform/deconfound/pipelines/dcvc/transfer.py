"""Other data sets, on which a job reports the calibrators that it trained on its own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from deconfound.data import faults
from deconfound.data.groups import marks
from deconfound.data.question_sets import arrange
from deconfound.data.question_settings import QuestionData
from deconfound.data.questions import Question
from deconfound.errors import InputError
from deconfound.evaluation.audit.cues import joined_cues
from deconfound.evaluation.audit.text_model import Labelled, held_out
from deconfound.pipelines.choices.plan import ChoiceJob, ScoringPlan, plan_scoring, read_data
from deconfound.pipelines.choices.scores import ScoreTable, score
from deconfound.runtime.engine import Engine
from deconfound.runtime.workspace import Workspace


def plan_transfer(
    name: str,
    data: QuestionData,
    job: ChoiceJob,
    trained_on: Sequence[Question],
    workspace: Workspace,
) -> ScoringPlan:
    """Plans the scoring of one data set's validation split, or else of its only one.

    Questions that share their media or text with `trained_on` are left out. Raises InputError.
    """
    try:
        read = read_data(data, workspace)
        arranged = arrange(read, data, training=False)
        splits = {question.split for question in arranged.questions}
        split = next(split for split in ("val", "train", "test") if split in splits)
        asked = [replace(q, split="val") for q in arranged.questions if q.split == split]
        if unlabelled := [question.id for question in asked if question.answer is None]:
            raise InputError(
                f"question {unlabelled[0]} has no answer. Use `predict` for such data."
            )
        seen = {mark for question in trained_on for mark in marks(question)}
        if not (new := [question for question in asked if seen.isdisjoint(marks(question))]):
            raise InputError("every question was trained on. Name other data.")
        plan = plan_scoring(job.model_copy(update={"data": data}), new, read.digests, workspace)
        faults.check_limit(plan.errors, len(new), data.max_missing, "questions")
        if not plan.scorer and any(q.logits_blind for q in trained_on) and not new[0].logits_blind:
            raise InputError("it has no `logits_blind`, which the training data has. Add them.")
    except InputError as error:
        raise InputError(f"transfer.{name}: {error}") from None
    notes = list(arranged.notes)
    if repeats := len(asked) - len(new):
        notes.append(f"{repeats} questions with media or text from training are left out.")
    return replace(plan, notes=[f"{name}: {note}" for note in notes + plan.notes])


def score_transfer(name: str, plan: ScoringPlan, own: ScoringPlan, engine: Engine) -> ScoreTable:
    """Returns the questions that could be scored, by the scorer as the job's `own` plan has it."""
    table = score(replace(plan, scorer=own.scorer), engine)
    if not (usable := table.usable("val")).questions:
        raise InputError(f"transfer.{name}: no question could be scored: {table.errors[0]}.")
    return replace(usable, notes=plan.notes + [f"{name}: {note}" for note in table.notes])


def own_shortcuts(questions: Sequence[Question]) -> np.ndarray:
    """Returns what a data set's own text gives away, which a prior from elsewhere does not know."""
    return held_out(joined_cues(questions), Labelled.of(questions), seed=0)
