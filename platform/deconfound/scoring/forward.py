"""Next-token logits from a model's own forward pass: one by one, or in padded batches."""

import copy
import inspect
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import torch

from deconfound.devices import to_device

type Inputs = Mapping[str, torch.Tensor]


def plain_logits(model: Any, inputs: Inputs) -> torch.Tensor:
    """Returns one whole prompt's logits, [1, vocabulary].

    Every faster path must agree with this.
    """
    arguments = on_model(model, inputs)
    if model.config.is_encoder_decoder:
        arguments["decoder_input_ids"] = _decoder_start(model, 1)
    return model(**arguments, **keeping(model, 1), use_cache=False).logits[:, -1]


def run_beginning(model: Any, beginning: Inputs) -> tuple[Any, int]:
    """Runs what prompts share, and returns its cache and the position of the next token."""
    output = model(**on_model(model, beginning), **keeping(model, 1), use_cache=True)
    # With multi-axis positions (Qwen-VL), a video takes up fewer positions than tokens.
    shift = getattr(getattr(model, "model", model), "rope_deltas", None)
    return output.cache, beginning["input_ids"].shape[1] + (0 if shift is None else int(shift))


def branching_logits(model: Any, beginning: Inputs, tails: Sequence[list[int]]) -> torch.Tensor:
    """Returns [tails, vocabulary], each tail from its own copy of the beginning's cache.

    It is for sliding windows and recurrent states, which cannot be masked or wound back.
    """
    past, _ = run_beginning(model, beginning)
    rows = [torch.tensor([tail], device=model.device) for tail in tails]
    steps = (model(ids, cache=copy.deepcopy(past), **keeping(model, 1)) for ids in rows)
    return torch.cat([step.logits[:, -1] for step in steps])


def encoder_decoder_logits(model: Any, prompts: Sequence[list[int]], budget: int) -> torch.Tensor:
    """Returns logits [prompts, vocabulary].

    An encoder reads both ways, so nothing can be shared.
    """
    order = sorted(range(len(prompts)), key=lambda i: len(prompts[i]))
    logits = []
    for pack in packs([prompts[i] for i in order], 2 * budget):
        rows = [torch.tensor(ids) for ids in pack]
        ids = torch.nn.utils.rnn.pad_sequence(rows, True, -1).to(model.device)
        start = _decoder_start(model, len(pack))
        output = model(ids.clamp(min=0), ids >= 0, decoder_input_ids=start, use_cache=False)
        logits.append(output.logits[:, -1])
    return torch.cat(logits)[torch.tensor(order).argsort()]


def on_model(model: Any, inputs: Inputs) -> dict[str, torch.Tensor]:
    """Readies a processor's tensors for a new pass: on the model's device, and in its type."""
    if hasattr(inner := getattr(model, "model", model), "rope_deltas"):
        inner.rope_deltas = None  # Qwen-VL's, left over from the last video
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


def keeping(model: Any, positions: int | list[int]) -> dict[str, Any]:
    """Asks for logits at `positions` alone, if the model can give that."""
    return {"logits_to_keep": positions} if _can_keep(model.__class__) else {}


@cache
def _can_keep(kind: Any) -> bool:
    return "logits_to_keep" in inspect.signature(kind.forward).parameters
