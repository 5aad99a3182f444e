import math

import pytest
import torch

from deconfound.systems.models import contrasted_options, info_nce
from tests.jobs import outcome_of
from tests.systems.jobs import sound_job, system


def mmtc(tiny, **more):
    return {"mmtc": system(tiny, "roberta", "videomae", emotion_model=tiny("bert"), **more)}


@pytest.mark.parametrize("medium", ["video", "audio"])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_mmtc_learns_what_only_a_medium_tells(tmp_path, tiny, medium, is_shuffled):
    job = sound_job(tmp_path, tiny, [medium], medium * is_shuffled)
    row = outcome_of(job | mmtc(tiny)).rows["mmtc"]
    if is_shuffled:
        assert row["accuracy"] < 0.75 and row["context_gain/low"] <= 0
    else:
        assert row["accuracy"] > 0.9 and row["context_gain/low"] > 0


def test_mmtc_adds_its_contrastive_terms_by_their_weight(tmp_path, tiny):
    job, losses = sound_job(tmp_path, tiny, ["video"], clips=18), []
    for weight in (0, 0.1, 0.2):
        still = mmtc(tiny, contrastive_weight=weight, epochs=1, learning_rate=1e-12)
        points = outcome_of(job | still).record.points
        losses += [p.metrics["train_loss"] for p in points if (p.phase, p.epoch) == ("mmtc", 1)]
    assert losses[2] - losses[1] == pytest.approx(losses[1] - losses[0], 1e-3)
    assert losses[1] - losses[0] > 0.01


def test_the_negatives_are_the_two_options_least_like_the_right_one():
    emotions = torch.tensor([[1.0, 0.1], [-1.0, 0.0], [1.0, 0.0], [0.0, 1.0]])
    assert contrasted_options(emotions, 2) == [2, 1, 3]
    loss = info_nce(torch.tensor([[3.0, 0.0]]), emotions[None, [3, 1, 2]])
    assert loss.item() == pytest.approx(math.log(1 + math.exp(-10) + math.exp(10)))
