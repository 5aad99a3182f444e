import shutil

import numpy as np
import pytest
import torch
import transformers

import deconfound
from deconfound.errors import InputError
from deconfound.runtime import loop
from deconfound.scoring.backends import pin_scorer
from deconfound.scoring.prompt import passage
from deconfound.scoring.settings import ScorerSettings
from tests import scorers
from tests.jobs import outcome_of, read_lines, run_here
from tests.systems.jobs import sound_job


def crema_job(folder, tiny, asked, shuffled="", clips=60, **more):
    crema = {"pictures": {"depth": str(folder / "depth")}, "audio_encoder": tiny("wav2vec2")}
    crema |= {"fraction": 0.7, "rank": 4, "epochs": 4, "batch_size": 8, "learning_rate": 1e-2}
    scorer = {"model": tiny("blip2"), "inputs": ["video", "audio"], "frames": 2}
    return sound_job(folder, tiny, asked, shuffled, clips) | {
        "scorer": scorer | {"crema": crema | more}
    }


@pytest.mark.parametrize("modality", ["audio", "depth"])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_crema_learns_what_only_a_modality_tells(tmp_path, tiny, modality, is_shuffled):
    row = outcome_of(crema_job(tmp_path, tiny, [modality], modality * is_shuffled)).rows["raw"]
    assert row["accuracy"] < 0.75 if is_shuffled else row["accuracy"] > 0.9


@torch.inference_mode()
def test_zero_shot_crema_is_blip2_on_each_frame(tiny):
    engine = pin_scorer(ScorerSettings(model=tiny("blip2")), None).load("cpu", 0)
    blip = transformers.Blip2ForConditionalGeneration.from_pretrained(tiny("blip2"))
    processor = transformers.AutoProcessor.from_pretrained(tiny("blip2"))
    pixels = processor.image_processor(list(scorers.PIXELS), return_tensors="pt").pixel_values

    def embedded(text):
        return blip.get_input_embeddings()(torch.tensor(processor.tokenizer(text).input_ids))

    frames = enumerate(blip.get_image_features(pixels).pooler_output, 1)
    media = [part for i, tokens in frames for part in (embedded(f"Frame {i}: "), tokens)]
    asks = scorers.ASKS[:2]
    for score, ask in zip(scorers.scored(engine, scorers.VIDEO, asks), asks, strict=True):
        text = embedded(engine.chat.render(scorers.TEXT, passage(scorers.VIDEO), ask))
        inputs = {"inputs_embeds": torch.cat([*media, text])[None]}
        logits = blip.language_model(**inputs, decoder_input_ids=torch.tensor([[0]])).logits[0, 0]
        expected = engine.letter_logp(logits, len(ask.options)).softmax(0)
        np.testing.assert_allclose(np.exp(score.logp), expected, atol=1e-3)
    blind = scorers.scored(engine, scorers.TEXT, asks)[-1]
    assert np.abs(blind.logp - score.logp).max() > 0.01


def test_each_batch_gives_each_modality_a_step_with_the_fusion_layer(tmp_path, tiny, monkeypatch):
    steps, compute = [], loop.compute_gradient

    def recording(objective, batch, *rest):
        total = compute(objective, batch, *rest)
        named = objective.model.named_parameters()
        moved = {
            name.split(".")[name.startswith("branches")] for name, p in named if p.grad is not None
        }
        steps.append((batch.tolist(), moved))
        return total

    monkeypatch.setattr(loop, "compute_gradient", recording)
    outcome_of(crema_job(tmp_path, tiny, ["video"], clips=24, epochs=1))
    assert [moved for _, moved in steps[:3]] == [{branch, "fusion"} for branch in "012"]
    assert steps[0][0] == steps[2][0] != steps[3][0]


@pytest.mark.usefixtures("store", "without_ray")
def test_a_trained_crema_is_calibrated_audited_and_applied_on_other_questions(tmp_path, tiny):
    job = crema_job(tmp_path, tiny, ["audio"], clips=30, epochs=2)
    with pytest.raises(InputError, match="audit that run's folder"):
        deconfound.audit(job)
    result = run_here(job, tmp_path / "out")
    assert any("14 training questions tuned the scorer" in note for note in result.notes)
    elsewhere = {"workspace": tmp_path / "other", "quiet": True}
    audit = deconfound.audit(result.out, {"audit.conditions": ["reversed"]}, **elsewhere)
    assert audit.examples == result.examples == 10
    assert audit.rows["raw"]["nll"] == pytest.approx(result.rows["raw"]["nll"])
    made = deconfound.predict(
        result.out, job["data"]["train"], out=tmp_path / "a.jsonl", **elsewhere
    )
    assert made.count == len(read_lines(tmp_path / "a.jsonl")) == 30


def test_a_missing_folder_of_depth_is_named(tmp_path, tiny):
    job = crema_job(tmp_path, tiny, ["video"], clips=12)
    shutil.rmtree(tmp_path / "depth/3")
    with pytest.raises(InputError, match="depth/3: no such folder of frames"):
        outcome_of(job)
