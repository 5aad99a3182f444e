"""Fits a softmax over each question's options, linear in their features, with a ridge penalty."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from deconfound.scoring.arrays import zero_padded

_TOLERANCE = 0.005
"""The solver stops when the weights are about this many of their standard errors from the best."""
_VARIANCE = 0.15
"""About that of whether an option is right, in the share of questions that a fold trains on."""


def fit_softmax(
    features: sparse.csr_array,
    counts: np.ndarray,
    labels: np.ndarray,
    counts_for: np.ndarray,
    offset: np.ndarray | None = None,
) -> np.ndarray:
    """Minimises the log loss plus half the squared weights, and gives them as [features, models].

    `features` has a row for each option of each question, end to end, and `offset` a fixed score
    for each row. `counts_for` [questions, models] is a question's weight in each model's loss.
    The models share no weight. They are solved as one problem so that each pass serves them all.
    """
    from scipy.optimize import minimize

    starts, shape = counts.cumsum() - counts, (features.shape[1], counts_for.shape[1])
    if not features.nnz:
        return np.zeros(shape)
    # The solver needs far fewer steps if the loss curves about as much along every weight.
    scale = (1 + _VARIANCE * features.power(2).sum(0)) ** -0.5
    scaled = (features @ sparse.diags_array(scale)).astype(np.float32).tocsr()
    penalty = np.repeat(scale.astype(float) ** 2, shape[1])
    places = np.arange(counts.sum())
    summing = sparse.csr_array((np.ones(len(places), np.float32), places, [*starts, len(places)]))
    counts_for = counts_for.astype(np.float32)
    counted, turned = np.repeat(counts_for, counts, 0), scaled.T
    state: dict[str, np.ndarray] = {}

    def scores_of(flat: np.ndarray) -> np.ndarray:
        return scaled @ flat.reshape(shape).astype(np.float32)

    def totals(values: np.ndarray) -> np.ndarray:
        return np.repeat(summing @ values, counts, 0)

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        scores = scores_of(flat)
        if offset is not None:
            scores += offset[:, None]
        scores -= np.repeat(np.maximum.reduceat(scores, starts), counts, 0)
        odds = np.exp(scores)
        sums = totals(odds)
        state["at"], state["p"] = flat.copy(), odds / sums
        errors = state["p"] * counted
        errors[starts + labels] -= counts_for
        nll = ((np.log(sums[starts]) - scores[starts + labels]) * counts_for).sum(dtype=float)
        return nll + (penalty * flat**2).sum() / 2, (turned @ errors).ravel() + penalty * flat

    def curvature(flat: np.ndarray, direction: np.ndarray) -> np.ndarray:
        if not np.array_equal(flat, state["at"]):
            loss(flat)
        moved = state["p"] * scores_of(direction)
        moved -= state["p"] * totals(moved)
        return (turned @ (moved * counted)).ravel() + penalty * direction

    start = np.zeros(shape[0] * shape[1])
    limits = {"gtol": _TOLERANCE * len(start) ** 0.5, "initial_trust_radius": 500.0}
    found = minimize(loss, start, method="trust-ncg", jac=True, hessp=curvature, options=limits)
    return found.x.reshape(shape) * scale[:, None]


def fit_mixture(
    views: Sequence[np.ndarray],
    offset: np.ndarray,
    labels: np.ndarray,
    counts_for: np.ndarray | None = None,
    nonnegative: int = 0,
) -> np.ndarray:
    """Returns the weight of each view in the best `softmax(offset + Σ weight·view)`.

    All are scores [questions, options], and `offset` is minus infinity past the last option. Any
    of the first `nonnegative` views that would get a negative weight is left out instead.
    """
    exists = np.isfinite(offset)
    counts = exists.sum(1)
    columns = np.column_stack([_centred(view, exists) for view in views])
    counts_for = np.ones(len(labels)) if counts_for is None else counts_for
    is_kept = np.ones(len(views), bool)
    while True:
        features = sparse.csr_array(columns * is_kept)
        weights = fit_softmax(features, counts, labels, counts_for[:, None], offset[exists])[:, 0]
        if not (weights[:nonnegative] < 0).any():
            return weights
        is_kept[weights[:nonnegative].argmin()] = False


def _centred(view: np.ndarray, exists: np.ndarray) -> np.ndarray:
    """Returns the options' scores end to end, less their question's mean, which tells nothing."""
    scores = zero_padded(np.broadcast_to(view, exists.shape)) * exists
    return (scores - scores.sum(1, keepdims=True) / exists.sum(1, keepdims=True))[exists]
