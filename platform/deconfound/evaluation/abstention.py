"""When not to answer: conformal answer sets, and accuracy on the most confident questions."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from deconfound.evaluation.plots import legend_above, new_figure, png

_LEVELS = 1000
_POINTS = 200
_FEWEST_ANSWERED = 20


def conformal_floors(right: np.ndarray, groups: Sequence[str]) -> list[float]:
    """Returns the least probability that a set's options need, for each coverage in thousandths.

    `right` has the probability of each holdout question's answer. Groups are exchangeable and
    questions are not, so the unseen case that split conformal prediction counts as a miss is a
    whole group, of the size that a question's group has on average.
    """
    sizes = Counter(groups)
    weights = np.append(np.ones(len(right)), np.mean([sizes[group] for group in groups]))
    levels = np.arange(_LEVELS + 1) / _LEVELS
    found = np.quantile(-np.append(right, 0.0), levels, method="inverted_cdf", weights=weights)
    return np.abs(found).tolist()


def floor_for(floors: Sequence[float], coverage: float) -> float:
    """Returns the one of `conformal_floors` that gives at least this coverage."""
    return floors[math.ceil(round(coverage * _LEVELS, 6))]


def answer_sets(logp: np.ndarray, floor: float | np.ndarray) -> np.ndarray:
    """Marks the options whose probability reaches the floor, and always the best."""
    probabilities = np.exp(logp)
    least = np.minimum(floor, probabilities.max(1, keepdims=True))
    return (probabilities >= least) & np.isfinite(logp)


def accuracy_by_share(logp: np.ndarray, is_right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns shares of the questions, and the accuracy if only the most confident are answered."""
    # Equally confident questions go together, so that the order of the rows plays no part.
    _, level, sizes = np.unique(-logp.max(1), return_inverse=True, return_counts=True)
    answered = sizes.cumsum()
    return answered / len(logp), np.bincount(level, is_right).cumsum() / answered


def plot_accuracy_by_share(rows: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> bytes:
    """Draws `accuracy_by_share` for each row's log-probabilities and credit."""
    figure, (panel,) = new_figure(height=3)
    for name, (logp, is_right) in rows.items():
        shares, accuracy = accuracy_by_share(logp, is_right)
        least = min(1.0, max(0.05, _FEWEST_ANSWERED / len(logp)))
        shown = np.unique(np.searchsorted(shares, np.linspace(least, 1, _POINTS)))
        panel.plot(100 * shares[shown], 100 * accuracy[shown], "o-", markevery=[-1], label=name)
    panel.set(xlabel="% answered, most confident first", ylabel="accuracy (%)")
    legend_above(figure)
    return png(figure)
