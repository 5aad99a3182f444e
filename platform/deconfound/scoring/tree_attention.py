"""The attention mask of a stretch of a prefix tree, which skips what no token may see."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention

_QUERIES_A_BLOCK = {"cpu": 192, "cuda": 1024}


@dataclass(frozen=True)
class _Block:
    queries: slice
    keys: torch.Tensor
    """The indices of the keys that any of these queries sees."""
    mask: torch.Tensor


class TreeMask(torch.Tensor):
    """An additive mask [1, 1, queries, keys] that any attention can use.

    Most of it hides one prompt from another, so with torch's fused attention each block of queries
    meets only the keys that it can see.
    """

    blocks: list[_Block]

    @classmethod
    def of(cls, ends: np.ndarray, count: int, dtype: torch.dtype, device: torch.device) -> TreeMask:
        """Makes the mask for the last `count` keys as queries. Query i sees key j if
        j <= i < ends[j].
        """
        keys, first = torch.arange(len(ends), device=device), len(ends) - count
        queries = keys[first:, None]
        is_hidden = (keys > queries) | (queries >= torch.as_tensor(ends, device=device))
        dense = torch.zeros(is_hidden.shape, dtype=dtype, device=device)
        dense = dense.masked_fill_(is_hidden, torch.finfo(dtype).min)[None, None]
        made, size = dense.as_subclass(cls), _QUERIES_A_BLOCK.get(device.type, count)
        made.blocks = []
        for start in range(0, count, size):
            rows = slice(start, start + size)
            seen = np.flatnonzero(ends[: first + rows.stop] > first + start)
            visible = torch.as_tensor(seen, device=device)
            made.blocks.append(_Block(rows, visible, dense[:, :, rows, visible]))
        return made

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        named = dict(kwargs or {})
        with torch._C.DisableTorchFunctionSubclass():
            if func is scaled_dot_product_attention and isinstance(named.get("attn_mask"), cls):
                return _by_blocks(named.pop("attn_mask").blocks, *args, **named)
            return func(*args, **named)


def _by_blocks(
    blocks: list[_Block], query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, **named: Any
) -> torch.Tensor:
    parts = [
        scaled_dot_product_attention(
            query[:, :, block.queries],
            key.index_select(2, block.keys),
            value.index_select(2, block.keys),
            block.mask,
            **named,
        ).transpose(1, 2)
        for block in blocks
    ]
    return torch.cat(parts, 1).transpose(1, 2)  # the layout that the model goes on with
