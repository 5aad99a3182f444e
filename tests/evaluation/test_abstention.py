import numpy as np
import pytest

from deconfound.evaluation.abstention import (
    accuracy_by_share,
    answer_sets,
    conformal_floors,
    floor_for,
)


def test_without_groups_the_floor_is_that_of_split_conformal_prediction():
    right = np.arange(1, 20) / 20
    floors = conformal_floors(right, list(map(str, range(19))))
    # The ⌈(n + 1)·coverage⌉-th most probable, or else every option.
    assert [floor_for(floors, c) for c in (0.5, 0.9, 0.91, 0.96)] == [0.5, 0.1, 0.05, 0.0]


def test_sets_keep_their_coverage_when_a_groups_questions_go_together():
    rng, coverages = np.random.default_rng(0), {"by group": [], "by question": []}
    for _ in range(400):
        right = np.repeat(rng.uniform(size=12), 8)  # so a floor f covers 1 − f of new questions
        for name, groups in zip(coverages, (np.arange(96) // 8, np.arange(96)), strict=True):
            floors = conformal_floors(right, list(map(str, groups)))
            coverages[name].append(1 - floor_for(floors, 0.9))
    assert 0.9 <= np.mean(coverages["by group"]) < 0.94
    assert np.mean(coverages["by question"]) < 0.88


def test_a_set_always_has_the_best_option_and_never_padding():
    with np.errstate(divide="ignore"):
        logp = np.log([[0.5, 0.3, 0.2], [0.6, 0.4, 0.0]])
    assert answer_sets(logp, 0.9).tolist() == [[True, False, False]] * 2
    assert answer_sets(logp, np.array([[0.25], [0.0]])).tolist() == [[True, True, False]] * 2


def test_equally_confident_questions_are_answered_together():
    logp = np.log([[0.6, 0.4], [0.9, 0.1], [0.6, 0.4], [0.5, 0.5]])
    shares, accuracy = accuracy_by_share(logp, np.array([0, 1, 1, 0.5]))
    assert shares.tolist() == [0.25, 0.75, 1] and accuracy == pytest.approx([1, 2 / 3, 2.5 / 4])
