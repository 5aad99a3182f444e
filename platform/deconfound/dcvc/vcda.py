"""Virtual counterfactual data augmentation: noise on the scores, and FlipDA's filter."""

import math
from dataclasses import dataclass

import numpy as np

from deconfound.dcvc.examples import Examples
from deconfound.dcvc.settings import CalibratorSettings, VcdaSettings
from deconfound.dcvc.terms import Terms, calibrate
from deconfound.scoring.arrays import normalised

CONFIDENCE_EDGES = np.linspace(0, 1, 21)
_VALUES_AT_ONCE = 1 << 21


@dataclass(frozen=True)
class Virtual:
    """Virtual samples, in the order of their originals."""

    origins: np.ndarray
    """The index of each one's original among the examples."""
    labels: np.ndarray
    full: np.ndarray
    blind: np.ndarray
    confidence: np.ndarray
    """The probability that the filter gave the new label."""
    weight: float = 0.0

    @classmethod
    def none(cls, options: int) -> Virtual:
        """Returns no samples, for questions with this many options."""
        scores = np.zeros((0, options))
        return cls(np.zeros(0, int), np.zeros(0, int), scores, scores, np.zeros(0))

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """Returns the arrays by name, as they are stored."""
        return {name: value for name, value in vars(self).items() if name != "weight"}


@dataclass(frozen=True)
class FilterReport:
    """What one round's filter did with the virtual samples."""

    generated: int
    flipped: int
    """Given a label that is neither the original's nor the filter's answer without noise."""
    repeated_mistakes: int
    """Given a wrong label that the filter gives without noise too. These are not flips."""
    kept: int
    filter_train_accuracy: float
    """Near 1 when the filter has memorised its labels, so that little can flip."""
    flipped_table: list[list[int]]
    """Counts by [original label][new label]."""
    kept_table: list[list[int]]
    flipped_confidence: list[int]
    """Counts in the bins of `CONFIDENCE_EDGES`."""
    kept_confidence: list[int]


def perturb(
    logp: np.ndarray, count: int, noise: str, scale: float, rng: np.random.Generator
) -> np.ndarray:
    """Returns `count` noisy copies [questions, count, options].

    Equation 6 is the `gumbel` noise.
    """
    draw = {"gumbel": rng.gumbel, "logistic": rng.logistic, "gaussian": rng.normal}[noise]
    return normalised(logp[:, None] + draw(0.0, scale, (len(logp), count, logp.shape[1])))


def most_confident(
    is_flip: np.ndarray, labels: np.ndarray, confidence: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Makes FlipDA's choice: for each original and each new label, its most confident candidate.

    Takes arrays [questions, count], and gives indices into their two axes.
    """
    question, candidate = np.nonzero(is_flip)
    label = labels[question, candidate]
    order = np.lexsort((-confidence[question, candidate], label, question))
    _, first = np.unique(np.stack([question, label], 1)[order], axis=0, return_index=True)
    return question[order[first]], candidate[order[first]]


def augment(
    examples: Examples,
    terms: Terms,
    calibrator: CalibratorSettings,
    settings: VcdaSettings,
    seed: list[int],
) -> tuple[Virtual, FilterReport]:
    """Runs one round, with `terms` as the filter. The holdout gives no samples."""
    output_rng, prior_rng = np.random.default_rng(seed).spawn(2)
    originals, options = np.flatnonzero(examples.is_fit), examples.full.shape[1]
    clean = calibrate(terms, examples.full, examples.blind, calibrator).argmax(1)
    pieces, repeats = [Virtual.none(options).arrays], 0
    table, histogram = np.zeros((options, options), int), np.zeros(len(CONFIDENCE_EDGES) - 1, int)
    step = max(1, _VALUES_AT_ONCE // max(1, settings.count * options))
    for start in range(0, len(originals) if settings.count else 0, step):
        part = originals[start : start + step]
        full = perturb(
            examples.full[part], settings.count, settings.noise, settings.output_scale, output_rng
        )
        blind = perturb(
            examples.blind[part], settings.count, settings.noise, settings.prior_scale, prior_rng
        )
        logp = calibrate(terms[part[:, None]], full, blind, calibrator)
        labels, confidence = logp.argmax(-1), np.exp(logp.max(-1))
        own = np.broadcast_to(examples.labels[part, None], labels.shape)
        is_flip = (labels != own) & (labels != clean[part, None])
        repeats += int(((labels != own) & ~is_flip).sum())
        np.add.at(table, (own[is_flip], labels[is_flip]), 1)
        histogram += np.histogram(confidence[is_flip], CONFIDENCE_EDGES)[0]
        best = most_confident(is_flip & (confidence >= settings.threshold), labels, confidence)
        pieces.append(
            Virtual(part[best[0]], labels[best], full[best], blind[best], confidence[best]).arrays
        )

    passed = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
    ranked = np.argsort(-passed["confidence"], kind="stable")
    kept = np.sort(ranked[: math.ceil(settings.keep * len(ranked))])
    virtual = Virtual(
        **{name: array[kept] for name, array in passed.items()}, weight=settings.weight
    )
    kept_table = np.zeros_like(table)
    np.add.at(kept_table, (examples.labels[virtual.origins], virtual.labels), 1)
    return virtual, FilterReport(
        generated=len(originals) * settings.count,
        flipped=int(table.sum()),
        repeated_mistakes=repeats,
        kept=len(kept),
        filter_train_accuracy=float((clean == examples.labels)[originals].mean()),
        flipped_table=table.tolist(),
        kept_table=kept_table.tolist(),
        flipped_confidence=histogram.tolist(),
        kept_confidence=np.histogram(virtual.confidence, CONFIDENCE_EDGES)[0].tolist(),
    )
