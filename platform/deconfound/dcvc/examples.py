"""What the calibrator learns from and is applied to."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deconfound.storage import digest


@dataclass(frozen=True)
class Texts:
    questions: Sequence[str]
    options: Sequence[Sequence[str]]

    def __len__(self) -> int:
        return len(self.questions)

    @cached_property
    def key(self) -> str:
        return digest(list(self.questions), [list(options) for options in self.options])

    def pairs(self, width: int) -> tuple[list[tuple[str, str]], np.ndarray]:
        """The distinct (question, option) pairs, and their indices [questions, width] or -1."""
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

    @cached_property
    def key(self) -> str:
        return digest(
            self.texts.key, array_key(self.full, self.blind, self.labels, self.is_holdout)
        )


def array_key(*arrays: np.ndarray) -> str:
    return digest([(a.shape, hashlib.sha256(a.tobytes()).hexdigest()) for a in arrays])
