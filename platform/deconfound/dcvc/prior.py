"""The prior: what a question and its options give away with no context.

It mixes a linear model of word cues, a network on the calibrator's own encoder, and the blind
scores. On training questions each part answers from a fold that never saw their group. A prior
that had memorised their labels would leave the evidence head nothing to explain.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from deconfound.dcvc.examples import Examples, Texts
from deconfound.dcvc.terms import Terms
from deconfound.evaluation.audit.cues import QUESTIONS_AT_ONCE, all_cues, repeated_columns
from deconfound.evaluation.audit.text_model import training_sample
from deconfound.evaluation.softmax import fit_mixture, fit_softmax
from deconfound.scoring.arrays import uniform_like, zero_padded

_COMMON = 0.05
"""A cue that this share of the options has, such as a length, cannot stand for one option."""


@dataclass(frozen=True)
class Prior:
    """The prior's weights, apart from its network's."""

    columns: np.ndarray
    """The cues that it reads, among the columns of `all_cues`."""
    cue_weights: np.ndarray
    shares: np.ndarray
    """The weights of the network's scores and of the blind scores."""

    def terms(self, texts: Texts, network: Terms) -> Terms:
        """Returns the prior's terms for new questions, given its network's."""
        width = network.offset.shape[1]
        cues = _cue_scores(texts, self.columns, self.cue_weights[:, None], width)
        return _mixed(cues[..., 0], network, self.shares)


def fit_prior(examples: Examples, folds: np.ndarray, network: Terms) -> tuple[Prior, Terms]:
    """Returns the prior for new questions, and its cross-fitted terms for the examples.

    `folds` numbers the fitted questions from 0. The others are -1, and are answered by a model of
    all folds. `network` has each question's terms from a network that was trained in the same way.
    """
    fit, count = examples.is_fit, folds.max() + 1
    sample = np.flatnonzero(training_sample(fit))
    texts = examples.texts.take(sample)
    features = all_cues(texts.questions, texts.options)
    features = features[:, columns := repeated_columns(features)]
    trains = folds[sample, None] != np.append(np.arange(count), -1)
    counts = np.array(list(map(len, texts.options)))
    weights = fit_softmax(features, counts, examples.labels[sample], trains)

    # Where one question's answer is another's distractor, memorised words point the wrong way in
    # other folds. So rare cues get a share of their own, and no share may be negative.
    is_common = _uses(features) >= _COMMON * features.shape[0]
    kinds = np.hstack([weights * is_common[:, None], weights * ~is_common[:, None]])
    scores = _cue_scores(examples.texts, columns, kinds, examples.full.shape[1])
    rows = np.arange(len(folds))
    common, rare = (part[rows, :, folds] for part in np.split(scores, 2, -1))
    encoded = network.scores(0.0, blind := zero_padded(examples.blind))
    views = [view[fit] for view in (common, rare, encoded, blind)]
    of_common, of_rare, *others = fit_mixture(
        views, uniform_like(examples.full[fit]), examples.labels[fit], nonnegative=3
    )
    shares = np.array(others)
    prior = Prior(columns, weights[:, -1] * np.where(is_common, of_common, of_rare), shares)
    return prior, _mixed(of_common * common + of_rare * rare, network, shares)


def _uses(features: sparse.csr_array) -> np.ndarray:
    """Counts the options that have each cue."""
    return np.bincount(features.indices, minlength=features.shape[1])


def _cue_scores(texts: Texts, columns: np.ndarray, weights: np.ndarray, width: int) -> np.ndarray:
    """Returns [questions, width, models], from weights [columns, models]."""
    parts = (slice(i, i + QUESTIONS_AT_ONCE) for i in range(0, len(texts), QUESTIONS_AT_ONCE))
    scores = np.zeros((len(texts), width, weights.shape[1]))
    exists = np.arange(width) < np.array(list(map(len, texts.options)))[:, None]
    scores[exists] = np.concatenate(
        [all_cues(texts.questions[p], texts.options[p])[:, columns] @ weights for p in parts]
    )
    return scores


def _mixed(cues: np.ndarray, network: Terms, shares: np.ndarray) -> Terms:
    of_network, of_blind = shares
    blind_weight = of_network * network.blind_weight + of_blind
    return Terms(np.zeros_like(cues), blind_weight, cues + of_network * network.offset)
