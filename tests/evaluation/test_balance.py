import numpy as np
import pytest

from deconfound.evaluation.balance import balancing_weights, effective_size
from deconfound.evaluation.softmax import fit_mixture
from deconfound.scoring.arrays import normalised, uniform_like


def drawn(count, rng):
    """Two views of questions with 2 to 5 options, and labels from 1.0 and 0.5 times them."""
    views = rng.normal(size=(2, count, 5))
    views[:, np.arange(5) >= rng.integers(2, 6, (count, 1))] = -np.inf
    return views, (views[0] + 0.5 * views[1] + rng.gumbel(size=(count, 5))).argmax(1)


def test_a_mixture_recovers_its_weights_beside_an_offset():
    (first, second), labels = drawn(20_000, np.random.default_rng(0))
    assert fit_mixture([first, second], 0.25 * first, labels) == pytest.approx(
        [0.75, 0.5], abs=0.03
    )
    against = fit_mixture([-first, second], uniform_like(first), labels, nonnegative=1)
    assert against[0] == 0 and against[1] > 0.3


def test_a_question_of_weight_two_counts_as_two():
    views, labels = drawn(100, np.random.default_rng(0))
    twice, nothing = np.r_[0:100, 0:30], uniform_like(views[0])
    weighted = fit_mixture(views, nothing, labels, np.bincount(twice))
    assert weighted == pytest.approx(
        fit_mixture(views[:, twice], nothing[twice], labels[twice]), abs=0.01
    )
    assert weighted != pytest.approx(fit_mixture(views, nothing, labels), abs=0.01)


def test_under_the_weights_each_shortcut_scores_chance_however_miscalibrated():
    views, labels = drawn(20_000, np.random.default_rng(0))
    reversed_ = normalised(np.where(np.isfinite(views[1]), -views[1] / 3, -np.inf))
    weights = balancing_weights([normalised(5 * views[0]), reversed_], labels)
    assert (balancing_weights([], labels, cross_fitted=[reversed_]) == 1).all()
    chance = (1 / np.isfinite(views[0]).sum(1)).mean()
    for right in views.argmax(-1) == labels:
        assert right.mean() > chance + 0.08
        assert np.average(right, weights=weights) == pytest.approx(chance, abs=0.015)


def test_where_the_text_tells_nothing_every_question_counts():
    assert effective_size(balancing_weights([np.zeros((9, 3))], np.arange(9) % 3)) == pytest.approx(
        9
    )
    assert effective_size(np.array([1.0, 1, 4])) == 2
