"""The calibrator's training settings where the job gives none."""

import math
from collections.abc import Mapping
from typing import Any

from deconfound.dcvc.settings import CalibratorSettings

_FEWEST_STEPS = 200


def training_defaults(
    calibrator: CalibratorSettings, encoder_config: Mapping[str, Any], questions: int
) -> dict[str, float]:
    """A small data set gets more epochs, since the head needs some steps whatever the size."""
    width = next(filter(None, map(encoder_config.get, ("hidden_size", "d_model", "dim"))), 768)
    batch_size, epochs = (64, 12) if calibrator.freeze_encoder else (16, 3)
    if calibrator.freeze_encoder and questions > 50_000:
        batch_size = 512
    steps = math.ceil(questions / batch_size)
    return {
        "batch_size": batch_size,
        "epochs": max(epochs, min(10 * epochs, _FEWEST_STEPS // steps)),
        # 1e-4 for MiniLM, 2.5e-5 for base models, 1.4e-5 for large ones.
        "learning_rate": float(f"{1e-4 * min(1.0, 384 / width) ** 2:.2g}"),
    }
