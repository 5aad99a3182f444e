"""From a score table to rows, a finding and a report. A method adds rows; none is needed."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

import numpy as np

from deconfound.data.questions import Context, Question
from deconfound.evaluation import choices_report as report
from deconfound.evaluation import shortcuts
from deconfound.evaluation.abstention import answer_sets
from deconfound.evaluation.choices import Answers, Truth, measure
from deconfound.evaluation.choices_compare import EXAMPLES, by_example
from deconfound.evaluation.explorer import Previews
from deconfound.evaluation.finding import bias_verdict, finding
from deconfound.evaluation.report import Section
from deconfound.evaluation.table_files import as_csv, parquet_bytes
from deconfound.pipelines.choices.scores import ConditionScores, ScoreTable
from deconfound.pipelines.method import Outcome
from deconfound.runtime.records import Record
from deconfound.runtime.stage import Stage
from deconfound.runtime.workspace import Workspace
from deconfound.storage import digest

PREDICTIONS, LEFT_OUT = "predictions.jsonl", "left_out.csv"
_SHORTCUTS = Stage("shortcuts", 2, dict[str, float])

type Rule = Callable[[np.ndarray], np.ndarray]
"""Gives a row's log-probabilities from the model's under some context."""


@dataclass(frozen=True)
class ResultRow:
    """One line of the table of results."""

    meaning: str
    """What the report says under its name."""
    rule: Rule | None
    """None if the row needs scores that the job does not have."""
    conditions: Literal["all", "with_a_context", "none"] = "all"
    """Those that say something of it. A row that reads its context by itself follows none, and one
    that weighs only what a context adds has no answer when there is none."""
    floor: np.ndarray | None = None
    """[questions, 1]: the least probability of an option in the row's answer set, if it has one."""
    own_answers: np.ndarray | None = None
    """In the place of a rule, for a system that reads the context by itself: log-probabilities
    [1 + draws, questions, options], with the right context and then with others."""


def model_rows(table: ScoreTable) -> dict[str, ResultRow]:
    """Returns the rows `raw` and `blind`, which every table has."""
    blind: Rule | None = (lambda scores: table.blind) if table.has_blind else None
    return {
        "raw": ResultRow("the model as it is", lambda scores: scores),
        "blind": ResultRow("the model shown only the question and options", blind),
    }


def evaluate(
    table: ScoreTable,
    extra: ConditionScores,
    added: Mapping[str, ResultRow] | None = None,
    result: str = "raw",
    sections: Sequence[Section] = (),
    weights: np.ndarray | None = None,
    previews: Previews | None = None,
) -> Outcome:
    """Measures the model's rows and those `added` on a table's questions.

    The row `result` gives the predictions. `sections` come last in the report.
    With `weights`, the rows also get a balanced accuracy.
    """
    rows, questions = model_rows(table) | dict(added or {}), table.questions
    others = extra.conditions | ({"blind": table.blind[None]} if table.has_blind else {})
    answers = {name: _answers(row, table.full, others) for name, row in rows.items()}
    final = answers[result]
    assert final
    files = {PREDICTIONS: predictions_file(questions, np.exp(final.logp), final.sets)}
    is_swapped = "other_context" in extra.conditions
    if questions[0].answer is None:
        nothing: dict[str, dict[str, float | None]] = {
            n: {"accuracy": None, "nll": None} for n in rows
        }
        said = finding(nothing, is_swapped, result)
        return Outcome(
            len(questions),
            nothing,
            result,
            Record(),
            files,
            report.tie_notes(answers),
            said,
            list(sections),
        )
    labels = np.array([question.answer for question in questions])
    truth = Truth(labels, [q.group for q in questions], [q.category for q in questions], weights)
    metrics, chance = measure(answers, truth), fmean(1 / len(q.options) for q in questions)
    files[EXAMPLES] = parquet_bytes(by_example(questions, answers, truth))
    meanings = {name: row.meaning for name, row in rows.items()}
    verdict = bias_verdict(metrics, chance, len(set(truth.groups)))
    return Outcome(
        len(questions),
        metrics,
        result,
        Record(),
        files,
        report.tie_notes(answers),
        [verdict, *finding(metrics, is_swapped, result)],
        [
            *report.result_sections(metrics, meanings, result, is_swapped),
            *report.audit_sections(metrics, answers, questions, result),
            report.run_explorer(questions, answers, truth, result, previews),
            *([] if weights is None else [report.balance_section(metrics, table.has_blind)]),
            *report.abstention_sections(metrics, answers, truth),
            *sections,
        ],
        verdict=verdict,
        chart=report.accuracy_chart(metrics, result, chance),
        gaps=report.gaps(
            table.has_blind, is_swapped, any(q.context != Context() for q in questions)
        ),
    )


def _answers(row: ResultRow, full: np.ndarray, others: Mapping[str, np.ndarray]) -> Answers | None:
    if (own := row.own_answers) is not None:
        wider = ((0, 0), (0, 0), (0, full.shape[1] - own.shape[2]))
        own = np.pad(own, wider, constant_values=-np.inf)
        return Answers(own[0], {"other_context": own[1:]})
    if row.rule is None:
        return None
    conditions = {} if row.conditions == "none" else dict(others)
    if row.conditions == "with_a_context":
        conditions.pop("blind", None)
    under = {name: np.stack([*map(row.rule, draws)]) for name, draws in conditions.items()}
    logp = row.rule(full)
    return Answers(logp, under, None if row.floor is None else answer_sets(logp, row.floor))


def measure_shortcuts(
    workspace: Workspace, train: Sequence[Question], val: Sequence[Question]
) -> dict[str, float]:
    """Returns the validation accuracy of each rule that sees only the options."""
    data = digest(*([(q.options, q.answer) for q in part] for part in (train, val)))
    return _SHORTCUTS.locate(workspace, data=data).once(lambda: shortcuts.shortcuts(train, val))


def left_out_file(table: ScoreTable) -> dict[str, bytes]:
    """Lists the questions that could not be scored, if there are any."""
    lines = [(q.id, q.split, e) for q, e in zip(table.questions, table.errors, strict=True) if e]
    return {LEFT_OUT: as_csv([("id", "split", "error"), *lines]).encode()} if lines else {}


def predictions_file(
    questions: Sequence[Question], probabilities: np.ndarray, sets: np.ndarray | None = None
) -> bytes:
    """Returns the contents of predictions.jsonl, from arrays [questions, options]."""
    rows = (
        {
            "id": q.id,
            "prediction": int(row.argmax()),
            "probabilities": row[: len(q.options)].tolist(),
        }
        | ({} if sets is None else {"answer_set": np.flatnonzero(sets[i]).tolist()})
        for i, (q, row) in enumerate(zip(questions, probabilities, strict=True))
    )
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()
