"""Next-token logits for many prompts: on one shared context, in padded batches, or one by one."""

import copy
import inspect
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import accumulate
from typing import Any

import torch
from transformers.cache_utils import DynamicLayer

from deconfound.devices import to_device

type Inputs = Mapping[str, torch.Tensor]


def plain_logits(model: Any, inputs: Inputs) -> torch.Tensor:
    """Returns one whole prompt's logits, [1, vocabulary].

    Every faster path must agree with this.
    """
    arguments = on_model(model, inputs)
    if model.config.is_encoder_decoder:
        arguments["decoder_input_ids"] = _decoder_start(model, 1)
    return model(**arguments, **_keeping(model, 1), use_cache=False).logits[:, -1]


def shared_context_logits(
    model: Any, shared: Inputs, tails: Sequence[list[int]], budget: int
) -> torch.Tensor:
    """Returns a causal model's logits, [tails, vocabulary], running the common beginning once.

    Tails are laid end to end, up to `budget` tokens a pass, each seeing the beginning and itself.
    So there is no padding, and the beginning's keys and values are never copied.
    """
    inner = getattr(model, "model", model)
    if hasattr(inner, "rope_deltas"):
        inner.rope_deltas = None  # left over from the last video
    length = shared["input_ids"].shape[1]
    past = model(**on_model(model, shared), **_keeping(model, 1), use_cache=True).cache
    if any(type(layer) is not DynamicLayer for layer in past.layers):
        # Sliding windows and recurrent states cannot be masked or wound back.
        rows = [torch.tensor([tail], device=model.device) for tail in tails]
        steps = (model(ids, cache=copy.deepcopy(past), **_keeping(model, 1)) for ids in rows)
        return torch.cat([step.logits[:, -1] for step in steps])
    # With multi-axis positions (Qwen-VL), a video takes up fewer positions than tokens.
    shift = getattr(inner, "rope_deltas", None)
    start = length + (0 if shift is None else int(shift))
    logits = []
    for pack in packs(tails, budget):
        sizes = torch.tensor([len(tail) for tail in pack], device=model.device)
        ends = sizes.cumsum(0)
        owner = torch.repeat_interleave(sizes)
        offset = torch.arange(len(owner), device=model.device) - (ends - sizes)[owner]
        hidden = (owner[:, None] != owner) | (offset[:, None] < offset)
        mask = torch.zeros(len(owner), length + len(owner), dtype=model.dtype, device=model.device)
        mask[:, length:].masked_fill_(hidden, torch.finfo(model.dtype).min)
        # A list, since the states of a model that is spread out end up on another GPU.
        last = [end - 1 for end in accumulate(map(len, pack))]
        kept = _keeping(model, last)
        output = model(
            input_ids=torch.tensor([[t for tail in pack for t in tail]], device=model.device),
            attention_mask=mask[None, None],
            position_ids=(start + offset)[None],
            cache=past,
            use_cache=True,
            **kept,
        )
        logits.append(output.logits[0] if kept else output.logits[0, last])
        past.crop(-len(owner))
    return torch.cat(logits)


def encoder_decoder_logits(model: Any, prompts: Sequence[list[int]], budget: int) -> torch.Tensor:
    """Returns logits [prompts, vocabulary].

    An encoder reads both ways, so nothing can be shared.
    """
    order = sorted(range(len(prompts)), key=lambda i: len(prompts[i]))
    logits = []
    for pack in packs([prompts[i] for i in order], budget):
        rows = [torch.tensor(ids) for ids in pack]
        ids = torch.nn.utils.rnn.pad_sequence(rows, True, -1).to(model.device)
        start = _decoder_start(model, len(pack))
        output = model(ids.clamp(min=0), ids >= 0, decoder_input_ids=start, use_cache=False)
        logits.append(output.logits[:, -1])
    return torch.cat(logits)[torch.tensor(order).argsort()]


def on_model(model: Any, inputs: Inputs) -> dict[str, torch.Tensor]:
    """Moves a processor's tensors to the model's device, and floating ones to its type."""
    return {
        name: to_device(value, model.device).to(
            model.dtype if value.is_floating_point() else value.dtype
        )
        for name, value in inputs.items()
    }


def packs(rows: Sequence[list[int]], budget: int) -> Iterator[list[list[int]]]:
    """Groups rows of tokens into packs of at most `budget` tokens."""
    pack: list[list[int]] = []
    tokens = 0
    for row in rows:
        if pack and tokens + len(row) > budget:
            yield pack
            pack, tokens = [], 0
        pack.append(row)
        tokens += len(row)
    yield pack


def _decoder_start(model: Any, count: int) -> torch.Tensor:
    token = model.generation_config.decoder_start_token_id
    return torch.full((count, 1), token, device=model.device)


def _keeping(model: Any, positions: int | list[int]) -> dict[str, Any]:
    """Asks for logits at `positions` alone, if the model can give that."""
    return {"logits_to_keep": positions} if _can_keep(model.__class__) else {}


@cache
def _can_keep(kind: Any) -> bool:
    return "logits_to_keep" in inspect.signature(kind.forward).parameters
