"""What the training loop minimises: the negative log-likelihood of a token of the references."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from deconfound.ddnet.examples import EncodedEvents
from deconfound.ddnet.model import Generator, Likelihoods


def decayed_groups(model: torch.nn.Module) -> list[dict[str, Any]]:
    """Returns AdamW's groups, with weight decay on matrices alone."""
    parameters = list(model.parameters())
    return [
        {"params": [p for p in parameters if p.ndim > 1]},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
    ]


class SentenceObjective:
    """The training objective of DDNet and of the bias models. Every event must have a sentence."""

    def __init__(
        self,
        model: Generator,
        training: EncodedEvents,
        holdout: EncodedEvents,
        training_routes: Sequence[np.ndarray] | None = None,
        holdout_routes: Sequence[np.ndarray] | None = None,
    ) -> None:
        """Centres the model's regions on `training`.

        Routes are (sentences, 3) for each event. A model without dictionaries needs none.
        """
        self.model = model
        if model.region:
            model.region.centre.copy_(torch.from_numpy(training.mean_feature()))
        self.lengths, self.weights = training.lengths, training.labels
        self.holdout_lengths = holdout.lengths
        self._training, self._holdout = (training, training_routes), (holdout, holdout_routes)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Returns AdamW's groups."""
        return decayed_groups(self.model)

    def loss(self, indices: np.ndarray) -> torch.Tensor:
        """Sums the negative log-likelihood of these events' sentences."""
        return -self._likelihoods(*self._training, indices).total.sum()

    def holdout(self, indices: np.ndarray) -> dict[str, float]:
        """Sums the negative log-likelihood and the tokens of these holdout events."""
        likelihoods = self._likelihoods(*self._holdout, indices)
        return {"loss": -likelihoods.total.sum().item(), "weight": likelihoods.tokens.sum().item()}

    def _likelihoods(
        self, events: EncodedEvents, routes: Sequence[np.ndarray] | None, indices: np.ndarray
    ) -> Likelihoods:
        return self.model([events.example(i, routes[i] if routes else None) for i in indices])
