"""Fine-tunes the scorer itself with LoRA, on the letter of the right answer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.torch
import torch
from peft import LoraConfig, inject_adapter_in_model

from deconfound import storage
from deconfound.data.questions import Context
from deconfound.errors import MediaError
from deconfound.scoring.chat_scorer import letter_sums
from deconfound.scoring.model_scorer import ModelScorer
from deconfound.scoring.prompt import Ask, read_material
from deconfound.scoring.recompute import recompute_layers
from deconfound.scoring.settings import LoraSettings

_NOT_LANGUAGE = re.compile(r"vis(ion|ual)|image|video|audio|connector|projector|lm_head")


@dataclass(frozen=True)
class TuningExample:
    """A context with its questions, which share one pass as they do in scoring."""

    context: Context
    asks: list[Ask]
    labels: list[int]


def add_adapter(model: Any, settings: LoraSettings, seed: int = 0) -> None:
    """Freeze the model, and add float32 updates that start at zero."""
    from transformers.pytorch_utils import Conv1D

    layers = {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear | Conv1D) and not _NOT_LANGUAGE.search(name)
    }
    config = LoraConfig(
        r=settings.rank,
        lora_alpha=settings.alpha,
        target_modules="|".join(map(re.escape, layers)),
        fan_in_fan_out=any(isinstance(layer, Conv1D) for layer in layers.values()),
    )
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        inject_adapter_in_model(config, model)
    for parameter in _adapter(model).values():
        parameter.data = parameter.data.float()


def adapter_bytes(model: Any) -> bytes:
    """Returns the LoRA weights as a safetensors file."""
    return safetensors.torch.save({name: p.detach().cpu() for name, p in _adapter(model).items()})


def load_adapter(model: Any, settings: LoraSettings, location: str) -> None:
    """Adds the LoRA weights stored at `location` to a model."""
    add_adapter(model, settings)
    weights = safetensors.torch.load(storage.read_bytes(location))
    for name, parameter in _adapter(model).items():
        parameter.data.copy_(weights[name])
    model.eval()


def _adapter(model: Any) -> dict[str, torch.nn.Parameter]:
    return {name: parameter for name, parameter in model.named_parameters() if "lora_" in name}


class LetterTuning:
    """LoRA's training objective. An example whose media cannot be read teaches nothing."""

    def __init__(
        self,
        scorer: ModelScorer,
        frames: int,
        examples: Sequence[TuningExample],
        holdout: Sequence[TuningExample],
    ) -> None:
        self.model = scorer.model
        recompute_layers(self.model)  # else one video's activations fill a large GPU
        self._scorer, self._frames, self._examples, self._holdout = (
            scorer,
            frames,
            examples,
            holdout,
        )
        self.lengths, self.holdout_lengths = np.ones(len(examples)), np.ones(len(holdout))
        self.weights = np.array([len(example.asks) for example in examples])
        self.errors: dict[int, str] = {}

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Returns AdamW's one group, the adapter's weights."""
        return [{"params": list(_adapter(self.model).values())}]

    def loss(self, indices: np.ndarray) -> torch.Tensor:
        """Sums the negative log-probability of these examples' right letters."""
        total = torch.zeros((), device=self.model.device, requires_grad=True)
        for i in indices:
            try:
                total = total - sum(logp[label] for logp, label in self._letters(self._examples[i]))
            except MediaError as error:
                self.errors[int(i)] = str(error)
        return total

    def holdout(self, indices: np.ndarray) -> dict[str, float]:
        """Sums the loss and accuracy of these holdout examples, over their options' letters."""
        answers = []
        for i in indices:
            try:
                answers += self._letters(self._holdout[i])
            except MediaError as error:
                self.errors[len(self._examples) + int(i)] = str(error)
        return letter_sums(answers)

    def _letters(self, example: TuningExample) -> list[tuple[torch.Tensor, int]]:
        scorer = self._scorer
        encoded = scorer.encode(read_material(example.context, self._frames), example.asks)
        return [
            (scorer.letter_logp(logits, len(example.asks[i].options)), example.labels[i])
            for group in encoded.groups
            for i, logits in zip(group.positions, scorer.logits(group), strict=True)
        ]
