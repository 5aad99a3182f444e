"""CREMA's network: a frozen Q-Former and T5, with a small trained branch for each modality."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from peft import LoraConfig, inject_adapter_in_model
from torch import Tensor, nn

from deconfound.devices import to_device

_SELF_ATTENTION = r".*\.attention\.attention\.(query|value)"
_LORA_DROPOUT = 0.1

type Features = Mapping[str, Tensor]
"""A clip's [spans, tokens, width] by modality, with the video's first. A blind prompt has none."""


class Branch(nn.Module):
    """One modality's queries, norm, LoRA and projection. It starts as BLIP-2's own."""

    def __init__(self, blip: Any, rank: int | None, sound_width: int | None = None) -> None:
        super().__init__()
        width = blip.config.qformer_config.encoder_hidden_size
        self.queries = nn.Parameter(blip.query_tokens.detach().float().clone())
        self.entry = (
            nn.Sequential(
                nn.LayerNorm(sound_width), nn.Linear(sound_width, width), nn.LayerNorm(width)
            )
            if sound_width
            else nn.Identity()
        )
        # The ViT's output is already normalised, so these two train that LayerNorm anew.
        self.scale, self.shift = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        # Its own layers around the one frozen set of weights.
        self.qformer = copy.deepcopy(blip.qformer, {id(p): p for p in blip.qformer.parameters()})
        if rank:
            lora = LoraConfig(
                r=rank, lora_alpha=rank, lora_dropout=_LORA_DROPOUT, target_modules=_SELF_ATTENTION
            )
            inject_adapter_in_model(lora, self.qformer)
        self.projection = copy.deepcopy(blip.language_projection).float().requires_grad_()

    def forward(self, features: Tensor) -> Tensor:
        """Returns [spans, queries, T5's width]."""
        states = self.entry(features.float()) * self.scale + self.shift
        queries = self.queries.expand(len(states), -1, -1)
        read = self.qformer(query_embeds=queries, encoder_hidden_states=states)
        return self.projection(read.last_hidden_state.float())


class Crema(nn.Module):
    """With only the video's branch and no training, it is BLIP-2 on each frame."""

    def __init__(
        self, blip: Any, tokenizer: Any, modalities: Mapping[str, int | None], rank: int | None
    ) -> None:
        """`modalities` has the video first, with None for pictures and the width of a sound."""
        super().__init__()
        blip.requires_grad_(False)
        self.language, self._tokenizer = blip.language_model, tokenizer
        self._names, self._widths = list(modalities), dict(modalities)
        self.branches = nn.ModuleList(Branch(blip, rank, width) for width in modalities.values())
        width = blip.language_projection.out_features
        others = len(modalities) - 1
        self.fusion = nn.Linear(others * width, width) if others else nn.Identity()
        self.to(blip.device)

    def turns(self) -> list[list[nn.Parameter]]:
        """Returns what each modality's step trains: its branch and the fusion layer."""
        owned = ([*branch.parameters(), *self.fusion.parameters()] for branch in self.branches)
        return [[parameter for parameter in own if parameter.requires_grad] for own in owned]

    def media_tokens(self, features: Features) -> Tensor:
        """Returns [tokens, width]: "Frame i:" with the video's tokens, then with the fused ones."""
        first, *others = self._names
        if first not in features:
            return self._embedded([])
        parts = [self.branches[0](features[first])]
        if others:
            joined = [
                self._for_each_frame(name, branch, features, parts[0])
                for name, branch in zip(others, self.branches[1:], strict=True)
            ]
            parts.append(nn.functional.silu(self.fusion(torch.cat(joined, -1))))  # z·sigmoid(z)
        names = [f"Frame {i}: " for i in range(1, len(parts[0]) + 1)]
        labels = list(
            map(self._embedded, self._tokenizer(names, add_special_tokens=False).input_ids)
        )
        pairs = (pair for part in parts for pair in zip(labels, part, strict=True))
        return torch.cat([own.to(labels[0].dtype) for pair in pairs for own in pair])

    def forward(self, media: Sequence[Tensor], prompts: Sequence[list[int]]) -> Tensor:
        """Returns the first token's logits [prompts, vocabulary], each after its media's tokens."""
        rows = [
            torch.cat([own, self._embedded(ids)]) for own, ids in zip(media, prompts, strict=True)
        ]
        embedded, device = nn.utils.rnn.pad_sequence(rows, batch_first=True), rows[0].device
        lengths = to_device(list(map(len, rows)), device)
        start = self.language.generation_config.decoder_start_token_id
        return self.language(
            inputs_embeds=embedded,
            attention_mask=torch.arange(embedded.shape[1], device=device) < lengths[:, None],
            decoder_input_ids=torch.full((len(rows), 1), start, device=device),
            use_cache=False,
        ).logits[:, -1]

    def _for_each_frame(
        self, name: str, branch: nn.Module, features: Features, video: Tensor
    ) -> Tensor:
        if name not in features:  # such as a clip with no sound track
            return torch.zeros_like(video)
        tokens = branch(features[name])
        return tokens.mean(0).expand_as(video) if self._widths[name] else tokens

    def _embedded(self, ids: list[int]) -> Tensor:
        tokens = to_device(torch.tensor(ids, dtype=torch.long), self.language.device)
        return self.language.get_input_embeddings()(tokens)
