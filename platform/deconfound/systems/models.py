"""DeSIQ's multimodal T5 and MMTC-ESC. Each scores every option from text, video and sound."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from deconfound.devices import to_device
from deconfound.text_encoder import TextEncoder

_HEADS, _TEMPERATURE, _DROPOUT = 4, 0.1, 0.1


@dataclass(frozen=True)
class Batch:
    """Some questions, with their options' rows laid end to end."""

    tokens: Sequence[Sequence[np.ndarray]]
    """For each question, each option with the question and its passage."""
    media: list[Tensor]
    """For each medium, standardised [questions, spans, width], with zeros where it is absent."""

    @property
    def rows(self) -> list[np.ndarray]:
        """Returns every option's tokens."""
        return list(chain.from_iterable(self.tokens))

    def by_question(self, values: Tensor, filler: float = 0.0) -> Tensor:
        """Turns [rows, ...] into [questions, options, ...]."""
        parts = values.split(list(map(len, self.tokens)))
        return nn.utils.rnn.pad_sequence(list(parts), batch_first=True, padding_value=filler)

    def owners(self, device: torch.device) -> Tensor:
        """Returns each row's question."""
        return to_device(np.arange(len(self.tokens)).repeat(list(map(len, self.tokens))), device)


def _mlp(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, width))


class MultimodalT5(nn.Module):
    """Three MLPs bring text, video and sound to one width, and the encoder reads one sequence."""

    def __init__(self, encoder: TextEncoder, widths: Sequence[int]) -> None:
        super().__init__()
        self.encoder, words = encoder, encoder.model.get_input_embeddings().weight
        self.media = nn.ModuleList(_mlp(own, words.shape[1]) for own in widths)
        self.text = _mlp(words.shape[1], words.shape[1])
        for parameter in self.text[-1].parameters():  # so the words start as they were pretrained
            nn.init.zeros_(parameter)
        self.score, self._scale = nn.Linear(encoder.width, 1), words.std().item()

    def forward(self, batch: Batch, contrasted: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Returns the scores [questions, options], and no further loss."""
        device = self.score.weight.device
        rows = [torch.from_numpy(row[0]).long() for row in batch.rows]
        ids = to_device(nn.utils.rnn.pad_sequence(rows, True, -1), device)
        words = self.encoder.model.get_input_embeddings()(ids.clamp(min=0))
        words = words + self._scale * self.text(words / self._scale)
        projected = [mlp(own) for mlp, own in zip(self.media, batch.media, strict=True)]
        media = self._scale * torch.cat(projected, 1)[batch.owners(device)]
        is_text = nn.functional.pad(ids >= 0, (media.shape[1], 0))
        states = self.encoder.model(
            inputs_embeds=torch.cat([media.to(words.dtype), words], 1),
            attention_mask=nn.functional.pad(ids >= 0, (media.shape[1], 0), value=True),
        ).last_hidden_state.float()
        pooled = (states * is_text[..., None]).sum(1) / is_text.sum(1, keepdim=True)
        scores = batch.by_question(self.score(pooled)[:, 0].float(), -torch.inf)
        return scores, scores.new_zeros(())


class Mmtc(nn.Module):
    """Each option's text vector attends to the video's and the sound's, and all three score it."""

    def __init__(self, encoder: TextEncoder, widths: Sequence[int]) -> None:
        super().__init__()
        self.encoder, width = encoder, encoder.width
        self.media = nn.ModuleList(nn.Linear(own, width) for own in widths)
        self.attention = nn.ModuleList(
            nn.MultiheadAttention(width, _HEADS, batch_first=True) for _ in widths
        )
        self.score = nn.Sequential(nn.Dropout(_DROPOUT), nn.Linear((1 + len(widths)) * width, 1))

    def forward(self, batch: Batch, contrasted: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Returns the scores [questions, options], and the sum of the contrastive terms' means.

        `contrasted` has each question's right option and then its two negatives, [questions, 3].
        """
        text, attended = batch.by_question(self.encoder(batch.rows)), []
        for project, attend, own in zip(self.media, self.attention, batch.media, strict=True):
            spans = project(own)
            attended.append(attend(text, spans, spans, need_weights=False)[0].float())
        is_absent = batch.by_question(text.new_zeros(len(batch.rows)), -torch.inf)
        scores = self.score(torch.cat([text, *attended], -1))[..., 0].float() + is_absent
        if contrasted is None:
            return scores, scores.new_zeros(())
        questions = torch.arange(len(text), device=text.device)
        candidates = text[questions[:, None], contrasted]
        terms = [info_nce(own[questions, contrasted[:, 0]], candidates) for own in attended]
        return scores, torch.stack(terms).mean(0).sum()


def info_nce(anchors: Tensor, candidates: Tensor) -> Tensor:
    """Returns each anchor's loss against its candidates [anchors, count, width], positive first."""
    similarity = nn.functional.cosine_similarity(anchors[:, None], candidates, dim=-1)
    return -(similarity / _TEMPERATURE).log_softmax(-1)[:, 0]


def contrasted_options(emotions: Tensor, label: int) -> list[int]:
    """Returns the right option and the two others least like it, by features [options, width].

    Of two options, the wrong one counts twice.
    """
    similarity = nn.functional.cosine_similarity(emotions[label : label + 1], emotions)
    others = [option for option in similarity.argsort().tolist() if option != label]
    return [label, *(others * 2)[:2]]
