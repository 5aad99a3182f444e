"""What a calibrator has decided about each question, before it sees any scores.

Every head is linear in the model's scores once the text is encoded. So the text is encoded once,
and virtual samples and audit conditions cost only this arithmetic.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from deconfound.dcvc.settings import CalibratorSettings
from deconfound.scoring.arrays import normalised, zero_padded

ON_LOGP = CalibratorSettings(head="gated")
"""Settings for terms that weigh log-probabilities, as the prior's and the evidence's always do."""


@dataclass(frozen=True)
class Terms:
    """Arrays or tensors [questions, options]."""

    full_weight: Any
    blind_weight: Any
    offset: Any

    def __getitem__(self, index: Any) -> Terms:
        return Terms(self.full_weight[index], self.blind_weight[index], self.offset[index])

    def __add__(self, other: Terms) -> Terms:
        return Terms(
            self.full_weight + other.full_weight,
            self.blind_weight + other.blind_weight,
            self.offset + other.offset,
        )

    @classmethod
    def of_array(cls, array: np.ndarray) -> Terms:
        """Takes the terms from an array [questions, 3, options]."""
        return cls(*array.swapaxes(0, 1))

    def as_array(self) -> np.ndarray:
        """Returns the terms as one array [questions, 3, options]."""
        return np.stack([self.full_weight, self.blind_weight, self.offset], 1)

    def scores(self, full: Any, blind: Any) -> Any:
        """Returns calibrated logits, from scores that `head_input` has prepared."""
        return self.full_weight * full + self.blind_weight * blind + self.offset


def head_input(logp: np.ndarray, settings: CalibratorSettings) -> np.ndarray:
    """Returns probabilities at the set temperature for `paper`, log-probabilities for `gated`."""
    if settings.reads_probabilities:
        return np.exp(normalised(logp / settings.temperature))
    return zero_padded(logp)


def calibrate(
    terms: Terms, full: np.ndarray, blind: np.ndarray, settings: CalibratorSettings = ON_LOGP
) -> np.ndarray:
    """Returns calibrated log-probabilities, from the model's."""
    scores = terms.scores(head_input(full, settings), head_input(blind, settings))
    return normalised(np.where(np.isfinite(full), scores, -np.inf))
