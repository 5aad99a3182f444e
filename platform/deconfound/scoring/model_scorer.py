"""Scores option letters with a transformers model, by the fastest path that is right for it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from deconfound.scoring import forward, packed
from deconfound.scoring.chat import Chat, Prompts
from deconfound.scoring.chat_scorer import ChatScorer
from deconfound.scoring.frame_memory import FrameMemory
from deconfound.scoring.loading import keep_in_float32
from deconfound.scoring.scorer import Score
from deconfound.scoring.settings import ScorerSettings

TESTED_FAMILIES = frozenset(
    {"smolvlm", "video_llava", "llava", "llava_onevision", "qwen2_5_vl"}
    | {"llama", "qwen2", "qwen3", "gpt2", "t5"}
)
"""Model types whose fast scores the test suite compares with the plain loop's."""
_TOKENS_A_PASS = {"cpu": 1024, "cuda": 4096}
_FEWEST_TOKENS_A_PASS = 16
_PASSES_TOGETHER = 3
"""More would share little more, and leave the model idle while their media is decoded."""


class ModelScorer(ChatScorer):
    """A loaded transformers model.

    `encode` may run on other threads while `stream` runs the model.
    """

    def __init__(self, model: Any, processor: Any, settings: ScorerSettings) -> None:
        super().__init__(Chat(processor, model.config, settings), settings.model)
        self.model, self._frames = model, FrameMemory(model)
        keep_in_float32(model.get_output_embeddings(), sorted(set(self._tokens)))
        self._budget = _TOKENS_A_PASS.get(model.device.type, _TOKENS_A_PASS["cpu"])
        self._shares = True
        self._is_tested = model.config.model_type in TESTED_FAMILIES
        self._is_seq2seq = model.config.is_encoder_decoder
        self._packs = not self._is_seq2seq and packed.can_pack(model)
        self._checked: dict[tuple[bool, bool], float] = {}

    @property
    def precision(self) -> str:
        """Returns the name of the weights' type."""
        return str(self.model.dtype).removeprefix("torch.")

    def logits(self, group: Prompts) -> torch.Tensor:
        """Returns one group's logits, [questions, vocabulary]. Gradients pass through it."""
        return self._together([group]) if self._is_text(group) else self._alone(group)

    def _read(self, logp: list[float], count: int) -> Score:
        return replace(super()._read(logp, count), is_plain=not self._shares)

    @torch.inference_mode()
    def _token_logp(self, groups: Iterator[Prompts]) -> Iterator[list[float]]:
        for logits in self._batches(groups):
            yield from logits.float().log_softmax(-1)[:, self._tokens].tolist()

    def _batches(self, groups: Iterator[Prompts]) -> Iterator[torch.Tensor]:
        """Yields the groups' logits in order, running those together that can be."""
        waiting: list[Prompts] = []
        for group in groups:
            joins = self._is_text(group) or (self._is_tested and self._packs and bool(group.shared))
            waiting += [group] if joins else []
            if waiting and not (joins and _length(waiting) < _PASSES_TOGETHER * self._budget):
                yield self._together(waiting)
                waiting = []
            if not joins:
                yield self._alone(group)
        if waiting:
            yield self._together(waiting)

    def _is_text(self, group: Prompts) -> bool:
        """Says whether a group is text that can run beside other contexts' text."""
        can_join = self._is_seq2seq or (self._packs and self._shares)
        return can_join and bool(group.shared) and not group.material.has_media

    def _together(self, groups: Sequence[Prompts]) -> torch.Tensor:
        if self._is_seq2seq:
            prompts = [prompt for group in groups for prompt in group.ids]
            return self._fitting(partial(forward.encoder_decoder_logits, self.model, prompts))

        def run(budget: int) -> torch.Tensor:
            pack = packed.Pack(self.model)
            for group in groups:
                if group.material.has_media:
                    with self._frames.used():
                        pack.add_media(group.shared, group.tails)
                else:
                    pack.add_text(group.ids)
            return pack.logits(budget, trims=self._is_tested and not torch.is_grad_enabled())

        return self._checked_against_plain(groups, run)

    def _alone(self, group: Prompts) -> torch.Tensor:
        if self._is_seq2seq or not (group.shared and group.shared["input_ids"].numel()):
            return self._plain([group])

        def run(budget: int) -> torch.Tensor:
            with self._frames.used():
                if self._packs:
                    return packed.logits_after(self.model, group.shared, group.tails, budget)
                return forward.branching_logits(self.model, group.shared, group.tails)

        return self._checked_against_plain([group], run)

    def _plain(self, groups: Sequence[Prompts]) -> torch.Tensor:
        return torch.cat([self._one(group, text) for group in groups for text in group.texts])

    def _one(self, group: Prompts, text: str) -> torch.Tensor:
        with self._tokenizing:
            inputs = self.chat.inputs(group.material, text)
        return forward.plain_logits(self.model, inputs)

    def _fitting(self, run: Callable[[int], torch.Tensor]) -> torch.Tensor:
        """Calls `run` with the tokens that a pass may have, which halve when memory runs out."""
        while True:
            try:
                return run(self._budget)
            except torch.OutOfMemoryError:
                if self._budget <= _FEWEST_TOKENS_A_PASS:
                    raise
                self._budget //= 2

    def _checked_against_plain(
        self, groups: Sequence[Prompts], run: Callable[[int], torch.Tensor]
    ) -> torch.Tensor:
        """Takes the fast path `run`, unless it has been found to change this model's scores.

        An untested family is compared with the plain loop, again whenever prompts get longer.
        """
        if not self._shares:
            return self._plain(groups)
        prompts = [(group, text) for group in groups for text in group.texts]
        longest = max(group.shared["input_ids"].shape[1] for group in groups)
        tokens = longest + min(self._budget, _length(groups))
        kind = (groups[0].material.has_media, len(prompts) > 1)
        if self._is_tested or tokens <= self._checked.get(kind, 0):
            return self._fitting(run)
        try:
            logits = self._fitting(run)
        except torch.OutOfMemoryError:
            raise
        except TypeError, ValueError, AttributeError, IndexError, RuntimeError:
            self._shares = False
            return self._plain(groups)
        tolerance = 1e-3 if self.model.dtype == torch.float32 else 0.25
        for index in {0, len(prompts) // 2, len(prompts) - 1}:
            plain = self.letter_logp(self._one(*prompts[index])[0], 2)
            if not (self.letter_logp(logits[index], 2) - plain).abs().max() <= tolerance:
                self._shares = False
                return self._plain(groups)
        self._checked[kind] = 1.25 * tokens
        return logits


def _length(groups: Sequence[Prompts]) -> int:
    """Counts each group's beginning once, and all of its tails."""
    return sum(g.shared["input_ids"].shape[1] + sum(map(len, g.tails)) for g in groups)
