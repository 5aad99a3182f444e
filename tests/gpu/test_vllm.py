"""vLLM gives the probabilities that transformers does. These tests download models."""

import importlib.util

import numpy as np
import pytest
import torch

import deconfound
from deconfound.data.drawn.clips import write_questions
from tests.jobs import read_lines

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not importlib.util.find_spec("vllm"), reason="needs deconfound[vllm]"),
]
SMOLVLM = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"


@pytest.fixture(autouse=True)
def without_a_compiler_or_the_hub():
    """vLLM compiles its kernels, and tiny models' heads are too narrow for them."""


@pytest.mark.parametrize(
    ("model", "settings", "gpus"),
    [
        (SMOLVLM, {"scorer.frames_as": "images"}, 1),
        ("Qwen/Qwen2.5-VL-3B-Instruct", {}, 1),
        ("Qwen/Qwen2.5-VL-3B-Instruct", {}, 2),
    ],
)
def test_its_scores_equal_those_of_transformers(tmp_path, monkeypatch, model, settings, gpus):
    if torch.cuda.device_count() < gpus:
        pytest.skip(f"needs {gpus} GPU(s)")
    monkeypatch.chdir(tmp_path)
    rows = read_lines(write_questions(tmp_path, 3))
    settings = settings | {"scorer.frames": 4, "scorer.precision": "bfloat16"}
    expected = deconfound.score_questions(rows, model, settings)
    torch.cuda.empty_cache()
    engine = {"scorer.engine": "vllm", "scorer.options": {"gpu_memory_utilization": 0.5}}
    found = deconfound.score_questions(rows, model, settings | engine | {"extract.gpus": gpus})
    for side in ("logp_full", "logp_blind"):
        ours, theirs = (np.exp(getattr(scores, side)) for scores in (expected, found))
        np.testing.assert_allclose(theirs, ours, atol=0.05)
    assert np.abs(np.exp(found.logp_full) - np.exp(found.logp_blind)).max() > 0.2
