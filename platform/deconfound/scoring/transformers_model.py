"""The back end for a transformers model. It imports torch only to load one."""

from dataclasses import dataclass, field
from typing import Any, Self, override

import pyarrow as pa
import pyarrow.compute as pc

from deconfound import hub, storage
from deconfound.scoring.inputs import accepted_media, is_qwen_vl
from deconfound.scoring.scorer import LoadedScorer, Scorer
from deconfound.scoring.settings import Input, ScorerSettings


@dataclass(frozen=True)
class TransformersScorer(Scorer):
    """Reads the option letters' probabilities from a model's next token."""

    model: hub.Pinned
    check: hub.ModelCheck = field(compare=False)
    adapter: str | None = None
    """The location of its LoRA weights, once it has them."""

    @classmethod
    def pin(cls, settings: ScorerSettings, check: hub.ModelCheck) -> Self | None:
        """Checks a folder in full. A model on the Hub is checked in full as it loads."""
        settings.refuse(["options"], "needs scorer.server or `scorer.engine: vllm`")
        settings.refuse(["crema"], "needs a BLIP-2 model, such as Salesforce/blip2-flan-t5-xl")
        scorer = cls(settings, hub.pin(settings.model, "scorer.model", settings.revision), check)

        def load_processor() -> object:
            from deconfound.scoring import loading

            return loading.load_processor(scorer.model, settings)

        if scorer.model.is_folder:
            scorer._examine()
        elif settings.processor:
            check(scorer.model, ["processor", settings.processor], load_processor)
        return scorer

    @property
    @override
    def revision(self) -> str:
        return self.model.revision

    @property
    @override
    def media(self) -> frozenset[Input]:
        return accepted_media(self.model.config)

    @property
    @override
    def identity(self) -> dict[str, Any]:
        adapter = {"adapter": storage.content_digest(self.adapter)} if self.adapter else {}
        # Release 0.1 showed these models larger frames, and ignored a `size`.
        pixels = {"pixels": "bounded"} if is_qwen_vl(self.model.config) else {}
        return super().identity | {"model": self.model.identity} | adapter | pixels

    @override
    def load(self, device: str, gpus: float) -> LoadedScorer[Any]:
        from deconfound.scoring.loading import load_model
        from deconfound.scoring.model_scorer import ModelScorer

        network, processor = load_model(self.model, self.settings, device, gpus)
        if self.adapter and self.settings.lora:
            from deconfound.scoring.lora import load_adapter

            load_adapter(network, self.settings.lora, self.adapter)
        return ModelScorer(network, processor, self.settings)

    def outdated(self, rows: pa.Table) -> list[int]:
        """Finds release 0.1's rows with open reasoning, a cut passage or half precision.

        That release also scored models that lack weights, so the model is examined first.
        """
        is_old = pc.and_(rows["logp"].is_valid(), rows["shown"].is_null())
        if not pc.any(is_old).as_py():
            return []
        is_wrong = pc.or_(rows["is_cut"], pc.not_equal(rows["precision"], "float32"))
        is_wrong = is_old if self._examine()["opens_reasoning"] else pc.and_(is_old, is_wrong)
        return pc.indices_nonzero(is_wrong).to_pylist()

    def _examine(self) -> dict[str, Any]:
        """Checks the weights and the processor, and finds `opens_reasoning`. Raises InputError."""

        def examine() -> dict[str, Any]:
            from deconfound.scoring.chat import Chat
            from deconfound.scoring.loading import load_model

            network, processor = load_model(self.model, self.settings, "meta")
            chat = Chat(processor, network.config, self.settings)
            return {"opens_reasoning": chat.opens_reasoning}

        return self.check(self.model, ["scorer", self.settings.processor], examine)
