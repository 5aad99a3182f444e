"""The back end for BLIP-2: zero-shot on the frames, or trained as CREMA."""

from dataclasses import dataclass
from typing import Any, Self, override

import pyarrow as pa

from deconfound import hub
from deconfound.errors import InputError
from deconfound.scoring.clip_features import FeatureKind
from deconfound.scoring.scorer import LoadedScorer
from deconfound.scoring.settings import Input, ScorerSettings
from deconfound.scoring.transformers_model import TransformersScorer

RGB, AUDIO = "rgb", "audio"
_AUDIO_SPANS, _AUDIO_TOKENS = 2, 64


@dataclass(frozen=True)
class CremaScorer(TransformersScorer):
    """Its `adapter` holds all that CREMA trains."""

    audio_encoder: hub.Pinned | None = None

    @classmethod
    def pin(cls, settings: ScorerSettings, check: hub.ModelCheck) -> Self | None:
        """Takes a model whose type is BLIP-2."""
        model, own = hub.pin(settings.model, "scorer.model", settings.revision), settings.crema
        if model.config.get("model_type") != "blip-2":
            return None
        settings.refuse(["lora", "options", "processor", "frames_as"], "does not go with BLIP-2")
        if model.config.get("use_decoder_only_language_model"):
            raise InputError(
                f"scorer.model: {model.name} has no encoder-decoder language model. Use one such "
                "as Salesforce/blip2-flan-t5-xl."
            )
        if own and (taken := {RGB, AUDIO} & own.pictures.keys()):
            raise InputError(f"scorer.crema.pictures: `{min(taken)}` is taken. Use another name.")
        hears = own and AUDIO in (settings.inputs or ())
        audio = hub.pin(own.audio_encoder, "scorer.crema.audio_encoder") if own and hears else None
        return cls(settings, model, check, audio_encoder=audio)

    @property
    def pictures(self) -> list[str]:
        """Returns the picture-like modalities: the video, then a context's `more_videos`."""
        return [RGB, *sorted(self.settings.crema.pictures if self.settings.crema else ())]

    @property
    def kinds(self) -> dict[str, FeatureKind]:
        """Returns each modality's features. All that are pictures share BLIP-2's frozen ViT."""
        seen = FeatureKind(self.model, "scorer.model", "video", self.settings.frames, None)
        kinds = dict.fromkeys(self.pictures, seen)
        if encoder := self.audio_encoder:
            key = "scorer.crema.audio_encoder"
            kinds[AUDIO] = FeatureKind(encoder, key, "audio", _AUDIO_SPANS, _AUDIO_TOKENS)
        return kinds

    @property
    @override
    def media(self) -> frozenset[Input]:
        return frozenset(["video", "audio"] if self.settings.crema else ["video", "image"])

    @property
    @override
    def identity(self) -> dict[str, Any]:
        heard = self.audio_encoder and self.audio_encoder.identity
        return super().identity | {"crema": self.pictures, "audio": heard}

    @override
    def load(self, device: str, gpus: float) -> LoadedScorer[Any]:
        from deconfound.scoring.crema.engine import CremaEngine

        engine = CremaEngine(self.model, self.settings, self.kinds, device)
        if self.settings.crema:
            if not self.adapter:
                raise InputError("scorer.crema must be trained first: use `run` or `extract`.")
            engine.load_trained(self.adapter)
        return engine

    @override
    def outdated(self, rows: pa.Table) -> list[int]:
        return []
