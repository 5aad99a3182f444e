"""Cuts one labelled split into folds, each of which is answered by a model of the others."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from deconfound.data.groups import joined
from deconfound.data.questions import Question
from deconfound.data.splits import assign_folds, set_aside
from deconfound.errors import InputError


@dataclass(frozen=True)
class Fold:
    """Two disjoint parts of the questions. The rest are trained on."""

    is_answered: np.ndarray
    is_holdout: np.ndarray


def cut_folds(questions: Sequence[Question], count: int, holdout: float, seed: int) -> list[Fold]:
    """Keeps each group, and any copies of a row, in one fold. Raises InputError if too few."""
    names = joined((q.group, (q.text, q.options, q.subjects, q.logits_full)) for q in questions)
    groups = [names.get(question.group, question.group) for question in questions]
    if (found := len(set(groups))) < count:
        raise InputError(f"data.folds: {found} group(s) cannot fill {count} folds. Lower it.")
    numbers, folds = assign_folds(groups, count, seed, "folds"), []
    for number in range(count):
        trains, is_holdout = numbers != number, np.zeros(len(groups), bool)
        is_holdout[trains] = set_aside(list(compress(groups, trains)), holdout, seed, "holdout")
        folds.append(Fold(~trains, is_holdout))
    return folds
