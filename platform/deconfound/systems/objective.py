"""Trains one of the systems on stored features, and has it answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch

from deconfound.data.questions import Context, Question
from deconfound.devices import to_device
from deconfound.hub import Pinned
from deconfound.scoring.prompt import with_passages
from deconfound.systems.models import Batch, Mmtc, MultimodalT5, contrasted_options
from deconfound.systems.settings import MmtcSettings, SystemSettings
from deconfound.text_encoder import TextEncoder

_SMALLEST_SPREAD = 1e-4

type Reader = Callable[[Context], np.ndarray | None]
"""Gives one medium's stored features of a context, [spans, 1, width]."""


@dataclass(frozen=True)
class Tokenised:
    """Questions, each with the tokens of each of its options."""

    questions: Sequence[Question]
    tokens: list[list[np.ndarray]]

    @property
    def lengths(self) -> np.ndarray:
        """Returns the tokens of each question's longest option."""
        return np.array([max(row.shape[1] for row in own) for own in self.tokens])


class System:
    """A system's network with its data, as the training loop's objective."""

    def __init__(
        self,
        name: str,
        settings: SystemSettings,
        text: Pinned,
        readers: Sequence[Reader],
        parts: tuple[Sequence[Question], Sequence[Question]],
        seed: int,
        device: torch.device,
    ) -> None:
        """`parts` are the training questions, which have each medium, and the holdout."""
        encoder = TextEncoder(text.name, settings.max_tokens, f"{name}.model", **text.arguments)
        self._encoder, self._readers, self._device = encoder, readers, device
        self._scales = [_mean_and_spread(read, parts[0]) for read in readers]
        torch.manual_seed(seed)
        kind = Mmtc if isinstance(settings, MmtcSettings) else MultimodalT5
        self.model = kind(encoder, [len(mean) for mean, _ in self._scales]).to(device).eval()
        self._settings, self._contrasted = settings, np.zeros((0, 3), int)
        self._training, self._holdout = map(self.tokenised, parts)
        self.lengths, self.holdout_lengths = self._training.lengths, self._holdout.lengths
        self.weights = np.ones(len(self.lengths))

    def tokenised(self, questions: Sequence[Question]) -> Tokenised:
        """Tokenises each option after its question and passage."""
        asked = zip(questions, with_passages(questions), strict=True)
        rows = iter(self._encoder.tokenize([(text, o) for q, text in asked for o in q.options]))
        return Tokenised(questions, [list(islice(rows, len(q.options))) for q in questions])

    @torch.no_grad()
    def choose_negatives(self, emotions: Pinned) -> None:
        """Finds each training question's own negatives, for MMTC-ESC's contrastive terms."""
        most, setting = self._settings.max_tokens, "mmtc.emotion_model"
        encoder = TextEncoder(emotions.name, most, setting, **emotions.arguments)
        encoder.to(self._device).eval()
        questions = self._training.questions
        features = encoder(encoder.tokenize([(o, "") for q in questions for o in q.options])).cpu()
        pairs = zip(questions, features.split([len(q.options) for q in questions]), strict=True)
        self._contrasted = np.array([contrasted_options(own, q.answer or 0) for q, own in pairs])

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Returns AdamW's one group."""
        return [{"params": list(self.model.parameters())}]

    def loss(self, indices: np.ndarray) -> torch.Tensor:
        """Sums these questions' cross-entropy, and any weighted contrastive terms."""
        contrasted = (
            to_device(self._contrasted[indices], self._device) if len(self._contrasted) else None
        )
        scores, terms = self.model(self._batch(self._training, indices), contrasted)
        labels = to_device([self._training.questions[i].answer for i in indices], self._device)
        weight = (
            self._settings.contrastive_weight if isinstance(self._settings, MmtcSettings) else 0
        )
        return torch.nn.functional.cross_entropy(scores, labels, reduction="sum") + weight * terms

    def holdout(self, indices: np.ndarray) -> dict[str, float]:
        """Sums the cross-entropy and accuracy of these holdout questions."""
        labels = [self._holdout.questions[i].answer for i in indices]
        pairs = list(zip(self.logp(self._holdout, indices), labels, strict=True))
        return {
            "loss": -sum(float(logp[label]) for logp, label in pairs),
            "accuracy": sum(int(logp.argmax()) == label for logp, label in pairs),
            "weight": len(pairs),
        }

    @torch.no_grad()
    def logp(self, asked: Tokenised, indices: np.ndarray) -> list[np.ndarray]:
        """Returns the log-probabilities of these questions' options."""
        scores = self.model(self._batch(asked, indices))[0].double().log_softmax(1).cpu().numpy()
        return [own[: len(asked.tokens[i])] for own, i in zip(scores, indices, strict=True)]

    def _batch(self, asked: Tokenised, indices: np.ndarray) -> Batch:
        media = []
        for read, (mean, spread) in zip(self._readers, self._scales, strict=True):
            features = np.zeros((len(indices), self._settings.spans, len(mean)), np.float32)
            for row, i in enumerate(indices):
                if (own := read(asked.questions[i].context)) is not None:
                    features[row] = (own[:, 0] - mean) / spread
            media.append(to_device(features, self._device))
        return Batch([asked.tokens[i] for i in indices], media)


def _mean_and_spread(read: Reader, questions: Sequence[Question]) -> tuple[np.ndarray, float]:
    """Left in, what all clips share would drown what tells them apart."""
    stored = map(read, dict.fromkeys(question.context for question in questions))
    spans = np.concatenate([own[:, 0] for own in stored if own is not None], dtype=np.float32)
    return spans.mean(0), max(float(np.sqrt(spans.var(0).mean())), _SMALLEST_SPREAD)
