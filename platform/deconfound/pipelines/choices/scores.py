"""Every question's scores: with its context, blind, and under the job's conditions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from deconfound.data import faults
from deconfound.data.questions import Question, Reply
from deconfound.data.tables.writing import as_table
from deconfound.errors import InputError
from deconfound.memory import remembered
from deconfound.pipelines.choices.plan import ScoringPlan
from deconfound.pipelines.choices.score_rows import (
    errors_of,
    logp_of,
    replies_of,
    scoring_notes,
    server_notes,
)
from deconfound.pipelines.choices.score_store import extract_scores
from deconfound.runtime.engine import Engine
from deconfound.runtime.extraction import Extraction, can_read
from deconfound.runtime.stage import Files, Stage
from deconfound.scoring import transcriber
from deconfound.scoring.arrays import array_key, list_column, normalised, padded, uniform_like
from deconfound.scoring.clip_features import ClipUnit
from deconfound.scoring.conditions import cyclic_shifts, pride_sample, requests_under
from deconfound.scoring.extraction import BLIND, Request
from deconfound.scoring.prompt import Ask, read_material
from deconfound.scoring.settings import AuditCondition

_TRANSCRIPTS = Stage("transcripts", 1, Files)
_ASKED = ("question", "options", "answer", "category")
"""With these columns, `audit --full` reads what `extract` wrote."""


@dataclass(frozen=True)
class ScoreTable:
    """Questions with their log-probabilities [questions, options], uniform where one failed."""

    questions: list[Question]
    """Each has the context that the scorer was shown, transcripts included."""
    errors: list[str]
    full: np.ndarray
    blind: np.ndarray
    has_blind: bool
    notes: list[str] = field(default_factory=list)
    details: dict[str, pa.ChunkedArray] = field(default_factory=dict)
    """More columns for `extract`."""
    key: str = ""
    """A digest of the arrays; "" if they are the file's own, or all as release 0.1 stored them."""
    replies: dict[int, tuple[Reply | None, Reply | None]] = field(default_factory=dict)
    """For an audit, by question, the full and blind replies that came without probabilities."""

    def usable(self, split: str) -> ScoreTable:
        """Returns the questions of one split that have scores."""
        kept = [i for i, q in enumerate(self.questions) if q.split == split and not self.errors[i]]
        questions, errors = [self.questions[i] for i in kept], [""] * len(kept)
        return ScoreTable(questions, errors, self.full[kept], self.blind[kept], self.has_blind)

    def as_arrow(self) -> pa.Table:
        """Returns the table that `extract` writes."""
        failed = np.array([bool(error) for error in self.errors])
        asked = as_table(self.questions, _ASKED)
        columns = {
            "id": [question.id for question in self.questions],
            "split": [question.split for question in self.questions],
            "group": [question.group for question in self.questions],
            "logp_full": list_column(self.full, failed),
            "logp_blind": list_column(self.blind, failed),
            "error": self.errors,
            **{name: asked[name] for name in asked.column_names},
        }
        return pa.table(columns | self.details)


@dataclass(frozen=True)
class ConditionScores:
    """A table's questions, scored again as the job's `evaluate` section asks."""

    conditions: dict[str, np.ndarray]
    """Log-probabilities [draws, questions, options]."""
    shifts: dict[int, np.ndarray]
    """PriDe's sample: by question, log-probabilities [shifts, letters]."""
    notes: list[str]


@dataclass(frozen=True)
class _Again:
    """The prompts of some conditions, one after another, and then those of PriDe's sample."""

    requests: list[Request]
    draws: dict[AuditCondition, int]
    sample: list[int]

    @classmethod
    def of(
        cls, plan: ScoringPlan, asked: list[Question], names: Sequence[AuditCondition], pride: bool
    ) -> _Again:
        shown = {name: requests_under(name, asked, plan.media, plan.job.evaluate) for name in names}
        requests = [request for draws in shown.values() for draw in draws for request in draw]
        counts = np.array([len(question.options) for question in asked])
        sample = pride_sample(counts, plan.job.data.split_seed).tolist() if pride else []
        for question in map(asked.__getitem__, sample):
            shifts = cyclic_shifts(Ask(question.text, question.options))
            requests += [(question.context, shifted) for shifted in shifts]
        return cls(requests, {name: len(draws) for name, draws in shown.items()}, sample)


@remembered(by=lambda plan, *_, **__: (plan.provenance["fingerprint"], plan.job.data, plan.scorer))
def score(plan: ScoringPlan, engine: Engine, with_conditions: bool = False) -> ScoreTable:
    """Scores every question with its context and blind, or takes the scores in its file.

    `with_conditions` also stores what `score_conditions` will want, while the frames are at hand.
    """
    if plan.scorer and not plan.scorer.gives_probabilities:
        raise InputError(
            f"scorer.server: {plan.scorer.settings.model} gives no log-probabilities, so it has no "
            "scores to calibrate or extract. `deconfound audit` works from its letters."
        )

    def ahead(questions: list[Question]) -> list[Request]:
        val, settings = [q for q in questions if q.split == "val"], plan.job.evaluate
        if not (with_conditions and val):
            return []
        return _Again.of(plan, val, settings.conditions, settings.pride).requests

    return score_beside(plan, engine, ahead)


def score_beside(
    plan: ScoringPlan,
    engine: Engine,
    ahead: Callable[[list[Question]], list[Request]],
    takes_replies: bool = False,
) -> ScoreTable:
    """Does as `score`, and stores in the same pass the prompts that `ahead` makes of the questions.

    The model then loads once, and a context runs once for all the prompts that show it. Unless
    `takes_replies`, a reply without probabilities is its question's error.
    """
    if plan.scorer is None:
        questions = plan.questions
        full = normalised(padded([question.logits_full or () for question in questions]))
        priors = [question.logits_blind for question in questions if question.logits_blind]
        blind = normalised(padded(priors)) if priors else uniform_like(full)
        return ScoreTable(questions, plan.errors, full, blind, bool(priors))

    questions, errors = with_transcripts(plan, engine)
    usable = [i for i, error in enumerate(errors) if not error]
    asks = [Ask(questions[i].text, questions[i].options) for i in usable]
    requests = [(questions[i].context, ask) for i, ask in zip(usable, asks, strict=True)]
    requests += [(BLIND, ask) for ask in asks]
    requests += ahead([questions[i] for i in usable])

    def merged(found: list[str]) -> list[str]:
        count = len(usable)
        both = zip(found[:count], found[count : 2 * count], strict=True)
        known = dict(zip(usable, both, strict=True))
        return [error or known[i][0] or known[i][1] for i, error in enumerate(errors)]

    def check(found: list[str]) -> None:
        faults.check_limit(merged(found), len(errors), plan.job.data.max_missing, "questions")

    rows, notes = extract_scores(plan, engine, "Scoring prompts", requests, check)
    rows = rows.slice(0, 2 * len(usable))
    errors = merged(found := errors_of(rows, takes_replies))
    check(found)
    position = np.searchsorted(usable, np.arange(len(errors)))
    failed = np.array([bool(error) for error in errors])
    with_context = rows.take(pa.array(position, mask=failed))
    without = rows.take(pa.array(position + len(usable), mask=failed))
    uniform = uniform_like(padded([[0.0] * len(question.options) for question in questions]))
    full, blind = logp_of(with_context, uniform), logp_of(without, uniform)
    bounds = {"bounded_full": with_context["bounded"], "bounded_blind": without["bounded"]}
    return ScoreTable(
        questions,
        errors,
        full,
        blind,
        has_blind=True,
        notes=faults.describe(errors, "questions")
        + scoring_notes(plan, with_context.filter(~failed))
        + server_notes(rows, "full and blind prompts", takes_replies)
        + notes,
        details={
            "mass_full": with_context["mass"],
            "mass_blind": without["mass"],
            "inputs": with_context["inputs"],
            "is_cut": with_context["is_cut"],
            "shown": pc.if_else(with_context["is_cut"], with_context["shown"], 1.0),
        }
        | (bounds if plan.scorer.is_client else {}),
        replies=replies_of(with_context, without),
        key="" if rows["shown"].null_count == len(rows) else array_key(full, blind),
    )


def score_conditions(
    plan: ScoringPlan,
    table: ScoreTable,
    engine: Engine,
    asked: Sequence[AuditCondition] | None = None,
) -> ConditionScores:
    """Scores a table's questions again: as `asked`, or else as the job's `evaluate` says."""
    settings, questions = plan.job.evaluate, table.questions
    wanted, wants_pride = (settings.conditions, settings.pride) if asked is None else (asked, False)
    if not questions or not (wanted or wants_pride):
        return ConditionScores({}, {}, [])
    again = _Again.of(plan, questions, wanted, wants_pride)
    rows, _ = extract_scores(plan, engine, "Scoring the audit's prompts", again.requests)

    conditions, shifts, start = {}, {}, 0
    notes = server_notes(rows, "other prompts", takes_replies=asked is not None)
    for condition, draws in again.draws.items():
        size = draws * len(questions)
        part, start = rows.slice(start, size), start + size
        if error := next(filter(None, errors_of(part, asked is not None)), None):
            notes.append(f"The condition `{condition}` is left out: {error}.")
            continue
        logp = logp_of(part, np.tile(table.full, (draws, 1)))
        conditions[str(condition)] = logp.reshape(draws, len(questions), -1)
        if draws > 1 and condition != "rotations":
            notes.append(f"`{condition}` is the mean of {draws} draws for each question.")
    for i in again.sample:
        count = len(questions[i].options)
        part, start = rows.slice(start, count), start + count
        if not part["logp"].null_count:
            shifts[i] = np.array(part["logp"].to_pylist())
    return ConditionScores(conditions, shifts, notes)


def with_transcripts(plan: ScoringPlan, engine: Engine) -> tuple[list[Question], list[str]]:
    """Returns the questions and their errors, with transcripts where subtitles are lacking."""
    questions, errors = list(plan.questions), list(plan.errors)
    if not plan.transcriber or not plan.sounds:
        return questions, errors
    sounds = list(plan.sounds.values())
    keys = [plan.media.key(sound) for sound in sounds]
    stage = Extraction(
        title="Transcribing",
        entry=_TRANSCRIPTS.locate(engine.workspace, model=plan.transcriber.identity),
        columns=transcriber.COLUMNS,
        keys=keys,
        units=lambda todo: [ClipUnit(sounds[i], [keys[i]]) for i in todo],
        build=partial(transcriber.Transcriber, plan.transcriber),
        resources=plan.job.extract,
        shard_rows=8,
        stale=lambda rows: [
            i
            for i, error in enumerate(rows["error"].to_pylist())
            if error and can_read(partial(read_material, sounds[i], 1))
        ],
    )
    for i, row in zip(plan.sounds, engine.extract(stage).to_pylist(), strict=True):
        context = replace(questions[i].context, transcript=row["text"] or "")
        questions[i] = replace(questions[i], context=context)
        errors[i] = errors[i] or row["error"]
    return questions, errors
