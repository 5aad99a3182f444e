"""On Social-IQ's real text with simulated scores, what holds once the labels are drawn again."""

import numpy as np
import pytest
from scipy import sparse

from deconfound.data.question_sets import read_splits
from deconfound.data.question_settings import QuestionData
from deconfound.evaluation.audit.cues import cue_features
from deconfound.evaluation.audit.text_model import Labelled, as_logp, fitted_scores
from deconfound.evaluation.balance import balancing_weights
from deconfound.scoring.arrays import normalised
from tests.jobs import MINILM, outcome_of, table_of
from tests.simulated import scored_questions, write_rows

TRAIN, DRAWS = 1500, 4


@pytest.fixture(scope="module")
def socialiq(real_data):
    read = read_splits(QuestionData(format="socialiq", root=real_data / "socialiq2")).questions
    return read["train"][:TRAIN], read["val"]


@pytest.fixture(scope="module")
def simulate(socialiq, tmp_path_factory):
    """Gives a run with the usual labels, and its rows where they are redrawn."""
    folder, (train, val) = tmp_path_factory.mktemp("simulated"), socialiq

    def run(strength):
        usual = scored_questions(val, strength, 1, DRAWS)
        redrawn = scored_questions(val, strength, 2, DRAWS, redraw=True)
        job = {
            "method": "dcvc",
            "data": {
                "train": write_rows(folder / "train.jsonl", scored_questions(train, strength, 0)),
                "val": write_rows(folder / "val.jsonl", usual),
            },
            "transfer": {"redrawn": {"val": write_rows(folder / "redrawn.jsonl", redrawn)}},
            "calibrator": {"encoder": MINILM, "freeze_encoder": True},
            "evaluate": {"shortcuts": False},
        }
        with pytest.MonkeyPatch.context() as patch:  # all strengths share the features
            patch.setenv("DECONFOUND_WORKSPACE", str(folder / "workspace"))
            return outcome_of(job), usual, redrawn

    return run


@pytest.mark.parametrize("strength", [0.4, 1, 1.5])
def test_the_evidence_alone_comes_within_two_points_of_the_ideal_rule(simulate, strength):
    outcome, _, redrawn = simulate(strength)
    rows, ideal = outcome.transfer["redrawn"].rows, np.mean([row["ideal"] for row in redrawn])
    assert outcome.transfer["redrawn"].examples == len(redrawn)
    assert rows["deconfounded"]["accuracy"] > ideal - 0.02
    assert rows["dc"]["accuracy"] < ideal - 0.04
    assert outcome.rows["dcvc"]["accuracy"] > outcome.rows["dc"]["accuracy"]


def test_balanced_accuracy_tracks_accuracy_on_redrawn_labels(simulate, socialiq):
    outcome, usual, _ = simulate(1)
    truth = {name: row["accuracy"] for name, row in outcome.transfer["redrawn"].rows.items()}
    for name, row in outcome.rows.items():
        assert row["balanced_accuracy"] == pytest.approx(truth[name], abs=0.04), name
    assert outcome.rows["prior"]["accuracy"] > truth["prior"] + 0.3

    # Weights from word counts and blind scores alone miss what the encoder of text_only knows.
    train, val = socialiq
    data, cues = Labelled.of(train + val), cue_features(train + val)
    trains = np.arange(TRAIN + len(val))[:, None] < TRAIN
    words = as_logp(fitted_scores(sparse.csr_array(cues["words"]), data, trains)[:, 0], data)
    blind = normalised(np.array([row["logits_blind"] for row in usual]))
    labels = np.tile(data.labels[TRAIN:], DRAWS)
    weights = balancing_weights([np.tile(words[TRAIN:], (DRAWS, 1)), blind], labels)
    credit = table_of(outcome)["text_only/accuracy"].to_numpy()
    ours = outcome.rows["text_only"]["balanced_accuracy"]
    assert np.average(credit, weights=weights) > max(ours + 0.03, truth["text_only"] + 0.06)
