"""A text-only model: a softmax over each question's options, linear in their cues."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from deconfound.data.questions import Question
from deconfound.evaluation.audit.cues import repeated_columns
from deconfound.evaluation.softmax import fit_softmax
from deconfound.scoring.arrays import normalised

FOLDS = 5
MOST_TRAINING_QUESTIONS = 40_000


@dataclass(frozen=True)
class Labelled:
    """Labelled questions as arrays. Their options lie end to end, as in the cue features."""

    counts: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    """Numbered in the order of their names, so that the order of rows plays no part."""

    @classmethod
    def of(cls, questions: Sequence[Question]) -> Labelled:
        """Takes the arrays from questions that all have an answer."""
        numbers = {name: i for i, name in enumerate(sorted({q.group for q in questions}))}
        return cls(
            np.array([len(question.options) for question in questions]),
            np.array([question.answer for question in questions]),
            np.array([numbers[question.group] for question in questions]),
        )

    @cached_property
    def exists(self) -> np.ndarray:
        """Marks the options that each question has, [questions, most options]."""
        return np.arange(self.counts.max()) < self.counts[:, None]

    def of_label(self, values: np.ndarray) -> np.ndarray:
        """Takes the right option's value from an array [questions, options]."""
        return values[np.arange(len(self.labels)), self.labels]

    def folds(self, count: int, seed: int) -> np.ndarray:
        """Gives each question one of `count` folds, with every group in one."""
        return np.random.default_rng(seed).permutation(self.groups.max() + 1)[self.groups] % count


def held_out(
    features: sparse.csr_array, data: Labelled, seed: int, teaches: np.ndarray | None = None
) -> np.ndarray:
    """Returns log-probabilities [questions, options], each from a model that never saw its group.

    Only the questions marked in `teaches` are trained on; by default all.
    """
    folds = data.folds(FOLDS, seed)
    trains = folds[:, None] != np.arange(FOLDS)
    scores = fitted_scores(features, data, trains if teaches is None else trains & teaches[:, None])
    return as_logp(scores[np.arange(len(scores)), np.repeat(folds, data.counts)], data)


def as_logp(scores: np.ndarray, data: Labelled) -> np.ndarray:
    """Turns one score for each option, end to end, into log-probabilities [questions, options]."""
    table = np.full(data.exists.shape, -np.inf)
    table[data.exists] = scores
    return normalised(table)


def fitted_scores(features: sparse.csr_array, data: Labelled, trains: np.ndarray) -> np.ndarray:
    """Fits a model to each column of `trains` [questions, models], and gives [options, models]."""
    is_chosen = training_sample(trains.any(1))
    seen = features[np.repeat(is_chosen, data.counts)]
    used = repeated_columns(seen)
    spread = np.zeros((features.shape[1], trains.shape[1]), np.float32)
    spread[used] = fit_softmax(
        seen[:, used], data.counts[is_chosen], data.labels[is_chosen], trains[is_chosen]
    )
    return features @ spread


def training_sample(is_usable: np.ndarray) -> np.ndarray:
    """Marks all of the usable questions or, where they are more than a model needs, a sample."""
    chosen = np.flatnonzero(is_usable)
    if len(chosen) > MOST_TRAINING_QUESTIONS:
        chosen = np.random.default_rng(0).choice(chosen, MOST_TRAINING_QUESTIONS, False)
    return np.isin(np.arange(len(is_usable)), chosen)
