"""The audit: every labelled question, the model's answers under each condition, and the verdict."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import get_args

import numpy as np

from deconfound.data import faults
from deconfound.data.formats.known import FORMATS
from deconfound.data.groups import regroup
from deconfound.data.question_sets import Splits, arrange
from deconfound.data.questions import LETTERS, Question, Reply
from deconfound.errors import InputError
from deconfound.evaluation.audit import QUESTIONS, report
from deconfound.evaluation.audit.measures import Evidence, measure
from deconfound.evaluation.audit.shortcuts import find_shortcuts
from deconfound.evaluation.audit.text_model import Labelled
from deconfound.evaluation.audit.verdict import HOW_TO_RUN_BLIND, in_words, judge
from deconfound.evaluation.choices import estimate_of
from deconfound.evaluation.picks import Picks, picks_in_files
from deconfound.evaluation.table_files import parquet_bytes
from deconfound.pipelines.choices.plan import (
    ChoiceJob,
    ScoringPlan,
    check_conditions,
    data_key,
    plan_scoring,
    read_data,
)
from deconfound.pipelines.choices.previews import stored_previews
from deconfound.pipelines.choices.results import LEFT_OUT, left_out_file
from deconfound.pipelines.choices.scores import ScoreTable, score_beside, score_conditions
from deconfound.pipelines.choices.tuning import with_saved_adapter
from deconfound.pipelines.method import DATA_KEY, Outcome, RunAudit
from deconfound.runtime.engine import Engine
from deconfound.runtime.records import Record
from deconfound.runtime.workspace import Workspace
from deconfound.scoring.conditions import requests_under, unmet_need
from deconfound.scoring.extraction import Request
from deconfound.scoring.settings import AuditCondition, AuditSettings, Condition

OUTPUTS = (QUESTIONS, LEFT_OUT)
_EVERY_CONDITION: tuple[AuditCondition, ...] = (
    "options_only",
    *get_args(Condition.__value__),
    "rotations",
)
_CHEAP: tuple[AuditCondition, ...] = ("options_only", "one_frame")


@dataclass(frozen=True)
class AuditPlan:
    """A job's labelled questions, with what is needed to score them unless they bring answers."""

    job: ChoiceJob
    questions: list[Question]
    scoring: ScoringPlan | None
    conditions: list[AuditCondition]
    notes: list[str]
    provenance: dict[str, str]


def prepare_audit(
    job: ChoiceJob, workspace: Workspace, read: Splits | None = None, saved: str | None = None
) -> AuditPlan:
    """Reads the job's files, unless `read` has their questions. Raises InputError.

    A scorer that is tuned takes its weights from the run's model in `saved`, and is asked only the
    validation questions.
    """
    is_tuned = bool(job.scorer and job.scorer.tuning)
    if job.scorer and is_tuned and not saved:
        key = "lora" if job.scorer.lora else "crema"
        raise InputError(
            f"An audit trains nothing, so it cannot apply scorer.{key}. Add scorer.{key}=null, or "
            "`run` the job and audit that run's folder."
        )
    job = ChoiceJob.model_construct(**{name: getattr(job, name) for name in ChoiceJob.model_fields})
    read = read or read_data(job.data, workspace)
    if is_tuned:
        unseen = [q for q in arrange(read, job.data, training=True).questions if q.split == "val"]
        read = replace(read, questions={"val": unseen})
    questions, notes = _labelled(read, job)
    provenance = {DATA_KEY: data_key(questions)}
    if job.scorer is None:
        if job.audit.conditions:
            raise InputError("audit.conditions needs scorer.model. Remove the key.")
        _refuse_pooled_runs(questions, read)
        return AuditPlan(job, questions, None, [], notes + _grouping_notes(questions), provenance)
    scoring = plan_scoring(job, questions, read.digests, workspace)
    scoring = with_saved_adapter(scoring, saved, workspace) if saved and is_tuned else scoring
    check_scorable(scoring, scoring.errors)
    conditions = _conditions(scoring)
    usable = [q for q, error in zip(scoring.questions, scoring.errors, strict=True) if not error]
    key = "evaluate.conditions" if job.audit.conditions is None else "audit.conditions"
    check_conditions(scoring, usable, conditions, key)
    job = scoring.job.model_copy(update={"audit": AuditSettings(conditions=conditions)})
    provenance |= scoring.provenance
    return AuditPlan(job, questions, scoring, conditions, notes + scoring.notes, provenance)


def audit_run(job: ChoiceJob, folder: str, workspace: Workspace) -> RunAudit:
    """Prepares the audit of a finished run's scorer, whose saved model is in `folder`."""
    plan = prepare_audit(job, workspace, saved=folder)
    return RunAudit(plan, OUTPUTS, partial(run_audit, plan))


def check_scorable(scoring: ScoringPlan, errors: Sequence[str]) -> None:
    """Raises InputError unless enough of the questions are without an error."""
    faults.check_limit(errors, len(errors), scoring.job.data.max_missing, "questions")
    if all(errors):
        raise InputError(f"No question could be scored: {errors[0]}.")


def run_audit(plan: AuditPlan, engine: Engine) -> Outcome:
    """Gathers the model's answers and the text's shortcuts, and measures both."""
    questions, notes, files = plan.questions, list[str](), dict[str, bytes]()
    shown, previews = questions, None
    if plan.scoring:
        questions, shown, picks, notes, files = _scored(plan, plan.scoring, engine)
        previews = stored_previews(plan.scoring, engine.workspace)
    else:
        picks = picks_in_files(questions)
    data, official = Labelled.of(questions), FORMATS[plan.job.data.format].official
    groups = int(data.groups.max()) + 1
    shortcuts = find_shortcuts(questions, data, plan.job.seed) if groups > 1 else None
    evidence = Evidence(questions, data, picks, shortcuts, official)
    rows = measure(evidence)
    verdict = judge(estimate_of(rows.get("raw", {}), "context_gain"), groups)
    if official and "raw" in rows and "official" not in rows["raw"]:
        notes.append(
            "The official score needs every rotation: add `rotations` to audit.conditions."
        )
    return Outcome(
        len(questions),
        rows,
        "raw",
        Record(
            metrics={} if verdict.uses_context is None else {"uses_context": verdict.uses_context}
        ),
        files | {QUESTIONS: parquet_bytes(report.questions_table(evidence))},
        plan.notes + notes + report.unread_notes(questions),
        in_words(verdict, rows, len(questions), groups),
        sections=report.sections(evidence, rows, report.audit_explorer(evidence, shown, previews)),
        verdict=verdict.headline if "raw" in rows else "No model was audited, only the questions.",
        chart=report.chart(rows, float(np.mean(1 / data.counts))),
        gaps=[HOW_TO_RUN_BLIND] if "raw" in rows and "blind" not in rows else [],
        facts={
            "uses_context": verdict.uses_context,
            "groups": groups,
            "smallest_gain": verdict.smallest_gain,
        },
    )


def _scored(
    plan: AuditPlan, scoring: ScoringPlan, engine: Engine
) -> tuple[list[Question], list[Question], dict[str, Picks], list[str], dict[str, bytes]]:
    """Returns the questions that were scored, the same as the model was shown them, each row's
    picks, notes and a list of the rest.
    """

    def ahead(usable: list[Question]) -> list[Request]:
        draws = {
            c: requests_under(c, usable, scoring.media, plan.job.evaluate) for c in plan.conditions
        }
        engine.report(_announcement(len(usable), {c: len(own) for c, own in draws.items()}))
        return [request for own in draws.values() for draw in own for request in draw]

    table = score_beside(scoring, engine, ahead, takes_replies=True)
    check_scorable(scoring, table.errors)
    usable = table.usable("val")
    extra = score_conditions(scoring, usable, engine, plan.conditions)
    counts = np.array([len(question.options) for question in usable.questions])
    picks = {}
    for row, padded in ({"raw": usable.full, "blind": usable.blind} | extra.conditions).items():
        logp = padded[..., : counts.max()]  # a question that was left out may have had more options
        picks[row] = (
            Picks.of_rotations(logp, counts) if row == "rotations" else Picks.of_scores(logp)
        )
    # The questions keep all their media, so that another model can be audited on a pruned file.
    questions = [
        _with_answers(question, table, i)
        for i, question in enumerate(plan.questions)
        if not table.errors[i]
    ]
    return questions, usable.questions, picks, table.notes + extra.notes, left_out_file(table)


def _with_answers(question: Question, table: ScoreTable, row: int) -> Question:
    """Gives a question its scores or, if any in the table lacks them, its replies."""
    full, blind = (side[row, : len(question.options)] for side in (table.full, table.blind))
    if not table.replies:
        return replace(
            question,
            logits_full=tuple(full.tolist()),
            logits_blind=tuple(blind.tolist()),
            reply_full=None,
            reply_blind=None,
        )
    with_context, without = (
        reply or Reply(LETTERS[best := int(logp.argmax())], best)
        for reply, logp in zip(table.replies.get(row, (None, None)), (full, blind), strict=True)
    )
    return replace(
        question, logits_full=None, logits_blind=None, reply_full=with_context, reply_blind=without
    )


def _announcement(questions: int, draws: dict[AuditCondition, int]) -> str:
    passes = {"full": 1, "blind": 1} | {str(name): count for name, count in draws.items()}
    if "rotations" in passes:
        passes["rotations"] -= 1  # the first is the full prompt
    names = ", ".join(name if count == 1 else f"{name} × {count}" for name, count in passes.items())
    return f"{sum(passes.values())} passes over {questions:,} questions: {names}."


def _labelled(read: Splits, job: ChoiceJob) -> tuple[list[Question], list[str]]:
    """Returns the labelled questions of all splits as one, which is called `val`, and notes."""
    whole = job.data.model_copy(update={"val_fraction": None, "train_fraction": 1.0})
    found = arrange(read, whole, training=False)
    questions, notes = [q for q in found.questions if q.answer is not None], list(found.notes)
    if not questions:
        raise InputError(
            f"{', '.join(read.names.values())[:200]}: no question has an `answer`. If another "
            "column holds the labels, add 'data.columns={answer: NAME}'."
        )
    if unlabelled := len(found.questions) - len(questions):
        notes.append(f"{unlabelled} questions have no answer, and are left out.")
    if {question.split for question in questions} != {"val"}:
        clashes = max(Counter(question.id for question in questions).values()) > 1
        merged = [
            replace(q, split="val", id=f"{q.split}/{q.id}" if clashes else q.id) for q in questions
        ]
        questions = regroup(merged, read.digests) if len(read.questions) > 1 else merged
    return questions, notes


def _refuse_pooled_runs(questions: Sequence[Question], read: Splits) -> None:
    """Raises InputError if tables of logits answer most questions twice, as two models' would."""
    repeats = [question for question in questions if "#" in question.id and question.logits_full]
    if 3 * len(repeats) > len(questions):
        asked = {(q.id, q.text, q.options) for q in questions}
        twice = [q for q in repeats if (q.id.rpartition("#")[0], q.text, q.options) in asked]
        if 3 * len(twice) > len(questions):
            raise InputError(
                f"{', '.join(read.names.values())[:200]}: {len(twice)} questions are answered "
                f"again, such as {twice[0].text[:60]!r}. Give one run of one model."
            )


def _grouping_notes(questions: Sequence[Question]) -> list[str]:
    if any(q.is_group_given or q.subjects or q.rotation for q in questions):
        return []
    return [
        "The files do not say which questions share a picture or video, so the intervals take "
        "them as independent. If a column does, add 'data.columns={group: NAME}'."
    ]


def _conditions(scoring: ScoringPlan) -> list[AuditCondition]:
    """Returns those that the job lists, or else the cheap ones or all, as far as they apply."""
    job = scoring.job
    if isinstance(asked := job.audit.conditions, list):
        return list(dict.fromkeys(asked))
    assert job.scorer
    contexts, frames = [question.context for question in scoring.questions], job.scorer.frames
    wanted = _EVERY_CONDITION if asked == "all" else _CHEAP
    usable = [name for name in wanted if not unmet_need(name, contexts, frames)]
    return list(dict.fromkeys([*usable, *job.evaluate.conditions]))
