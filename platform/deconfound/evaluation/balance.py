"""Weights under which no shortcut earns anything, for balanced accuracy."""

from collections.abc import Sequence

import numpy as np

from deconfound.evaluation.softmax import fit_mixture
from deconfound.scoring.arrays import normalised, uniform_like, zero_padded


def balancing_weights(
    unaided: Sequence[np.ndarray], labels: np.ndarray, cross_fitted: Sequence[np.ndarray] = ()
) -> np.ndarray:
    """Weights each question by chance over the probability that its text gives the right answer.

    `unaided` are log-probabilities [questions, options] that saw no context. They are mixed to fit
    these labels, so that each of them scores about chance under the weights. Those `cross_fitted`
    on the same labels get no negative share, through which the other folds' labels would leak.

    A weight, which is 1 on average, is clipped at the root of the number of questions, so that the
    clipping's bias shrinks along with the noise.
    """
    views, right = [*cross_fitted, *unaided], (np.arange(len(labels)), labels)
    uniform = uniform_like(views[0])
    shares = fit_mixture(views, uniform, labels, nonnegative=len(cross_fitted))
    prior = normalised(uniform + np.tensordot(shares, zero_padded(np.stack(views)), 1))
    return np.exp(np.minimum(uniform[right] - prior[right], np.log(len(labels)) / 2))


def effective_size(weights: np.ndarray) -> float:
    """Returns how many questions of equal weight would be as precise as these, by Kish's rule."""
    return float(weights.sum() ** 2 / np.square(weights).sum())
