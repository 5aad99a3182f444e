"""Prompts merged where they begin alike, so that a causal model runs each distinct token once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class PrefixTree:
    """Tokens in depth-first order. Token i follows token j in a prompt if j < i < ends[j]."""

    sources: np.ndarray
    """For each token, its index among all the prompts' tokens laid end to end."""
    ends: np.ndarray
    """For each token, the first token after it that does not follow it."""
    lasts: np.ndarray
    """For each prompt, its last token."""

    @classmethod
    def of(cls, prompts: Sequence[list[int]]) -> PrefixTree:
        """Merges prompts, none of which is empty."""
        starts = np.cumsum([0, *map(len, prompts)])
        sources, ends = np.empty((2, starts[-1]), int)
        lasts, size = np.empty(len(prompts), int), 0
        path, previous = np.empty((2, 0), int)
        for i in sorted(range(len(prompts)), key=prompts.__getitem__):
            tokens = np.array(prompts[i])
            differs = tokens[: len(previous)] != previous[: len(tokens)]
            common = int(differs.argmax()) if differs.any() else len(differs)
            ends[path[common:]] = size
            new = np.arange(size, size + len(tokens) - common)
            sources[new] = np.arange(starts[i] + common, starts[i + 1])
            path, previous, size = np.concatenate([path[:common], new]), tokens, size + len(new)
            lasts[i] = path[-1]
        ends[path] = size
        return cls(sources[:size], ends[:size], lasts)

    def __len__(self) -> int:
        return len(self.sources)
