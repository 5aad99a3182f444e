"""Option scores as arrays [questions, options], minus infinity past a question's last option."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from deconfound.data.questions import LETTERS
from deconfound.dcvc.examples import Texts
from deconfound.errors import InputError


def normalised(scores: np.ndarray) -> np.ndarray:
    """Log-softmax over the last axis."""
    shifted = scores - scores.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def padded(rows: Sequence[Any]) -> np.ndarray:
    counts = np.fromiter(map(len, rows), int, len(rows))
    array = np.full((len(rows), counts.max(initial=2)), -np.inf)
    array[np.arange(array.shape[1]) < counts[:, None]] = list(chain.from_iterable(rows))
    return array


def uniform_like(scores: np.ndarray) -> np.ndarray:
    return normalised(np.where(np.isfinite(scores), 0.0, -np.inf))


def zero_padded(scores: np.ndarray) -> np.ndarray:
    """For arithmetic, where infinities would give NaN."""
    return np.where(np.isfinite(scores), scores, 0.0)


def checked_scores(texts: Texts, full: Any, blind: Any) -> tuple[np.ndarray, np.ndarray]:
    """Log-probabilities from a caller's logits; a uniform prior without `blind`.

    A row may run past its question's last option, as in a padded array. Raises InputError.
    """
    counts = [len(options) for options in texts.options]
    if (
        not counts
        or len(counts) != len(texts)
        or not 2 <= min(counts) <= max(counts) <= len(LETTERS)
    ):
        raise InputError("Give at least one question, and a list of 2 to 26 options for each.")

    def checked(logits: Any, name: str) -> np.ndarray:
        rows = [np.asarray(row, float).ravel()[:n] for row, n in zip(logits, counts, strict=False)]
        if len(logits) != len(counts):
            raise InputError(f"{name} has {len(logits)} rows for {len(counts)} questions.")
        for i, (row, count) in enumerate(zip(rows, counts, strict=True)):
            if len(row) != count or not np.isfinite(row).all():
                raise InputError(f"{name}, row {i}: give {count} finite numbers, one an option.")
        return normalised(padded(rows))

    logp = checked(full, "logits_full")
    return logp, uniform_like(logp) if blind is None else checked(blind, "logits_blind")
