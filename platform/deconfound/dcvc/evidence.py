"""The evidence head: what the context adds to the prior.

It is fitted on `softmax(evidence + prior)` with the prior fixed, so it has no reason to learn what
the prior knows. It reads no text, through which a shortcut that the prior missed could come back.
"""

from dataclasses import dataclass

import numpy as np

from deconfound.data.questions import LETTERS
from deconfound.dcvc.examples import Examples
from deconfound.dcvc.terms import Terms, calibrate
from deconfound.dcvc.vcda import Virtual
from deconfound.evaluation.softmax import fit_mixture
from deconfound.scoring.arrays import normalised, zero_padded

_LETTER_SPREAD = 0.2
"""The standard deviation that the ridge penalty assumes of a letter's bias."""


@dataclass(frozen=True)
class Evidence:
    """`full_weight·logp_full + blind_weight·logp_blind + letter`."""

    full_weight: float
    blind_weight: float
    letters: list[float]

    def terms(self, shape: tuple[int, ...]) -> Terms:
        """Returns the terms for scores of the shape [questions, options]."""
        parts = self.full_weight, self.blind_weight, self.letters[: shape[1]]
        return Terms(*(np.broadcast_to(part, shape) for part in parts))


def fit_evidence(examples: Examples, prior: Terms, virtual: Virtual) -> Evidence:
    """Fits the head to the originals and virtual samples, from the raw model as its start.

    `prior` must never have seen the label of the question that it answers.
    """
    originals, width = np.flatnonzero(examples.is_fit), examples.full.shape[1]
    full, blind, labels = (
        np.concatenate([getattr(examples, name)[originals], getattr(virtual, name)])
        for name in ("full", "blind", "labels")
    )
    fixed = calibrate(prior[np.concatenate([originals, virtual.origins])], full, blind)
    counts_for = np.repeat([1.0, virtual.weight], [len(originals), len(virtual.origins)])
    start, biases = fixed + full, _LETTER_SPREAD * np.eye(width)

    def fitted(views: list[np.ndarray]) -> tuple[list[float], float]:
        weights = fit_mixture(views, start, labels, counts_for).tolist()
        logp = normalised(
            start + sum(w * zero_padded(v) for w, v in zip(weights, views, strict=True))
        )
        return weights, logp[np.arange(len(labels)), labels] @ counts_for

    # Weak evidence would drown in the noise of letter biases, so they must pass Schwarz's test.
    (plain, likelihood), (lettered, more) = fitted([full, blind]), fitted([full, blind, *biases])
    has_bias = more - likelihood > (width - 1) / 2 * np.log(counts_for.sum())
    more_full, of_blind, *letters = lettered if has_bias else plain
    letters += [0.0] * (len(LETTERS) - len(letters))
    return Evidence(1 + more_full, of_blind, [_LETTER_SPREAD * bias for bias in letters])
