"""Scores option letters with a transformers model."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from deconfound.data.questions import LETTERS
from deconfound.errors import InputError
from deconfound.scoring import forward
from deconfound.scoring.chat import Chat, Prompts
from deconfound.scoring.prompt import Ask, Material
from deconfound.scoring.scorer import TOO_LONG, Failure, Score
from deconfound.scoring.settings import ScorerSettings

TESTED_FAMILIES = frozenset(
    {"smolvlm", "video_llava", "llava_onevision", "qwen2_5_vl", "llama", "gpt2", "t5"}
)
"""Model types whose shared-context scores the test suite compares with the plain loop's."""
_TOKENS_A_PASS = {"cpu": 512, "cuda": 4096}


@dataclass(frozen=True)
class Encoded:
    """A context's questions, tokenised in groups that share a beginning."""

    asks: Sequence[Ask]
    groups: list[Prompts]


def _keep_in_float32(head: Any, tokens: list[int]) -> None:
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


class ModelScorer:
    """A loaded transformers model.

    `encode` may run on other threads while `score` runs the model.
    """

    def __init__(self, model: Any, processor: Any, settings: ScorerSettings) -> None:
        self.model, self.chat = model, Chat(processor, model.config, settings)
        self._name = settings.model
        self._tokenizing = threading.Lock()
        self._letters = self.chat.letter_tokens()
        spellings = sorted({token for tokens in self._letters for token in tokens})
        _keep_in_float32(model.get_output_embeddings(), spellings)
        self._budget = _TOKENS_A_PASS.get(model.device.type, 512)
        self._shares = True
        self._is_tested = model.config.model_type in TESTED_FAMILIES
        self._checked: dict[tuple[bool, bool], float] = {}

    @property
    def precision(self) -> str:
        """Returns the name of the weights' type."""
        return str(self.model.dtype).removeprefix("torch.")

    def encode(self, material: Material, asks: Sequence[Ask]) -> Encoded:
        """Tokenises one context's prompts."""
        with self._tokenizing:
            return Encoded(asks, self.chat.encode(material, asks))

    @torch.inference_mode()
    def score(self, encoded: Encoded) -> list[Score | Failure]:
        """Scores each question, except one that leaves no room for its context."""
        cause = "with its options and media is too long for the model to see its context"
        scores: list[Score | Failure] = [
            Failure(f"{ask.question[:50]!r} {cause}; {TOO_LONG}", is_final=True)
            for ask in encoded.asks
        ]
        shown = {i: group.shown for group in encoded.groups for i in group.positions}
        for group in self._joined(encoded.groups):
            for position, logits in zip(group.positions, self.logits(group), strict=True):
                logp = self.letter_logp(logits, len(encoded.asks[position].options)).double().cpu()
                total = logp.logsumexp(0)
                if not logp.isfinite().all():
                    raise InputError(
                        f"scorer.model: {self._name} gave scores that are not finite in "
                        f"{self.precision}. Set scorer.precision to float32."
                    )
                scores[position] = Score(
                    (logp - total).numpy(), float(total.exp()), shown[position], not self._shares
                )
        return scores

    def _joined(self, groups: list[Prompts]) -> list[Prompts]:
        """Makes one batch of an encoder's text prompts with different cuts, since it shares no
        beginning.
        """
        is_text = all(group.shared and not group.material.has_media for group in groups)
        if len(groups) < 2 or not (self.model.config.is_encoder_decoder and is_text):
            return groups
        whole = replace(
            groups[0],
            positions=[i for group in groups for i in group.positions],
            texts=[text for group in groups for text in group.texts],
            shared={"input_ids": torch.zeros((1, 0), dtype=torch.long)},
            tails=[g.shared["input_ids"][0].tolist() + tail for g in groups for tail in g.tails],
        )
        return [whole]

    def letter_logp(self, logits: torch.Tensor, count: int) -> torch.Tensor:
        """Returns the log-probability of each of the first `count` letters, from one position's
        logits.
        """
        for letter, tokens in zip(LETTERS[:count], self._letters, strict=False):
            if not tokens:
                raise InputError(
                    f"scorer.model: {self._name} has no token for the letter {letter}."
                )
        logp = logits.float().log_softmax(-1)
        return torch.stack([logp[tokens].logsumexp(0) for tokens in self._letters[:count]])

    def logits(self, group: Prompts) -> torch.Tensor:
        """Returns logits [questions, vocabulary], by the fastest path that is right for
        this model.
        """
        beginning = group.shared["input_ids"][0].tolist() if group.shared else []
        if self.model.config.is_encoder_decoder:
            if group.shared and not group.material.has_media:
                prompts = [beginning + tail for tail in group.tails]
                return forward.encoder_decoder_logits(self.model, prompts, 4 * self._budget)
        elif self._shares and beginning and (logits := self._checked_shared(group)) is not None:
            return logits
        return torch.cat([self._plain(group, i) for i in range(len(group.texts))])

    def _plain(self, group: Prompts, index: int) -> torch.Tensor:
        with self._tokenizing:
            inputs = self.chat.inputs(group.material, group.texts[index])
        return forward.plain_logits(self.model, inputs)

    def _shared(self, group: Prompts) -> torch.Tensor:
        while True:
            try:
                return forward.shared_context_logits(
                    self.model, group.shared, group.tails, self._budget
                )
            except torch.OutOfMemoryError:
                if self._budget <= min(map(len, group.tails)):
                    raise
                self._budget //= 2

    def _checked_shared(self, group: Prompts) -> torch.Tensor | None:
        """Takes the shared path.

        An untested family is compared with the plain loop, again whenever prompts get longer.
        """
        tokens = group.shared["input_ids"].shape[1] + min(self._budget, sum(map(len, group.tails)))
        kind = (group.material.has_media, len(group.tails) > 1)
        if self._is_tested or tokens <= self._checked.get(kind, 0):
            return self._shared(group)
        try:
            logits = self._shared(group)
        except (TypeError, ValueError, AttributeError, IndexError, RuntimeError) as error:
            if isinstance(error, torch.OutOfMemoryError):
                raise
            self._shares = False
            return None
        tolerance = 1e-3 if self.model.dtype == torch.float32 else 0.25
        for index in {min(1, len(group.tails) - 1), len(group.tails) - 1}:
            plain = self.letter_logp(self._plain(group, index)[0], 2)
            if not (self.letter_logp(logits[index], 2) - plain).abs().max() <= tolerance:
                self._shares = False
                return None
        self._checked[kind] = 1.25 * tokens
        return logits
