"""The back end for a transformers model that vLLM runs. It imports vLLM only to load one."""

from dataclasses import dataclass
from typing import Any, Self, override

import pyarrow as pa

from deconfound import hub
from deconfound.scoring.scorer import LoadedScorer
from deconfound.scoring.settings import ScorerSettings
from deconfound.scoring.transformers_model import TransformersScorer


@dataclass(frozen=True)
class VllmScorer(TransformersScorer):
    """The same prompts and letters as with transformers, stored apart from those."""

    @classmethod
    def pin(cls, settings: ScorerSettings, check: hub.ModelCheck) -> Self | None:
        """Leaves the weights to vLLM, which reads kinds that transformers does not."""
        if settings.engine != "vllm":
            return None
        settings.refuse(["lora", "crema"], "needs `scorer.engine: transformers`")
        return cls(settings, hub.pin(settings.model, "scorer.model", settings.revision), check)

    @property
    @override
    def identity(self) -> dict[str, Any]:
        return super().identity | {"engine": "vllm"}

    @property
    @override
    def shard_rows(self) -> int:
        return 256

    @override
    def load(self, device: str, gpus: float) -> LoadedScorer[Any]:
        from deconfound.scoring.vllm_engine import VllmEngine

        return VllmEngine(self.model, self.settings, gpus)

    @override
    def outdated(self, rows: pa.Table) -> list[int]:
        return []
