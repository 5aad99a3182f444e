"""Loads a transformers model and its processor as a scorer needs them."""

from functools import partial
from typing import Any

import torch
import transformers

from deconfound import pretrained
from deconfound.errors import InputError
from deconfound.hub import Pinned
from deconfound.kernels import with_fast_layers
from deconfound.scoring.inputs import accepted_media, is_qwen_vl
from deconfound.scoring.settings import ScorerSettings

_QWEN_FRAME_PIXELS = 768 * 28 * 28
"""The most in a video's frame by the makers' own tools. Their published configs allow far more."""
_SIZES = ("size", "min_pixels", "max_pixels")
_WEIGHTS_SHARE = 0.8
"""Of a worker's GPU memory, the most that weights may take and leave room to compute."""


def load_model(
    pinned: Pinned, settings: ScorerSettings, device: str, gpus: float = 1
) -> tuple[Any, Any]:
    """Loads the model and its processor or tokenizer. Several `gpus` each get a part of it.

    On the device `meta` the weights are checked and not read. Raises InputError.
    """
    config, processor = load_processor(pinned, settings)
    # Qwen-Omni as a whole only generates. Its thinker is the part that gives logits.
    part = {"config": config.thinker_config} if hasattr(config, "thinker_config") else {}
    if accepted_media(pinned.config):
        kind = transformers.AutoModelForMultimodalLM
    elif config.is_encoder_decoder:
        kind = transformers.AutoModelForSeq2SeqLM
    else:
        kind = transformers.AutoModelForCausalLM
    load = partial(
        pretrained.load_network,
        kind,
        pinned.name,
        "scorer.model",
        dtype=weights_type(settings, device),
        trust_remote_code=settings.trust_remote_code,
        **pinned.arguments | part,
    )
    if device.startswith("cuda") and 0 < gpus < 1:
        check_share(load(device_map="meta"), gpus, torch.cuda.mem_get_info(device)[1])
    return with_fast_layers(load(device_map="auto" if gpus > 1 else device).eval()), processor


def weights_type(settings: ScorerSettings, device: str) -> torch.dtype:
    """Returns the type that `scorer.precision` means on a device."""
    if settings.precision != "auto":
        return getattr(torch, settings.precision)
    native = device.startswith("cuda") and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float32


def check_share(model: Any, share: float, card_bytes: int) -> None:
    """Raises InputError if the weights do not fit a share of a GPU, which Ray does not enforce."""
    if (needed := model.get_memory_footprint()) > _WEIGHTS_SHARE * share * card_bytes:
        raise InputError(
            f"extract.gpus: {share:g} of this GPU is {share * card_bytes / 1e9:.1f} GB, and the "
            f"model's weights alone take {needed / 1e9:.1f} GB. Raise it, or leave it out."
        )


def load_processor(pinned: Pinned, settings: ScorerSettings) -> tuple[Any, Any]:
    """Returns the model's config, and its processor or tokenizer. Raises InputError."""
    source = {**pinned.arguments, "trust_remote_code": settings.trust_remote_code}
    with pretrained.explaining(pinned.name, "scorer.model"):
        config = transformers.AutoConfig.from_pretrained(pinned.name, **source)
    kind = (
        transformers.AutoProcessor if accepted_media(pinned.config) else transformers.AutoTokenizer
    )
    load = partial(pretrained.load_reader, kind, pinned.name, "scorer.model", **source)
    processor = load()
    pretrained.check_options(processor, settings.processor, "scorer.processor")
    is_qwen = is_qwen_vl(pinned.config)
    if options := {k: v for k, v in settings.processor.items() if not (is_qwen and k in _SIZES)}:
        processor = load(**options)
    if is_qwen:
        _bound_pixels(processor, settings.processor)
    return config, processor


def _bound_pixels(processor: Any, options: dict[str, Any]) -> None:
    """Gives a Qwen processor the sizes that the job asks for, or else the makers' for video.

    Left alone, it prefers its config's `max_pixels` to a `size`, and Omni's prefers its own.
    """
    edges = {"shortest_edge": options.get("min_pixels"), "longest_edge": options.get("max_pixels")}
    asked = options.get("size", {}) | {edge: pixels for edge, pixels in edges.items() if pixels}
    images, video = processor.image_processor, processor.video_processor
    for part in (images, video):
        part.size = type(part.size)(**dict(part.size) | asked)
    if "longest_edge" not in asked:
        video.cap_pixels_per_frame = options.get("cap_pixels_per_frame", True)
        if isinstance(video, transformers.Qwen2VLVideoProcessor):  # Qwen3's is for a whole video
            video.size.longest_edge = min(video.size.longest_edge, _QWEN_FRAME_PIXELS)
    if "size" in (own := getattr(processor, "videos_kwargs", None) or {}):
        processor.videos_kwargs = own | {"size": dict(video.size)}


def keep_in_float32(head: Any, tokens: list[int]) -> None:
    """Has the output layer give these tokens' logits in float32, since half precision ties them."""

    def recompute(_: Any, inputs: tuple[torch.Tensor], logits: torch.Tensor) -> torch.Tensor:
        weight, bias = head.weight[tokens].float(), getattr(head, "bias", None)
        with torch.autocast(weight.device.type, enabled=False):
            exact = torch.nn.functional.linear(
                inputs[0].to(weight), weight, None if bias is None else bias[tokens].float()
            )
        logits = logits.float()
        logits[..., tokens] = exact.to(logits.device)
        return logits

    if head is not None and head.weight.dtype in (torch.bfloat16, torch.float16):
        head.register_forward_hook(recompute)
