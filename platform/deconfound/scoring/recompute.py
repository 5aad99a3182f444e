"""Gradient checkpointing that keeps the key-value cache, which transformers' own drops."""

import copy
from functools import partial
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint
from transformers.cache_utils import Cache
from transformers.modeling_layers import GradientCheckpointingLayer


def recompute_layers(model: torch.nn.Module) -> None:
    """Has each layer that is trained keep only its inputs, and run again in the backward pass."""
    for layer in model.modules():
        is_layer = isinstance(layer, GradientCheckpointingLayer)
        if is_layer and any(parameter.requires_grad for parameter in layer.parameters()):
            layer.forward = partial(_recomputed, layer.forward)


def _recomputed(forward: Any, *arguments: Any, **named: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*arguments, **named)
    # The first run adds to the real cache. The second must find it as it was, and leave it alone.
    calls = [(list(map(_as_now, arguments)), {name: _as_now(v) for name, v in named.items()})]
    calls.append((list(arguments), named))

    def run() -> Any:
        if len(calls) > 1:
            given, by_name = calls.pop()
            return forward(*given, **by_name)
        given, by_name = calls[0]
        return forward(*map(_as_now, given), **{name: _as_now(v) for name, v in by_name.items()})

    # The tensors tell it which device's random state, for dropout, to restore.
    tensors = [value for value in (*arguments, *named.values()) if isinstance(value, torch.Tensor)]
    return checkpoint(lambda *_: run(), *tensors, use_reentrant=False)


def _as_now(value: Any) -> Any:
    """Returns a cache's state as another cache, with the same tensors. Anything else stays."""
    if not isinstance(value, Cache):
        return value
    frozen = copy.copy(value)
    frozen.layers = list(map(copy.copy, value.layers))
    return frozen
