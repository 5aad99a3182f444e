"""A key-value cache for many rows that continue a few contexts, as beams and samples do.

transformers' own makes two new copies of every row's context at each step.
"""

from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer


def make_branching(cache: Any, room: int) -> None:
    """Let `cache`, which has read one context in each row, grow in place by up to `room` tokens."""
    cache.layers = [
        _Layer(layer, room) if type(layer) is DynamicLayer and layer.get_seq_length() else layer
        for layer in cache.layers
    ]


class _Layer(DynamicLayer):
    def __init__(self, read: Any, room: int) -> None:
        super().__init__()
        self.lazy_initialization(read.keys, read.values)
        self.keys, self.values = read.keys, read.values
        self._parts = _Rows(read.keys, room), _Rows(read.values, room)

    def reorder_cache(self, parents: Tensor) -> None:
        self.keys, self.values = (part.follow(parents) for part in self._parts)

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        self.keys, self.values = self._parts[0].append(keys), self._parts[1].append(values)
        return self.keys, self.values


class _Rows:
    """One layer's keys or values, (rows, heads, tokens, width). `follow` comes first."""

    def __init__(self, contexts: Tensor, room: int) -> None:
        self._contexts, self._store = contexts, contexts[:0]
        self._owners = torch.arange(len(contexts), device=contexts.device)
        self._start = self._end = contexts.shape[2]
        self._capacity = self._start + room

    def follow(self, parents: Tensor) -> Tensor:
        """Makes row i the former row `parents[i]`."""
        parents = parents.to(self._owners.device)
        owners, count = self._owners[parents], len(parents)
        own = slice(self._start, self._end)
        written = self._store[:, :, own][parents] if self._end > self._start else None
        if is_new := count > len(self._store):
            _, heads, _, width = self._contexts.shape
            self._store = self._contexts.new_empty(count, heads, self._capacity, width)
        if is_new or not torch.equal(owners, self._owners[:count]):
            torch.index_select(self._contexts, 0, owners, out=self._store[:count, :, : self._start])
        if written is not None:
            self._store[:count, :, own] = written
        self._owners = owners
        return self._store[:count, :, : self._end]

    def append(self, states: Tensor) -> Tensor:
        before, self._end = self._end, self._end + states.shape[2]
        self._store[: len(states), :, before : self._end] = states
        return self._store[: len(states), :, : self._end]
