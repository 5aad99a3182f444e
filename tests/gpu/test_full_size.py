"""The papers' models at full size, with random weights: they fit the cards that the docs name."""

import time
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers as hf

from deconfound.data.media.video import Clip
from deconfound.scoring import lora
from deconfound.scoring.model_scorer import ModelScorer
from deconfound.scoring.prompt import Material
from deconfound.scoring.recompute import recompute_layers
from deconfound.scoring.settings import LoraSettings, ScorerSettings
from testbed import tiny_models
from testbed.drawn_models import drawn_tokenizer
from tests.ddnet.tiny import tiny_job
from tests.jobs import logits_job, outcome_of
from tests.scorers import ASKS, scored

pytestmark = pytest.mark.gpu
FRAMES = np.random.default_rng(0).integers(0, 255, (8, 360, 640, 3), np.uint8)
VIDEO = Material(
    Clip(FRAMES, np.arange(8) * 7.0, 60.0, 30.0), subtitles="the sun is in the sky " * 40
)


@contextmanager
def within(gigabytes, title, device):
    """Prints the block's time and peak memory, and holds the memory to a card's."""
    is_gpu, started = device == "cuda", time.monotonic()
    if is_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    yield
    if is_gpu:
        torch.cuda.synchronize()
    peak = torch.cuda.max_memory_reserved() / 1e9 if is_gpu else 0
    print(f"\n{title}: {time.monotonic() - started:.1f} s, {peak:.1f} GB")
    assert peak < gigabytes


def video_llava(device):
    sizes = (tiny_models.LLAMA_7B, tiny_models.CLIP_LARGE) if device == "cuda" else ()
    torch.set_default_dtype(torch.bfloat16)
    try:
        with torch.device(device):
            model, processor = tiny_models.video_llava(*sizes)
    finally:
        torch.set_default_dtype(torch.float32)
    return ModelScorer(model.eval(), processor, ScorerSettings(model="random", max_tokens=5000))


def test_video_llava_7b_scores_on_24_gb(device):
    scorer = video_llava(device)
    scored(scorer, VIDEO)
    with within(22, "10 videos of 8 frames and 12 questions", device):
        scores = [score for _ in range(10) for score in scored(scorer, VIDEO)]
    assert all(np.isfinite(score.logp).all() and not score.is_plain for score in scores)


def test_lora_on_a_video_of_4500_tokens_fits_48_gb(device):
    scorer = video_llava(device)
    lora.add_adapter(scorer.model, LoraSettings())
    recompute_layers(scorer.model.train())
    (group, *_) = scorer.encode(replace(VIDEO, subtitles=VIDEO.subtitles * 30), ASKS).groups
    assert group.shared["input_ids"].shape[1] > 4500
    with within(44, "One LoRA step", device), torch.autocast(device, torch.bfloat16):
        scorer.logits(group).log_softmax(1)[:, 5].sum().backward()
    gradients = [p.grad for name, p in scorer.model.named_parameters() if "lora_B" in name]
    assert all(gradient.isfinite().all() and gradient.any() for gradient in gradients)


def saved(model, tokenizer, folder):
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    return str(folder)


def test_a_calibrator_on_roberta_base_trains_on_24_gb(tmp_path, tiny, device):
    encoder = tiny("bert")
    if device == "cuda":
        encoder = saved(
            hf.RobertaModel(hf.RobertaConfig()), tiny_models.tokenizer(), tmp_path / "m"
        )
    job = logits_job(tmp_path, encoder, *((2000, 500) if device == "cuda" else (60, 20)))
    with within(22, "A DCVC run, fine-tuned for one epoch", device):
        outcome = outcome_of(job, ["calibrator.freeze_encoder=false", "train.epochs=1"])
    assert outcome.rows["dcvc"]["nll"] < outcome.rows["raw"]["nll"]


def test_ddnet_on_gpt2_and_resnet_50_trains_and_writes_on_24_gb(tmp_path, device):
    job = tiny_job(tmp_path, *((400, 40) if device == "cuda" else ()))
    if device == "cuda":
        seeing = hf.ResNetModel(hf.ResNetConfig()), hf.ConvNextImageProcessor()
        job["regions"] = {"model": saved(*seeing, tmp_path / "resnet-50")}
        writing = hf.GPT2LMHeadModel(hf.GPT2Config()), drawn_tokenizer()
        job["ddnet"]["backbone"] = saved(*writing, tmp_path / "gpt2")
        job["train"] = {"epochs": 1}
    with within(22, "A DDNet run of one epoch", device):
        outcome = outcome_of(job)
    curve = [p.metrics["holdout_loss"] for p in outcome.record.points if p.phase == "ddnet"]
    assert curve[-1] < curve[0]
