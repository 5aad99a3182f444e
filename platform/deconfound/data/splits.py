"""Cuts examples into parts by group (video, image), so that no group is on both sides."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from deconfound.errors import InputError
from deconfound.storage import digest


def choose_groups(groups: Sequence[str], fraction: float, seed: int, purpose: str) -> np.ndarray:
    """Mark whole groups until they hold `fraction` of the examples; bool [examples].

    The order of groups comes from their names, `seed` and `purpose` alone. So row order and labels
    play no part, and a smaller fraction's groups are among a larger one's.
    """
    sizes = Counter(groups)
    chosen, count = set(), 0
    for group in _in_drawn_order(sizes, seed, purpose):
        if count >= fraction * len(groups):
            break
        chosen.add(group)
        count += sizes[group]
    return np.array([group in chosen for group in groups], dtype=bool)


def set_aside(groups: Sequence[str], fraction: float, seed: int, purpose: str) -> np.ndarray:
    """Marks whole groups for a part such as the holdout. Raises InputError if nothing remains."""
    chosen = choose_groups(groups, fraction, seed, purpose)
    if chosen.all():
        raise InputError(
            f"Cannot cut a {purpose} from {len(groups)} training examples in {len(set(groups))} "
            "group(s): those with the same group, media or text go to one side. Give the job more."
        )
    return chosen


def assign_folds(groups: Sequence[str], count: int, seed: int, purpose: str) -> np.ndarray:
    """Numbers each example's fold from 0, with whole groups in folds of about one size.

    No fold is empty if there are `count` groups. Row order and labels play no part.
    """
    sizes, totals, fold_of = Counter(groups), [0] * count, {}
    for group in _in_drawn_order(sizes, seed, purpose):
        fold_of[group] = smallest = totals.index(min(totals))
        totals[smallest] += sizes[group]
    return np.array([fold_of[group] for group in groups], int)


def _in_drawn_order(names: Iterable[str], seed: int, purpose: str) -> list[str]:
    return sorted(names, key=lambda name: digest(seed, purpose, name))
