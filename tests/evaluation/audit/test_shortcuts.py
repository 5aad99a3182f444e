from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax

from deconfound.data.questions import Question
from deconfound.evaluation.audit import pruning
from deconfound.evaluation.audit.cues import CUES
from deconfound.evaluation.audit.measures import Evidence, measure
from deconfound.evaluation.audit.shortcuts import find_shortcuts
from deconfound.evaluation.audit.text_model import Labelled, fitted_scores
from deconfound.evaluation.picks import Picks
from testbed.result_files import GIVEAWAY, simulated


def questions_of(rows):
    return [
        Question(str(r["id"]), "val", r["video"], r["question"], tuple(r["options"]), r["answer"])
        for r in rows
    ]


def shortcuts_of(questions):
    return find_shortcuts(questions, Labelled.of(questions), 0)


def picks_of(rows, side):
    return Picks(np.eye(4)[[row[side] for row in rows]][None])


def test_models_solved_together_equal_each_solved_alone():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(200, 3, 4))
    labels = (features @ [1, -1, 0, 0.5] + rng.gumbel(size=(200, 3))).argmax(1)
    trains = rng.random((200, 2)) < 0.7
    data = Labelled(np.full(200, 3), labels, np.arange(200))
    found = fitted_scores(sparse.csr_array(features.reshape(-1, 4)), data, trains)
    for scores, own in zip(found.T, trains.T, strict=True):

        def loss(w, own=own):
            return w @ w / 2 - log_softmax(features @ w, 1)[np.arange(200), labels][own].sum()

        np.testing.assert_allclose(
            scores, (features @ minimize(loss, np.zeros(4)).x).ravel(), atol=0.01
        )


def test_a_planted_word_is_found_named_and_scored():
    questions = questions_of(simulated(1500, planted=0.3))
    found = shortcuts_of(questions)
    is_planted = np.array([GIVEAWAY in q.options[q.answer] for q in questions])
    assert found.scores[is_planted].mean() > 0.75 and found.scores[~is_planted].mean() < 0.3
    assert max(CUES, key=lambda cue: found.by_cue[cue].mean()) in ("words", "length")
    assert (found.words[0].word, found.words[0].right) == (GIVEAWAY, 1)


def _with_right(question, text):
    options = list(question.options)
    options[question.answer] = text
    return replace(question, options=tuple(options))


@pytest.mark.parametrize(
    ("cue", "plant"),
    [
        ("position", lambda q: replace(q, answer=2)),
        ("length", lambda q: _with_right(q, q.options[q.answer] + "x" * (5 + int(q.id) % 300))),
        (
            "question",
            lambda q: replace(
                _with_right(q, f"w{q.id} {q.options[q.answer][5:]}"), text=f"w{q.id}?"
            ),
        ),
    ],
)
def test_each_cue_finds_its_own_shortcut(cue, plant):
    found = shortcuts_of([plant(question) for question in questions_of(simulated(400))])
    assert found.by_cue[cue].mean() > 0.95 and found.by_cue["others"].mean() < 0.6


def test_what_repeats_only_within_a_group_is_no_shortcut():
    rows = [row | {"video": str(row["id"])} for row in simulated(500) for _ in range(4)]
    found = shortcuts_of(questions_of(rows))
    assert abs(found.scores.mean() - 0.25) < 0.03 and not found.words


@pytest.mark.parametrize("seed", range(4))
def test_pruning_brings_the_priors_to_chance_and_not_below(seed):
    rows = simulated(2400, seed, known=0.3, planted=0.2)
    model = {"raw": picks_of(rows, "full"), "blind": picks_of(rows, "blind")}
    choice, effects = pruning.prune(questions_of(rows), {"m": model}, 0.75, 0)
    kept = [row for row, keep in zip(rows, choice.kept, strict=True) if keep]
    assert 0.4 < len(kept) / len(rows) < 0.7 and choice.rounds > 2
    assert 0.235 < np.mean([row["blind"] == row["answer"] for row in kept]) < 0.29
    again = shortcuts_of(questions_of(kept)).together.logp
    labels = np.array([row["answer"] for row in kept])
    assert (
        0.21 < (again.argmax(1) == labels).mean() < 0.31
        and (again.argmin(1) == labels).mean() < 0.29
    )
    text, left_out, _, chooser, gain = effects
    assert text.is_independent and text.after < text.random[1] - 0.05
    # What this model knows is in no text, so only its own blind run can remove it.
    assert left_out.is_independent and left_out.after > 0.15
    assert not chooser.is_independent and gain.after > gain.random[2]


def test_pruning_leaves_a_sound_benchmark_alone_and_keeps_to_its_budget():
    kept = [
        pruning.prune(questions_of(simulated(1200, s)), {}, 0.75, 0)[0].kept.mean()
        for s in range(4)
    ]
    assert min(kept) > 0.9
    choice, _ = pruning.prune(questions_of(simulated(1200, planted=0.6)), {}, 0.15, 0)
    assert 1020 <= choice.kept.sum() <= 1022 and "budget" in choice.reason


def test_a_model_s_blind_run_is_judged_on_what_another_s_chose():
    rows = simulated(2400, known=0.4)
    rng = np.random.default_rng(1)
    other = [
        row | {"blind": row["blind"] if rng.random() < 0.8 else rng.integers(4)} for row in rows
    ]
    models = {name: {"blind": picks_of(own, "blind")} for name, own in (("a", rows), ("b", other))}
    effects = pruning.prune(questions_of(rows), models, 0.75, 0)[1]
    for effect in (own for own in effects if own.judge in models and own.is_independent):
        assert effect.after < effect.random[1] - 0.1


def test_a_sound_benchmark_is_seldom_said_to_have_shortcuts():
    questions, rng, found = questions_of(simulated(150)), np.random.default_rng(0), []
    for _ in range(60):
        drawn = [replace(question, answer=int(rng.integers(4))) for question in questions]
        row = measure(Evidence(drawn, Labelled.of(drawn), {}, shortcuts_of(drawn)))["shortcuts"]
        found.append([row["vs_chance/low"] > 0, row["vs_chance_by/position/low"] > 0])
    assert np.mean(found, 0).max() <= 0.05
