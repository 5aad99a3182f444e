"""Gives each example its share of a metric that is not a mean over examples, such as corpus BLEU.

These jackknife pseudo-values have the metric as their mean, and vary as it would from one sample to
the next. So they take the same intervals and paired tests as each question's accuracy does.
"""

from collections.abc import Callable, Sequence

import numpy as np


def of_leaving_out(whole: float, without_each: np.ndarray) -> np.ndarray:
    """Returns them from a metric, and from its values with one example left out at a time."""
    without_each = np.where(np.isfinite(without_each), without_each, whole)
    return whole + (len(without_each) - 1) * (without_each.mean() - without_each)


def of_sums(metric: Callable[[np.ndarray], np.ndarray], counts: np.ndarray) -> np.ndarray:
    """Returns them for a metric of the totals of `counts` [examples, kinds], over its last axis."""
    totals = counts.sum(0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return of_leaving_out(float(metric(totals)), metric(totals - counts))


def ratio(totals: np.ndarray) -> np.ndarray:
    """Returns the first total over the second, as a metric for `of_sums`."""
    return totals[..., 0] / totals[..., 1]


def of_mean(values: Sequence[Sequence[float] | np.ndarray]) -> np.ndarray:
    """Returns them for the mean of all values, of which each example has any number."""
    counts = np.array([(np.sum(own, dtype=float), len(own)) for own in values])
    return of_sums(ratio, counts)
