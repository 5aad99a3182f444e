"""What the calibrator learns from and is applied to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from deconfound.data.questions import LETTERS
from deconfound.data.tables.logits import Scale, Values, are_usable, as_logits, is_filler
from deconfound.errors import InputError
from deconfound.scoring.arrays import array_key, normalised, padded, uniform_like
from deconfound.storage import digest


@dataclass(frozen=True)
class Texts:
    """The wording of questions and their options."""

    questions: Sequence[str]
    options: Sequence[Sequence[str]]
    width: int | None = None
    """That of their arrays of scores, if it may differ from the training questions'."""

    def __len__(self) -> int:
        return len(self.questions)

    def take(self, indices: np.ndarray) -> Texts:
        """Returns the questions at these indices."""
        return Texts([self.questions[i] for i in indices], [self.options[i] for i in indices])

    @cached_property
    def key(self) -> str:
        """Returns a digest of the wording."""
        return digest(list(self.questions), [list(options) for options in self.options])

    def pairs(self, width: int) -> tuple[list[tuple[str, str]], np.ndarray]:
        """Returns the distinct (question, option) pairs, and their indices [questions, width] or
        -1.
        """
        numbers: dict[tuple[str, str], int] = {}
        index = np.full((len(self), width), -1)
        for i, (question, options) in enumerate(zip(self.questions, self.options, strict=True)):
            index[i, : len(options)] = [
                numbers.setdefault((question, o), len(numbers)) for o in options
            ]
        return list(numbers), index


@dataclass(frozen=True)
class Examples:
    """The training split, holdout included."""

    texts: Texts
    full: np.ndarray
    """Log-probabilities [questions, options], as in `scores`."""
    blind: np.ndarray
    labels: np.ndarray
    is_holdout: np.ndarray
    is_withheld: np.ndarray | None = None
    """Questions of another fold. They have no label, and are here so that folds share features."""

    @cached_property
    def is_labelled(self) -> np.ndarray:
        """Marks the questions that are not withheld."""
        return np.ones(len(self.labels), bool) if self.is_withheld is None else ~self.is_withheld

    @cached_property
    def is_fit(self) -> np.ndarray:
        """Marks the questions that weights are fitted to."""
        return self.is_labelled & ~self.is_holdout

    def without(self, marked: np.ndarray) -> Examples:
        """Withholds the marked questions, of which none is in the holdout."""
        labels = np.where(marked, 0, self.labels)
        return replace(self, labels=labels, is_withheld=marked | ~self.is_labelled)

    @cached_property
    def key(self) -> str:
        """Returns a digest of the texts, scores, labels, holdout and withheld questions."""
        arrays = [self.full, self.blind, self.labels, self.is_holdout, self.is_withheld]
        return digest(self.texts.key, array_key(*(a for a in arrays if a is not None)))


def checked_scores(texts: Texts, full: Any, blind: Any) -> tuple[np.ndarray, np.ndarray]:
    """Log-probabilities from a caller's scores, read as a table's; a uniform prior without `blind`.

    Past its question's last option a row may hold only padding. Raises InputError.
    """
    counts = [len(options) for options in texts.options]
    if (
        not counts
        or len(counts) != len(texts)
        or not 2 <= min(counts) <= max(counts) <= len(LETTERS)
    ):
        raise InputError("Give at least one question, and a list of 2 to 26 options for each.")

    def checked(scores: Any, name: str) -> list[Values]:
        if len(scores) != len(counts):
            raise InputError(f"{name} has {len(scores)} rows for {len(counts)} questions.")
        rows = [np.asarray(row, float).ravel().tolist() for row in scores]
        for i, (row, count) in enumerate(zip(rows, counts, strict=True)):
            if not are_usable(row[:count], count):
                raise InputError(f"{name}, row {i}: give {count} finite numbers, one an option.")
            if any(
                v and not math.isnan(v) and not is_filler(v, max(row[:count])) for v in row[count:]
            ):
                raise InputError(
                    f"{name}, row {i}: {len(row)} scores for {count} options. Give one for each, "
                    "and pad with -inf."
                )
        return [tuple(row[:count]) for row, count in zip(rows, counts, strict=True)]

    given = checked(full, "logits_full")
    logits, _ = as_logits(given, "logits_full", "auto")
    logp = normalised(padded(logits))
    if blind is None:
        return logp, uniform_like(logp)
    # One row that adds up to 1 may be chance, so it is read as the full scores were.
    scale: Scale = "logits" if len(counts) == 1 and logits == given else "auto"
    priors, _ = as_logits(checked(blind, "logits_blind"), "logits_blind", scale)
    return logp, normalised(padded(priors))
