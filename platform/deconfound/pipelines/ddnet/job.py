"""A DDNet job file."""

from typing import Literal, Self

from pydantic import model_validator

from deconfound.data.visualcomet import VisualCometSettings
from deconfound.ddnet.settings import (
    BiasSettings,
    DDNetSettings,
    DecodingSettings,
    EvaluateSettings,
    RegionSettings,
)
from deconfound.pipelines.sections import Job


class DdnetJob(Job):
    method: Literal["ddnet"]
    data: VisualCometSettings
    regions: RegionSettings = RegionSettings()
    bias: BiasSettings = BiasSettings()
    ddnet: DDNetSettings = DDNetSettings()
    decoding: DecodingSettings = DecodingSettings()
    evaluate: EvaluateSettings = EvaluateSettings()

    @model_validator(mode="after")
    def _one_source_of_boxes(self) -> Self:
        if self.data.features and self.regions.detector:
            raise ValueError(
                "data.features holds features of VCR's own boxes; remove it or regions.detector"
            )
        return self
