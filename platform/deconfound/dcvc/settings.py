"""The `calibrator`, `vcda` and `evaluate` sections of a DCVC job."""

import math
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from deconfound.scoring.settings import ConditionSettings
from deconfound.settings import ModelName, Settings

DESCRIPTION = "calibrator.json"
"""The file in a saved calibrator's folder that holds its settings."""

SAVED_ROWS = ("dcvc", "deconfounded")
"""The rows of the table that a saved calibrator can give for new questions."""


class CalibratorSettings(Settings):
    """The `calibrator` section of a job."""

    encoder: ModelName = "FacebookAI/roberta-base"
    """Encodes the question with each option."""
    revision: str | None = None
    """Of the encoder."""
    freeze_encoder: bool = False
    """Train the head alone, on features that are computed once and stored."""
    max_tokens: int = Field(128, ge=8)
    """The encoder reads this much of a question with one option."""
    head: Literal["gated", "paper"] = "gated"
    """`paper` is the paper's equation 2. `gated` starts as the raw model."""
    alpha: float = Field(0.1, ge=0)
    """Weight of the MSE term, which holds back scores that come from the text alone."""
    temperature: float = Field(0.1, gt=0)
    """Applied to the scores that the `paper` head reads."""
    head_learning_rate: float = Field(1e-3, gt=0)
    """For the head's weights on text features. Its few scalars learn 30 times as fast."""
    prior_folds: int = Field(3, ge=2, le=20)
    """The prior is cross-fitted over so many folds of the training split. Each trains once more."""

    @property
    def reads_probabilities(self) -> bool:
        """Says whether the head reads probabilities at `temperature`, or else log-probabilities."""
        return self.head == "paper"

    def with_paper_head(self) -> CalibratorSettings:
        """Returns the settings of the row `paper`."""
        return self.model_copy(update={"head": "paper"})

    def for_text_alone(self) -> CalibratorSettings:
        """Returns the settings of a row with no scores, where α has nothing to favour over text."""
        return self.model_copy(update={"head": "gated", "alpha": 0.0})


class VcdaSettings(Settings):
    """The `vcda` section of a job."""

    noise: Literal["gumbel", "logistic", "gaussian"] = "gumbel"
    """The distribution of the noise on log-probabilities."""
    output_scale: float = Field(1.0, ge=0)
    """Scale of the noise on the scores with context."""
    prior_scale: float = Field(0.1, ge=0)
    """Scale of the noise on the blind scores."""
    count: int = Field(10, ge=0)
    """Virtual samples drawn for each training question."""
    rounds: int = Field(1, ge=0)
    """Rounds of filtering and retraining; 0 turns VCDA off."""
    threshold: float = Field(0.8, ge=0, le=1)
    """The least probability that the filter must give a flipped label."""
    keep: float = Field(1.0, gt=0, le=1)
    """The share of the samples that pass to keep, most confident first."""
    weight: float = Field(0.25, gt=0)
    """What a virtual sample counts for in the loss, where an original counts 1."""


class EvaluateSettings(ConditionSettings):
    """The `evaluate` section of a DCVC job."""

    text_only: bool = True
    """Train the control row that has the same encoder and budget but no model scores."""
    paper_head: bool = False
    """Add the row `paper`: the paper's head, without VCDA."""
    reader: ModelName | None = None
    """Add the row `reader`: this text encoder, fine-tuned on question, subtitles and option."""
    coverage: float = Field(0.9, gt=0, lt=1)
    """How often a conformal answer set should hold the right answer."""
    shortcuts: bool = True
    """Report how far answer position, length and wording alone predict the label."""


_FEWEST_STEPS = 200


def training_defaults(
    calibrator: CalibratorSettings, encoder_config: Mapping[str, Any], questions: int
) -> dict[str, float]:
    """Returns the batch size, epochs and rate for a job that gives none.

    A small data set gets more epochs, since the head needs some steps whatever the size.
    """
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
