"""Loading a scorer as a GPU job needs it, and tuning it within memory."""

import json
import shutil

import numpy as np
import pytest
import torch

from deconfound import hub
from deconfound.data.media.video import Clip
from deconfound.errors import InputError
from deconfound.scoring import lora, peft_layout
from deconfound.scoring.chat import Chat
from deconfound.scoring.loading import check_share, load_processor
from deconfound.scoring.prompt import Material
from deconfound.scoring.recompute import recompute_layers
from deconfound.scoring.settings import LoraSettings, ScorerSettings
from tests.scorers import ASKS, TEXT, VIDEO, scored, scorer_for


def test_no_kernel_is_fetched_from_the_hub(tiny, monkeypatch):
    from transformers import modeling_utils

    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    monkeypatch.setattr(modeling_utils, "kernelize", lambda *_, **__: pytest.fail("it would fetch"))
    assert not scorer_for(tiny("llama")).model.use_kernels


def test_positions_are_asked_for_in_a_form_that_suits_any_device(tiny):
    scorer, asked = scorer_for(tiny("llama")), []
    scorer.model.register_forward_pre_hook(
        lambda _, __, named: asked.append(named["logits_to_keep"]), with_kwargs=True
    )
    scored(scorer, TEXT)
    assert asked and {type(positions) for positions in asked} <= {int, list}


def test_weights_that_overflow_a_share_of_a_gpu_are_refused(tiny):
    model = scorer_for(tiny("llama")).model
    check_share(model, 0.5, card := 3 * model.get_memory_footprint())
    with pytest.raises(InputError, match=r"extract\.gpus: 0\.25 of this GPU .* Raise it"):
        check_share(model, 0.25, card)


@pytest.mark.parametrize("family", ["qwen2_5_vl", "qwen2_5_omni"])
@pytest.mark.parametrize(
    ("options", "pixels"),
    [
        ({}, 602_112),
        ({"size": {"longest_edge": 50_176}}, 50_176),
        ({"size": {"shortest_edge": 3136, "longest_edge": 1_000_000}}, 1_000_000),
        ({"max_pixels": 200_704}, 200_704),
    ],
)
def test_qwens_frames_have_the_makers_size_or_the_jobs(tmp_path, tiny, family, options, pixels):
    folder = shutil.copytree(tiny(family), tmp_path / "model")
    saved = json.loads((folder / "processor_config.json").read_text())
    for part in ("image_processor", "video_processor"):  # as Qwen2.5-VL is published
        saved[part] |= {"min_pixels": 3136, "max_pixels": 12_845_056}
    (folder / "processor_config.json").write_text(json.dumps(saved))
    settings = ScorerSettings(model=str(folder), processor=options)
    config, processor = load_processor(hub.pin(str(folder), "scorer.model"), settings)
    chat = Chat(processor, config, settings)
    video = Material(Clip(np.zeros((2, 1080, 1920, 3), np.uint8), np.arange(2.0), 2.0, 1.0))
    _, rows, columns = chat.inputs(video, chat.render(video, "", ASKS[0]))["video_grid_thw"][0]
    assert 0.85 * pixels < rows * columns * 14**2 <= pixels


def tuned(folder):
    scorer = scorer_for(folder)
    lora.add_adapter(scorer.model, LoraSettings(rank=2))
    torch.manual_seed(0)
    trained = [p for p in scorer.model.parameters() if p.requires_grad]
    for parameter in trained:
        torch.nn.init.normal_(parameter, std=0.1)
    return scorer, trained


@pytest.mark.parametrize("family", ["video_llava", "qwen2_5_vl", "gpt2", "t5"])
def test_tuning_keeps_a_fraction_of_the_activations_and_the_same_gradient(tiny, family):
    scorer, trained = tuned(tiny(family))
    scorer.model.train()
    groups = scorer.encode(TEXT if family in ("gpt2", "t5") else VIDEO, ASKS).groups

    def step():
        kept = {}

        def note(tensor):
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        torch.manual_seed(1)
        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            loss = sum(scorer.logits(group).log_softmax(1)[:, 5].sum() for group in groups)
        return sum(kept.values()), torch.autograd.grad(loss, trained)

    plain_bytes, plain = step()
    recompute_layers(scorer.model)
    fewer_bytes, again = step()
    assert fewer_bytes < plain_bytes / 2 and not scored(scorer, TEXT)[0].is_plain
    torch.testing.assert_close(again, plain)


@pytest.mark.parametrize("family", ["video_llava", "gpt2"])
def test_peft_loads_a_saved_adapter(tmp_path, tiny, family):
    from peft import PeftModel

    scorer, _ = tuned(tiny(family))
    settings, own = (
        ScorerSettings(model=tiny(family), lora={"rank": 2}),
        lora.adapter_bytes(scorer.model),
    )
    files = peft_layout.as_peft(own, settings, None)
    assert peft_layout.from_peft(files[peft_layout.WEIGHTS]) == own
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    ids, base = torch.arange(30, 50)[None], scorer_for(tiny(family)).model
    untuned, expected = base(ids).logits, scorer.model.eval()(ids).logits
    torch.testing.assert_close(PeftModel.from_pretrained(base, tmp_path)(ids).logits, expected)
    assert (untuned - expected).abs().max() > 0.01
