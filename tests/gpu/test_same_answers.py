"""Each CUDA path gives the CPU's answer, on tiny models."""

import json

import numpy as np
import pytest
import torch

from deconfound.errors import InputError
from deconfound.settings import flatten
from tests.ddnet.tiny import tiny_job
from tests.jobs import clips_job, outcome_of
from tests.scorers import PICTURE, SOUND, TEXT, VIDEO, scored, scorer_for

pytestmark = pytest.mark.gpu
MATERIALS = dict.fromkeys(
    ("smolvlm", "video_llava", "llava_onevision", "qwen2_5_vl", "llava"), (VIDEO, PICTURE, TEXT)
)
MATERIALS |= {"qwen2_5_omni": (VIDEO, SOUND), "qwen2_audio": (SOUND,)}
MATERIALS |= dict.fromkeys(("llama", "mistral", "gpt2", "t5"), (TEXT,))


@pytest.fixture(autouse=True)
def exact_convolutions(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def assert_same_scores(scorer, reference, materials, tolerance):
    for material in materials:
        for found, expected in zip(
            scored(scorer, material), scored(reference, material), strict=True
        ):
            np.testing.assert_allclose(np.exp(found.logp), np.exp(expected.logp), atol=tolerance)
            assert found.is_plain == expected.is_plain


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.15)])
@pytest.mark.parametrize("family", MATERIALS)
def test_scores(tiny, device, family, precision, tolerance):
    scorer = scorer_for(tiny(family), device, precision=precision)
    assert scorer.model.device.type == device and not scorer.model.use_kernels
    assert_same_scores(scorer, scorer_for(tiny(family)), MATERIALS[family], tolerance)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("family", ["llama", "video_llava", "qwen2_5_vl"])
def test_a_model_spread_over_two_gpus(tiny, device, family):
    scorer = scorer_for(tiny(family), device, gpus=2, precision="float32")
    assert len({parameter.device for parameter in scorer.model.parameters()}) > 1
    assert_same_scores(scorer, scorer_for(tiny(family)), MATERIALS[family], 1e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU's memory")
def test_a_share_of_the_gpu_must_hold_the_weights(tiny, device):
    assert scorer_for(tiny("llama"), device, gpus=0.25).model.device.type == "cuda"
    with pytest.raises(InputError, match="weights alone"):
        scorer_for(tiny("llama"), device, gpus=1e-8)


def on_both(job, device, tmp_path, monkeypatch):
    """A job's outcomes on the CPU and on the device, with nothing shared between them."""
    for name, gpus in (("cpu", 0), ("device", int(device == "cuda"))):
        monkeypatch.setenv("DECONFOUND_WORKSPACE", str(tmp_path / name))
        yield outcome_of(job, {"extract.gpus": gpus, "train.gpus": gpus})


def losses(outcome):
    return flatten(
        {f"{p.phase}/{p.epoch}": p.metrics["holdout_loss"] for p in outcome.record.points}
    )


@pytest.fixture
def without_dropout(monkeypatch):
    """The devices draw different masks."""
    attend = torch.nn.functional.scaled_dot_product_attention
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda values, *_, **__: values)
    monkeypatch.setattr(
        torch.nn.functional,
        "scaled_dot_product_attention",
        lambda *given, **named: attend(*given, **named | {"dropout_p": 0.0}),
    )


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"calibrator": {"freeze_encoder": False}, "evaluate": {"paper_head": True}},
        {"scorer": {"lora": {"rank": 2, "epochs": 1}}},
    ],
    ids=["frozen", "fine-tuned", "lora"],
)
def test_a_dcvc_run(tmp_path, tiny, device, monkeypatch, without_dropout, changes):
    job = clips_job(tmp_path / "clips", tiny("video_llava"), tiny("bert"), clips=16)
    job = job | {section: job.get(section, {}) | keys for section, keys in changes.items()}
    job["scorer"]["precision"] = job["train"]["precision"] = "float32"
    expected, found = on_both(job, device, tmp_path, monkeypatch)
    assert losses(found) == pytest.approx(losses(expected), abs=0.02)
    for row in ("raw", "dc", "prior", "deconfounded"):
        assert found.rows[row]["nll"] == pytest.approx(expected.rows[row]["nll"], abs=0.02)


def test_a_ddnet_run(tmp_path, device, monkeypatch, without_dropout):
    job = tiny_job(tmp_path)
    job["train"] |= {"precision": "float32", "learning_rate": 1e-3}
    expected, found = on_both(job, device, tmp_path, monkeypatch)
    assert losses(found) == pytest.approx(losses(expected), abs=0.02)
    written = (json.loads(own.files["generations.json"]) for own in (expected, found))
    assert (
        np.mean([a["generations"] == b["generations"] for a, b in zip(*written, strict=True)]) > 0.8
    )


@pytest.mark.parametrize("method", ["dcvc", "ddnet"])
def test_training_in_the_default_precision_lowers_the_loss(tmp_path, tiny, device, method):
    job = tiny_job(tmp_path)
    if method == "dcvc":
        job = clips_job(tmp_path / "clips", tiny("video_llava"), tiny("bert"), clips=16)
        job["calibrator"]["freeze_encoder"], job["train"]["epochs"] = False, 4
    outcome = outcome_of(job, {"train.gpus": int(device == "cuda")})
    phase = {"dcvc": "dc", "ddnet": "ddnet"}[method]
    curve = [p.metrics["train_loss"] for p in outcome.record.points if p.phase == phase and p.epoch]
    assert curve[-1] < curve[0]
