"""A causal model's next-token logits for many prompts, with no padding and no token run twice."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import Any

import numpy as np
import torch
from transformers.cache_utils import DynamicCache, DynamicLayer

from deconfound.scoring.forward import Inputs, keeping, on_model, run_beginning
from deconfound.scoring.prefix_tree import PrefixTree
from deconfound.scoring.tree_attention import TreeMask

_AFTER_KEYS_AND_VALUES = ("self_attn.q_proj", "self_attn.o_proj", "attn.c_proj", "mlp")
"""The parts of a layer that take each token alone, and on which no other token depends."""


class _Embedded(Exception):
    """Ends a model's forward pass once its language model has been handed its inputs."""


def can_pack(model: Any) -> bool:
    """Says whether every layer keeps every token, as sliding windows and recurrences do not."""
    try:
        layers = DynamicCache(config=model.config).layers
    except AttributeError:  # a repository's own config, with other names for its sizes
        return False
    return all(type(layer) is DynamicLayer for layer in layers)


@dataclass
class Pack:
    """Prompts that are run together. A token of a picture has a negative id, by its contents."""

    model: Any
    _prompts: list[list[int]] = field(default_factory=list)
    _positions: list[np.ndarray] = field(default_factory=list)
    """For each prompt, [axes, tokens]. Qwen-VL has three axes, and other models have one."""
    _media_ids: dict[bytes, int] = field(default_factory=dict)
    _media: list[torch.Tensor] = field(default_factory=list)
    """The embeddings of ids -1, -2 and so on, as several [tokens, width]."""

    def add_text(self, prompts: Sequence[list[int]], start: int = 0) -> None:
        """Adds prompts without media, whose first token has the position `start`."""
        self._prompts += prompts
        self._positions += [start + np.arange(len(prompt))[None] for prompt in prompts]

    def add_media(self, beginning: Inputs, tails: Sequence[list[int]]) -> None:
        """Encodes a beginning's media now, and adds a prompt for each tail that follows it."""
        ids = beginning["input_ids"][0].numpy().copy()
        embeddings, positions = self._embed(beginning)
        as_text = self.model.get_input_embeddings()(torch.as_tensor(ids, device=self.model.device))
        places = (embeddings != as_text.to(embeddings.device)).any(-1).nonzero()[:, 0].tolist()
        new, known = [], self._media_ids
        for place, row in zip(places, embeddings[places].float().cpu().numpy(), strict=True):
            if (key := row.tobytes() + positions[:, place].tobytes()) not in known:
                known[key] = -1 - len(known)
                new.append(place)
            ids[place] = known[key]
        self._media.append(embeddings[new])
        for tail in tails:
            self._prompts.append(ids.tolist() + tail)
            following = positions[:, -1:] + 1 + np.arange(len(tail))
            self._positions.append(np.concatenate([positions, following], 1))

    def _embed(self, beginning: Inputs) -> tuple[torch.Tensor, np.ndarray]:
        """Returns what the model gives its language model: [tokens, width], and the positions."""
        given: dict[str, Any] = {}

        def stop(_: Any, __: Any, named: dict[str, Any]) -> None:
            given.update(named)
            raise _Embedded

        hook = self.model.get_decoder().register_forward_pre_hook(stop, with_kwargs=True)
        with hook, suppress(_Embedded):
            self.model(**on_model(self.model, beginning), use_cache=False)
        embeddings, positions = given["inputs_embeds"][0], given.get("position_ids")
        if positions is None:
            return embeddings, np.arange(len(embeddings))[None]
        return embeddings, positions.reshape(-1, len(embeddings))[-3:].cpu().numpy()

    def logits(self, budget: int, trims: bool = False, past: Any = None) -> torch.Tensor:
        """Returns [prompts, vocabulary], from passes of at most `budget` tokens.

        With `trims`, the last layer works only on the tokens that are read. `past` is the cache of
        a beginning that comes before every prompt.
        """
        model, tree = self.model, PrefixTree.of(self._prompts)
        ids = np.fromiter(chain.from_iterable(self._prompts), int)[tree.sources]
        axes = max(map(len, self._positions))
        stacked = [np.broadcast_to(own, (axes, own.shape[1])) for own in self._positions]
        positions = np.concatenate(stacked, 1)[:, tree.sources]
        media = torch.cat(self._media) if self._media else None
        cache = DynamicCache(config=model.config) if past is None else past
        held = np.full(cache.get_seq_length(), len(tree))
        """For each token in the cache, the first token of the tree that does not follow it."""
        read, logits = np.unique(tree.lasts), []
        cuts = np.linspace(0, len(tree), math.ceil(len(tree) / budget) + 1).astype(int).tolist()
        for start, stop in pairwise(cuts):
            _keep(cache, held > start)
            held = np.concatenate([held[held > start], tree.ends[start:stop]])
            own = (read[(start <= read) & (read < stop)] - start).tolist()
            rows = own or [0]  # a list, since a model that is spread out ends on another GPU
            mask = TreeMask.of(held - stop + len(held), stop - start, model.dtype, model.device)
            places = torch.as_tensor(positions[:, start:stop], device=model.device)
            with _last_layer_only_at(model, rows) if trims else nullcontext():
                output = model(
                    **self._tokens(ids[start:stop], media),
                    attention_mask=mask,
                    position_ids=places if axes == 1 else places[:, None],
                    cache=cache,
                    use_cache=True,
                    **(kept := keeping(model, rows)),
                )
            logits.append((output.logits[0] if kept else output.logits[0, rows])[: len(own)])
        return torch.cat(logits)[np.searchsorted(read, tree.lasts).tolist()]

    def _tokens(self, ids: np.ndarray, media: torch.Tensor | None) -> dict[str, torch.Tensor]:
        tokens = torch.as_tensor(ids.clip(0), device=self.model.device)[None]
        if media is None:
            return {"input_ids": tokens}
        embeddings, places = self.model.get_input_embeddings()(tokens), np.flatnonzero(ids < 0)
        embeddings[0, places] = media[-1 - ids[places]].to(embeddings.device)
        return {"inputs_embeds": embeddings}


def logits_after(
    model: Any, beginning: Inputs, tails: Sequence[list[int]], budget: int
) -> torch.Tensor:
    """Returns [tails, vocabulary], leaving the beginning and its media to the model's own pass.

    So it also suits models whose media do more than stand in for tokens.
    """
    past, start = run_beginning(model, beginning)
    pack = Pack(model)
    pack.add_text(tails, start)
    return pack.logits(budget, past=past)


def _keep(cache: Any, is_kept: np.ndarray) -> None:
    if not is_kept.all():
        kept = torch.as_tensor(np.flatnonzero(is_kept), device=cache.layers[0].keys.device)
        for layer in cache.layers:
            own = kept.to(layer.keys.device)
            layer.keys, layer.values = layer.keys[:, :, own], layer.values[:, :, own]


@contextmanager
def _last_layer_only_at(model: Any, rows: list[int]) -> Iterator[None]:
    """Has the last layer give other tokens their keys and values, and nothing more."""
    decoder, length = model.get_decoder(), 0
    last = (decoder.layers if hasattr(decoder, "layers") else model.base_model.h)[-1]

    def narrow(_: Any, inputs: tuple[torch.Tensor]) -> torch.Tensor:
        nonlocal length
        length = inputs[0].shape[1]
        return inputs[0][:, rows]

    def widen(_: Any, __: Any, output: torch.Tensor) -> torch.Tensor:
        whole = output.new_zeros(1, length, output.shape[2])
        whole[:, rows] = output
        return whole

    with ExitStack() as hooks:
        for name, part in last.named_modules():
            if name in _AFTER_KEYS_AND_VALUES:
                hooks.enter_context(part.register_forward_pre_hook(narrow))
                hooks.enter_context(part.register_forward_hook(widen))
        yield
