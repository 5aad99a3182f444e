"""A DCVC job file."""

from typing import Literal

from deconfound.data.question_settings import QuestionData
from deconfound.dcvc.settings import (
    CalibratorSettings,
    EvaluateSettings,
    ScorerSettings,
    VcdaSettings,
)
from deconfound.pipelines.sections import Job


class DcvcJob(Job):
    method: Literal["dcvc"]
    data: QuestionData
    scorer: ScorerSettings | None = None
    """Leave it out if the table has `logits_full`."""
    calibrator: CalibratorSettings = CalibratorSettings()
    vcda: VcdaSettings = VcdaSettings()
    evaluate: EvaluateSettings = EvaluateSettings()

    @property
    def gpu_share(self) -> float:
        return 0.25 if self.calibrator.freeze_encoder else 1.0
