from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from deconfound import hub
from deconfound.scoring.loading import load_model
from deconfound.scoring.model_scorer import TESTED_FAMILIES, ModelScorer
from deconfound.scoring.prompt import Ask, Material
from deconfound.scoring.scorer import Failure
from deconfound.scoring.settings import ScorerSettings
from testbed.plain_scoring import plain_scores
from tests.scorers import ASKS, PICTURE, PIXELS, SOUND, TEXT, VIDEO, scored, scorer_for

SEEING = ["smolvlm", "video_llava", "llava_onevision", "qwen2_5_vl", "qwen2_5_omni", "llava"]
READING = ["llama", "qwen2", "qwen3", "gpt2", "t5", "mistral"]


def assert_equal_to_plain(scorer, material, is_plain=False):
    scores = scored(scorer, material)
    for score, expected in zip(scores, plain_scores(scorer, material, ASKS), strict=True):
        np.testing.assert_allclose(np.exp(score.logp), expected, atol=1e-5)
        assert score.is_plain == is_plain
    return scores[0].logp


def test_every_family_that_skips_the_check_is_tested_here():
    assert TESTED_FAMILIES.issubset(SEEING + READING)


@pytest.mark.parametrize("family", SEEING + READING)
def test_shared_context_equals_the_plain_loop(tiny, family):
    scorer = scorer_for(tiny(family))
    materials = [VIDEO, TEXT, PICTURE, Material()] if family in SEEING else [TEXT, Material()]
    firsts = [assert_equal_to_plain(scorer, material) for material in materials]
    assert all(np.abs(first - firsts[-1]).max() > 1e-4 for first in firsts[:-1])


@pytest.mark.parametrize("family", ["qwen2_audio", "qwen2_5_omni"])
def test_sound_reaches_a_model_that_takes_it(tiny, family):
    scorer = scorer_for(tiny(family))
    heard = assert_equal_to_plain(scorer, SOUND)
    other = scored(scorer, Material(audio=SOUND.audio[::3].copy()))[0].logp
    assert np.abs(heard - other).max() > 1e-4


def test_a_model_that_sharing_would_get_wrong_is_run_plainly(tiny):
    """MPT's position biases come from the place in the sequence, which packing moves."""
    assert_equal_to_plain(scorer_for(tiny("mpt")), TEXT, is_plain=True)


def with_frames(order):
    return replace(VIDEO, clip=replace(VIDEO.clip, frames=PIXELS[order]))


VIEWS = [VIDEO, replace(VIDEO, subtitles=""), with_frames([3, 2, 1, 0]), with_frames([1, 3, 0, 2])]


def streamed(scorer, contexts):
    found = sorted(scorer.stream(scorer.encode(*own) for own in contexts), key=lambda p: p[:2])
    return [answer for *_, answer in found]


@pytest.mark.parametrize("budget", [50, 4096])
@pytest.mark.parametrize("family", SEEING + READING)
def test_contexts_that_run_together_equal_the_plain_loop(tiny, family, budget):
    scorer = scorer_for(tiny(family))
    scorer._budget = budget
    slower = replace(VIDEO, clip=replace(VIDEO.clip, seconds=np.arange(4.0) * 9, duration=36.0))
    pictures = [replace(PICTURE, image=Image.fromarray(pixels)) for pixels in PIXELS[:2]]
    materials = [TEXT, *[*VIEWS, slower, *pictures] * (family in SEEING), Material(), TEXT]
    contexts = [(m, ASKS[i % 3 : i % 3 + 1 + i % 2]) for i, m in enumerate(materials)]
    expected = [own for context in contexts for own in plain_scores(scorer, *context)]
    for score, plain in zip(streamed(scorer, contexts), expected, strict=True):
        np.testing.assert_allclose(np.exp(score.logp), plain, atol=1e-5)
        assert not score.is_plain


@pytest.mark.parametrize("family", ["smolvlm", "video_llava", "llava", "llava_onevision"])
def test_a_frame_is_encoded_once_in_whatever_order_it_is_shown(tiny, family):
    scorer, frames = scorer_for(tiny(family)), []
    for name, module in scorer.model.named_modules():
        if name.endswith("patch_embedding"):
            module.register_forward_hook(lambda _, inputs, __: frames.append(len(inputs[0])))
    streamed(scorer, [(view, ASKS) for view in VIEWS[:2]])
    streamed(scorer, [(view, ASKS) for view in VIEWS[2:]])
    assert sum(frames) == len(PIXELS)


def test_a_tower_that_reads_frames_in_pairs_encodes_each_order_once(tiny):
    scorer, calls = scorer_for(tiny("qwen2_5_vl")), []
    scorer.model.model.visual.patch_embed.register_forward_hook(lambda *_: calls.append(1))
    streamed(scorer, [(view, ASKS) for view in VIEWS])
    assert len(calls) == 3


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_each_distinct_token_runs_once_and_the_last_layer_only_where_it_is_read(tiny, family):
    scorer, contexts = scorer_for(tiny(family)), [(TEXT, ASKS), (Material(), ASKS)]
    first, last = (m for name, m in scorer.model.named_modules() if name.endswith("mlp"))
    tokens = {first: 0, last: 0}
    for mlp in tokens:
        next(mlp.children()).register_forward_hook(
            lambda _, inputs, __, mlp=mlp: tokens.update({mlp: tokens[mlp] + inputs[0].shape[1]})
        )
    streamed(scorer, contexts)
    prompts = [tuple(p) for own in contexts for g in scorer.encode(*own).groups for p in g.ids]
    assert tokens[first] == len({p[: i + 1] for p in prompts for i in range(len(p))})
    assert tokens[last] == len(set(prompts))


def test_both_spellings_of_a_letter_count_towards_its_mass(tiny):
    scorer = scorer_for(tiny("llama"))
    vocabulary = scorer.chat.tokenizer.get_vocab()
    logits = torch.full((len(vocabulary),), -torch.inf)
    logits[[vocabulary[token] for token in ("A", "ĠA", "B", "x")]] = 0.0
    np.testing.assert_allclose(scorer.letter_logp(logits, 2).exp(), [0.5, 0.25])


def test_subtitles_are_cut_to_fit_but_the_question_is_not(tiny):
    scorer = scorer_for(tiny("video_llava"), max_tokens=400)
    material = replace(VIDEO, subtitles="the sun is in the sky " * 200)
    groups = scorer.encode(material, ASKS).groups
    assert sorted(i for group in groups for i in group.positions) == list(range(len(ASKS)))
    for group in groups:
        for i, text in zip(group.positions, group.texts, strict=True):
            assert (
                ASKS[i].question in text and ASKS[i].options[-1] in text and "the sun is in" in text
            )
            assert scorer.chat.inputs(material, text)["input_ids"].shape[1] <= 400
    together, alone = scored(scorer, material)[0], scored(scorer, material, ASKS[:1])[0]
    assert together.is_cut
    np.testing.assert_allclose(together.logp, alone.logp, atol=1e-5)


def test_a_question_too_long_for_the_model_gets_no_score(tiny):
    scores = scored(scorer_for(tiny("llama"), max_tokens=80), TEXT, ASKS[:4])
    assert [isinstance(score, Failure) for score in scores] == [False, False, True, False]


def test_control_tokens_in_a_question_stay_text(tiny):
    scorer = scorer_for(tiny("video_llava"))
    material = replace(VIDEO, subtitles="<video> </s>")
    (group,) = scorer.encode(material, [Ask("What is <image>?", ("<video>", "<|end|>"))]).groups
    ids = group.shared["input_ids"][0].tolist() + group.tails[0]
    special = {"<image>", "</s>", "<|end|>"}
    assert not special & set(scorer.chat.tokenizer.convert_ids_to_tokens(ids))
    assert np.isfinite(scored(scorer, material, [Ask("<image>", ("<video>", "b"))])[0].logp).all()


@pytest.mark.parametrize("family", ["llama", "t5"])
@pytest.mark.parametrize("words", ["the sun is in the sky ", "太阳在天上"])
def test_a_cut_passage_uses_the_room_and_says_how_much_of_it_is_left(tiny, family, words):
    material, asks = Material(text=words * 200), ASKS[:2]
    scorer = scorer_for(tiny(family), max_tokens=128)
    for group in scorer.encode(material, asks).groups:
        length = scorer.chat.inputs(material, group.texts[0])["input_ids"].shape[1]
        kept = material.text[: round(group.shown * len(material.text))]
        assert 118 <= length <= 128 and f"{kept}\nQuestion" in group.texts[0]
    for together, ask in zip(scored(scorer, material, asks), asks, strict=True):
        (alone,) = scored(scorer, material, [ask])
        np.testing.assert_allclose(together.logp, alone.logp, atol=1e-5)
        assert 0 < together.shown == alone.shown < 0.2


def test_a_question_with_no_room_for_any_context_is_not_scored_as_if_blind(tiny):
    chat = scorer_for(tiny("llama")).chat
    bare = chat.inputs(Material(), chat.render(Material(), "", ASKS[0]))["input_ids"].shape[1]
    scorer = scorer_for(tiny("llama"), max_tokens=bare + 1)
    assert scored(scorer, TEXT, ASKS[:1])[0].is_final
    assert not isinstance(scored(scorer, Material(), ASKS[:1])[0], Failure)


@pytest.mark.parametrize("family", ["llama", "t5"])
def test_half_precision_does_not_round_letters_into_a_tie(tiny, family):
    settings = ScorerSettings(model=tiny(family), precision="bfloat16")
    model, processor = load_model(hub.pin(tiny(family), "scorer.model"), settings, "cpu")
    scorer, head = ModelScorer(model, processor, settings), model.get_output_embeddings()
    a, b = (scorer.chat.letter_tokens()[i] for i in (0, 1))
    with torch.no_grad():  # B differs from A in the last bit of one weight
        head.weight[a + b] = head.weight[a[0]].clone()
        head.weight[b, 0] = head.weight[b, 0].nextafter(torch.tensor(9.0, dtype=torch.bfloat16))
    assert all(score.logp[0] != score.logp[1] for score in scored(scorer, TEXT))


def test_every_image_reaches_the_model(tiny):
    scorer, images = scorer_for(tiny("llava")), [Image.fromarray(pixels) for pixels in PIXELS]
    first, second = (
        assert_equal_to_plain(scorer, Material(image=images[0], more_images=(other,)))
        for other in images[1:3]
    )
    assert np.abs(first - second).max() > 1e-5


def test_reasoning_that_a_template_opens_is_closed_before_the_letter(tiny):
    chat = scorer_for(tiny("llama")).chat
    assert not chat.opens_reasoning
    chat.tokenizer.chat_template += "<think>\n"
    assert chat.opens_reasoning
    assert chat.render(TEXT, "", ASKS[0]).endswith("<think>\n</think>\n\nAnswer:")
