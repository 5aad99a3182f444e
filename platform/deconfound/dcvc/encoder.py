"""Features h [questions, options, width]: each option encoded together with its question."""

import numpy as np
import torch
from torch import Tensor, nn

from deconfound.devices import to_device
from deconfound.text_encoder import TextEncoder


class LiveFeatures(nn.Module):
    """Runs the encoder, so that it can be trained."""

    def __init__(self, encoder: TextEncoder, tokens: list[np.ndarray], index: np.ndarray) -> None:
        super().__init__()
        self.encoder, self.width, self.index, self._tokens = encoder, encoder.width, index, tokens
        self.lengths = np.array([row.shape[1] for row in tokens] + [0])[index].max(1)

    def forward(self, questions: np.ndarray) -> Tensor:
        """Encodes the questions at these indices, as [questions, options, width]."""
        index = self.index[questions]
        needed, where = np.unique(np.where(index < 0, index[:, :1], index), return_inverse=True)
        rows = self.encoder([self._tokens[i] for i in needed])
        return nn.functional.embedding(to_device(where.reshape(index.shape), rows.device), rows)


class StoredFeatures(nn.Module):
    """Looks up a frozen encoder's features [pairs, width], which may be memory-mapped."""

    def __init__(self, table: np.ndarray, index: np.ndarray, device: torch.device) -> None:
        super().__init__()
        self.width, self.index, self._table, self._device = table.shape[1], index, table, device
        self.lengths = np.ones(len(index), int)

    def forward(self, questions: np.ndarray) -> Tensor:
        """Looks up the questions at these indices, as [questions, options, width]."""
        return to_device(self._table[self.index[questions]], self._device)


type Features = LiveFeatures | StoredFeatures
