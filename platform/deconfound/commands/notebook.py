"""Scoring and calibration for a notebook: lists in, arrays out, with neither Ray nor MLflow."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from deconfound import hub
from deconfound.commands.session import showing
from deconfound.data.contents import media_digests
from deconfound.data.formats.table import questions_of
from deconfound.data.groups import regroup
from deconfound.data.questions import Question
from deconfound.data.splits import set_aside
from deconfound.data.tables.columns import check_renames
from deconfound.data.tables.rows import rows_in_memory
from deconfound.dcvc.examples import Examples, Texts, checked_scores
from deconfound.dcvc.settings import training_defaults
from deconfound.errors import InputError
from deconfound.pipelines.choices.plan import plan_scoring
from deconfound.pipelines.choices.scores import score
from deconfound.pipelines.dcvc.plan import DcvcJob
from deconfound.pipelines.dcvc.training import DcvcTraining, Recipe
from deconfound.pipelines.job import Overrides, parse_overrides, validated, with_overrides
from deconfound.runtime.engine import Engine
from deconfound.runtime.workspace import Workspace

if TYPE_CHECKING:
    import pandas

    from deconfound.dcvc.calibrator import Calibrator
    from deconfound.runtime.worker import Worker


@dataclass(frozen=True)
class Scores:
    """Log-probabilities [questions, most options]: -inf past the last option, NaN on an error."""

    logp_full: np.ndarray
    logp_blind: np.ndarray
    errors: list[str]
    notes: list[str]


def score_questions(
    questions: Sequence[Mapping[str, Any]] | pandas.DataFrame,
    model: str | os.PathLike[str],
    overrides: Overrides = (),
    *,
    workspace: str | os.PathLike[str] | None = None,
    quiet: bool = False,
) -> Scores:
    """Score rows of the `table` format in this process, sharing the workspace's stored scores.

    They are mappings or a DataFrame. `overrides` are a job's, such as `{"scorer.frames": 4}` or
    `{"data.columns": {"question": "prompt"}}`.
    """
    job = _settings({"scorer.model": os.fspath(model)} | parse_overrides(overrides))
    check_renames(job.data.columns)
    rows, store = (
        rows_in_memory("questions", questions, job.data.columns),
        Workspace.open(workspace),
    )
    with showing(verbose=False, quiet=quiet) as display:
        read = questions_of([(rows, os.getcwd())], "test", job.data)
        digests = media_digests((question.context for question in read.questions), store.digests)
        scored = score(plan_scoring(job, read.questions, digests, store), Engine(store, display))
    failed = np.array([[bool(error)] for error in scored.errors])
    full, blind = (np.where(failed, np.nan, logp) for logp in (scored.full, scored.blind))
    return Scores(full, blind, scored.errors, read.notes + scored.notes)


def fit_calibrator(
    questions: Sequence[str],
    options: Sequence[Sequence[str]],
    answers: Sequence[int],
    logits_full: Any,
    logits_blind: Any = None,
    *,
    groups: Sequence[Any] | None = None,
    overrides: Overrides = (),
    quiet: bool = False,
) -> Calibrator:
    """Train DCVC in this process, as `run` would, and give the calibrator that it would save.

    `answers` are indices from 0. The holdout is cut by `groups`, such as video names.
    `overrides` are a job's, such as `{"calibrator.freeze_encoder": True}`.
    """
    job, texts = _settings(overrides), Texts(list(questions), [list(row) for row in options])
    full, blind = checked_scores(texts, logits_full, logits_blind)
    labels = np.asarray(answers)
    names = _groups_by_text(texts) if groups is None else list(map(str, groups))
    if labels.shape != (len(texts),) or labels.dtype.kind not in "iu" or len(names) != len(texts):
        raise InputError("Give one whole-number answer, and one group if any, for each question.")
    if (outside := (labels < 0) | (labels >= np.isfinite(full).sum(1))).any():
        raise InputError(f"answers, row {outside.argmax()}: not an option's index. Count from 0.")
    is_holdout = set_aside(names, job.train.holdout, job.data.split_seed, "holdout")
    examples, uses_blind = (
        Examples(texts, full, blind, labels.astype(int), is_holdout),
        logits_blind is not None,
    )
    with showing(verbose=False, quiet=quiet) as display, tempfile.TemporaryDirectory() as scratch:
        encoder = hub.pin(job.calibrator.encoder, "calibrator.encoder", job.calibrator.revision)
        train = job.train.with_defaults(
            **training_defaults(job.calibrator, encoder.config, len(texts))
        )
        store, recipe = Workspace.open(scratch), Recipe(job.calibrator, encoder, train, job.seed)

        def fit(worker: Worker) -> Calibrator:
            from deconfound.pipelines.dcvc.sequence import saved_calibrator, train_all

            training = DcvcTraining(store, recipe, job.vcda, examples, uses_blind, names, {})
            return saved_calibrator(training, train_all(training, worker), worker)

        return Engine(store, display).train(fit, train)


def _groups_by_text(texts: Texts) -> list[str]:
    """Rotations and repeats of a question stay together, as in a table with logits and no group."""
    questions = [
        Question(
            "",
            "train",
            str(i),
            text,
            tuple(options),
            None,
            logits_full=(0.0,),
            is_group_given=False,
        )
        for i, (text, options) in enumerate(zip(texts.questions, texts.options, strict=True))
    ]
    return [question.group for question in regroup(questions, {})]


def _settings(overrides: Overrides) -> DcvcJob:
    """Reads `overrides` as a job's keys, for data that is in memory and not in files."""
    contents = with_overrides({"method": "dcvc", "data": {}}, overrides, "the job")
    return validated(DcvcJob, contents, "the job", in_memory=True)
