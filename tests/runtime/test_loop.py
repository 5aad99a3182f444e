import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.distributed as dist

from deconfound.dcvc.encoder import LiveFeatures
from deconfound.dcvc.examples import Examples, Texts
from deconfound.dcvc.objective import Calibration
from deconfound.dcvc.settings import CalibratorSettings
from deconfound.dcvc.vcda import Virtual
from deconfound.errors import DeconfoundError
from deconfound.runtime import loop
from deconfound.runtime.records import Step
from deconfound.runtime.settings import TrainSettings
from deconfound.runtime.worker import Worker
from deconfound.runtime.workspace import Entry
from deconfound.scoring.arrays import normalised
from deconfound.text_encoder import TextEncoder
from tests.jobs import ROOT
from tests.simulated import two_kinds

CPU = torch.device("cpu")
SETTINGS = TrainSettings(epochs=3, batch_size=8, learning_rate=1e-3, checkpoint_seconds=0)
BATCHES = [np.arange(7), np.array([3])]  # the second leaves one worker with nothing


def calibration(encoder_folder, head="paper"):
    rows = two_kinds(40, 0)
    texts = Texts([row["question"] for row in rows], [row["options"] for row in rows])
    full, blind = (
        normalised(np.array([row[key] for row in rows])) for key in ("logits_full", "logits_blind")
    )
    examples = Examples(texts, full, blind, full.argmax(1), np.arange(40) >= 30)
    virtual = Virtual(
        np.array([1, 1, 4]), np.array([0, 1, 2]), blind[:3], full[:3], np.ones(3), 0.5
    )
    encoder, (pairs, index) = TextEncoder(encoder_folder, 64), texts.pairs(4)
    features = LiveFeatures(encoder, encoder.tokenize(pairs), index)
    return Calibration(features, examples, virtual, CalibratorSettings(head=head), 0, CPU)


def gradients(encoder_folder, worker, settings=SETTINGS):
    task, found = calibration(encoder_folder), []
    for batch in BATCHES:
        loop.compute_gradient(task, batch, settings, worker)
        found.append([parameter.grad for parameter in task.model.parameters()])
    return found, loop.evaluate(task, settings, worker)


SECOND_PROCESS = """
import runpy, sys, torch.distributed as dist
globals().update(runpy.run_path(sys.argv[3]))
dist.init_process_group("gloo", sys.argv[1], rank=1, world_size=2)
gradients(sys.argv[2], Worker(CPU, rank=1, count=2))
dist.destroy_process_group()
"""


def test_two_workers_give_one_workers_gradient(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    meeting, encoder = f"file://{tmp_path}/meeting", tiny("bert")
    with subprocess.Popen(
        [sys.executable, "-c", SECOND_PROCESS, meeting, encoder, __file__], cwd=ROOT
    ):
        dist.init_process_group("gloo", meeting, rank=0, world_size=2)
        try:
            together = gradients(encoder, Worker(CPU, rank=0, count=2))
        finally:
            dist.destroy_process_group()
    alone = gradients(encoder, Worker(CPU))
    assert alone[0][0][0].abs().sum() > 0
    torch.testing.assert_close(together, alone, atol=1e-5, rtol=1e-4)


def test_accumulation_gives_the_same_gradient(tiny):
    in_pieces = gradients(
        tiny("bert"), Worker(CPU), SETTINGS.model_copy(update={"accumulation": 3})
    )
    torch.testing.assert_close(
        in_pieces, gradients(tiny("bert"), Worker(CPU)), atol=1e-5, rtol=1e-4
    )


def test_batches_hold_each_example_once_and_like_lengths():
    lengths = np.random.default_rng(0).integers(5, 60, 2003)
    batches = loop.like_length_batches(lengths, 16, np.random.default_rng(0))
    assert sorted(np.concatenate(batches)) == list(range(2003)) and len(batches) == 126
    assert sum(lengths[batch].max() * len(batch) for batch in batches) < 1.05 * lengths.sum()


def fitted(folder, entry, settings=SETTINGS, stop_at=None):
    steps = []

    def listen(event):
        if isinstance(event, Step):
            steps.append(event.done)
            if event.done == stop_at:
                raise KeyboardInterrupt

    task = calibration(folder, "gated")
    history = loop.fit(task, settings, Worker(CPU, listen), Entry(str(entry)), phase="dc", seed=0)
    return task, history, steps


@pytest.mark.parametrize("is_cut_short", [False, True])
def test_a_resumed_phase_ends_as_an_undisturbed_one(tiny, tmp_path, is_cut_short):
    whole, history, _ = fitted(tiny("bert"), tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        fitted(tiny("bert"), tmp_path / "broken", stop_at=7)
    if is_cut_short:
        checkpoint = tmp_path / "broken/checkpoint.pt"
        checkpoint.write_bytes(checkpoint.read_bytes()[:5000])
    resumed, again, steps = fitted(tiny("bert"), tmp_path / "broken")
    assert steps[0] == (1 if is_cut_short else 7) and again == history and history.best_epoch > 0
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)


def test_the_untrained_model_wins_if_training_hurts(tiny, tmp_path):
    task = calibration(tiny("bert"), "gated")
    task._labels[:30] = (task._labels[:30] + 1) % 4
    history = loop.fit(task, SETTINGS, Worker(CPU), Entry(str(tmp_path)), phase="dc", seed=0)
    assert history.best_epoch == 0 and task.model.head.gate_bias.tolist() == [1, 0]


def test_bfloat16_trains(tiny, tmp_path):
    _, exact, _ = fitted(tiny("bert"), tmp_path / "a")
    _, rough, _ = fitted(
        tiny("bert"), tmp_path / "b", SETTINGS.model_copy(update={"precision": "bfloat16"})
    )
    assert rough.best != exact.best == pytest.approx(rough.best, abs=0.05)


def test_a_batch_is_cut_smaller_after_running_out_of_memory(tiny, tmp_path):
    task, sizes = calibration(tiny("bert"), "gated"), []
    whole_loss = task.loss

    def loss(indices):
        sizes.append(len(indices))
        if len(indices) > 2:
            raise torch.OutOfMemoryError
        return whole_loss(indices)

    task.loss = loss
    loop.fit(task, SETTINGS, Worker(CPU), Entry(str(tmp_path)), phase="dc", seed=0)
    assert min(sizes[:2]) > 2 and sum(sizes[2:]) == 3 * 30


def test_divergence_is_an_error(tiny, tmp_path):
    with pytest.raises(DeconfoundError, match="not finite"):
        fitted(tiny("bert"), tmp_path, SETTINGS.model_copy(update={"learning_rate": 1e30}))
