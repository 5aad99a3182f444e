"""Equation 5, for the training loop."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from deconfound.dcvc.encoder import Features
from deconfound.dcvc.examples import Examples
from deconfound.dcvc.heads import HEADS, Head, cross_entropy, text_spread
from deconfound.dcvc.settings import CalibratorSettings
from deconfound.dcvc.terms import Terms, head_input
from deconfound.dcvc.vcda import Virtual
from deconfound.devices import to_device
from deconfound.evaluation.choices import chosen_shares

_ADAPTATION_SAMPLE = 128


class Network(nn.Module):
    """A head on the features of a set of questions."""

    def __init__(self, features: Features, head: Head) -> None:
        super().__init__()
        self.features, self.head = features, head

    def forward(self, questions: np.ndarray) -> tuple[Terms, Tensor, Tensor]:
        """Returns the questions' terms, their text scores and which options exist."""
        h, mask = self.encoded(questions)
        with torch.autocast(h.device.type, enabled=False):  # bfloat16 is too coarse for gates
            terms, text = self.head(h, mask)
        return terms, text, mask

    def encoded(self, questions: np.ndarray) -> tuple[Tensor, Tensor]:
        """Returns the questions' features and which options exist."""
        h = self.features(questions)
        return h, to_device(self.features.index[questions] >= 0, h.device)

    @torch.no_grad()
    def terms(self, questions: np.ndarray) -> np.ndarray:
        """Returns the questions' terms as one array [questions, 3, options]."""
        terms = self.eval()(questions)[0]
        return torch.stack([terms.full_weight, terms.blind_weight, terms.offset], 1).cpu().numpy()


class Calibration:
    """DCVC's training objective. A virtual sample shares its original's batch and encoder pass."""

    def __init__(
        self,
        features: Features,
        examples: Examples,
        virtual: Virtual,
        settings: CalibratorSettings,
        seed: int,
        device: torch.device,
    ) -> None:
        self._settings, self._virtual = settings, virtual
        self._fit = np.flatnonzero(examples.is_fit)
        self._holdout = np.flatnonzero(examples.is_holdout)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            self.model = Network(features, HEADS[settings.head](features.width)).to(device).eval()
        with torch.no_grad():
            sample = np.random.default_rng(0).permutation(self._fit)[:_ADAPTATION_SAMPLE]
            self.model.head.adapt(*self.model.encoded(sample))

        def on_device(own: np.ndarray, added: np.ndarray) -> Tensor:
            both = head_input(np.concatenate([own, added]), settings)
            return torch.tensor(both, dtype=torch.float32, device=device)

        # Originals first, then virtual samples.
        self._full = on_device(examples.full, virtual.full)
        self._blind = on_device(examples.blind, virtual.blind)
        self._labels = torch.tensor(
            np.concatenate([examples.labels, virtual.labels]), device=device
        )
        count = len(examples.labels)
        self._added = np.bincount(virtual.origins, minlength=count)
        self._first_added = count + np.searchsorted(virtual.origins, np.arange(count))
        self.lengths = features.lengths[self._fit]
        self.weights = 1 + virtual.weight * self._added[self._fit]
        self.holdout_lengths = features.lengths[self._holdout]

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Returns AdamW's groups for the head and, unless it is frozen, the encoder."""
        encoder = list(self.model.features.parameters())
        groups = self.model.head.parameter_groups(self._settings.head_learning_rate)
        return [*groups, {"params": encoder}] if encoder else groups

    def loss(self, indices: np.ndarray) -> Tensor:
        """Sums equation 5 over originals and, at their weight, their virtual samples."""
        questions = self._fit[indices]
        terms, text, mask = self.model(questions)
        # Each sample's question within the batch, and its row of the scores.
        owners, ranks = np.nonzero(np.arange(mask.shape[1]) < self._added[questions, None])
        rows = np.concatenate([questions, self._first_added[questions][owners] + ranks])
        owners = np.concatenate([np.arange(len(questions)), owners])
        owner, row = to_device(np.stack([owners, rows]), mask.device)
        scores = terms[owner].scores(self._full[row], self._blind[row])
        losses = cross_entropy(scores, mask[owner], self._labels[row])
        losses = losses + self._settings.alpha * text_spread(text, mask)[owner]
        return (
            losses[: len(questions)].sum() + self._virtual.weight * losses[len(questions) :].sum()
        )

    def holdout(self, indices: np.ndarray) -> dict[str, float]:
        """Sums accuracy and loss.

        The loss is the NLL alone, so that it compares across settings of α.
        """
        questions = self._holdout[indices]
        terms, _, mask = self.model(questions)
        scores, labels = (
            terms.scores(self._full[questions], self._blind[questions]),
            self._labels[questions],
        )
        shares = chosen_shares(scores.detach().masked_fill(~mask, -torch.inf).cpu().numpy())
        return {
            "loss": cross_entropy(scores, mask, labels).sum().item(),
            "accuracy": float(shares[range(len(questions)), labels.tolist()].sum()),
            "weight": len(questions),
        }
