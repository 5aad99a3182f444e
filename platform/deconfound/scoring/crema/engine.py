"""CREMA at work: scoring decoded clips, and learning from stored features."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import Any

import numpy as np
import safetensors.torch
import torch
import transformers

from deconfound import pretrained, storage
from deconfound.data.questions import Context, Question
from deconfound.devices import in_fitting_parts, to_device
from deconfound.errors import InputError
from deconfound.hub import Pinned
from deconfound.kernels import with_fast_layers
from deconfound.scoring.chat import Chat, Prompts
from deconfound.scoring.chat_scorer import ChatScorer, Encoded, letter_sums
from deconfound.scoring.clip_encoder import ClipEncoder
from deconfound.scoring.clip_features import FeatureKind
from deconfound.scoring.crema.model import Crema, Features
from deconfound.scoring.loading import keep_in_float32, weights_type
from deconfound.scoring.prompt import SAMPLE_RATE, Ask, Material, read_material
from deconfound.scoring.settings import ScorerSettings

_PROMPTS_A_PASS = 16


class CremaEngine(ChatScorer):
    """BLIP-2 with CREMA's branches, which are untrained until `load_trained`."""

    def __init__(
        self,
        model: Pinned,
        settings: ScorerSettings,
        kinds: Mapping[str, FeatureKind],
        device: str,
        seed: int = 0,
    ) -> None:
        source, self._kinds = (model.name, "scorer.model"), kinds
        processor = pretrained.load_reader(transformers.AutoProcessor, *source, **model.arguments)
        how = {"dtype": weights_type(settings, device), "device_map": device, **model.arguments}
        blip = pretrained.load_network(transformers.Blip2ForConditionalGeneration, *source, **how)
        with_fast_layers(blip).eval()
        super().__init__(
            Chat(processor.tokenizer, blip.language_model.config, settings), model.name
        )
        keep_in_float32(blip.get_output_embeddings(), sorted(set(self._tokens)))
        self._encoders = {
            name: ClipEncoder.load(kind, device)
            if kind.medium == "audio"
            else ClipEncoder(kind, blip.vision_model, processor.image_processor)
            for name, kind in kinds.items()
        }
        widths = {
            name: own(own.prepare(np.zeros(SAMPLE_RATE, np.float32))).shape[-1]
            if kinds[name].medium == "audio"
            else None
            for name, own in self._encoders.items()
        }
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            rank = settings.crema.rank if settings.crema else None
            self.model = Crema(blip, processor.tokenizer, widths, rank).eval()

    @property
    def precision(self) -> str:
        """Returns the name of the language model's type."""
        return str(self.model.language.dtype).removeprefix("torch.")

    def trained_weights(self) -> dict[str, torch.Tensor]:
        """Returns all that training changes."""
        return {name: p.data for name, p in self.model.named_parameters() if p.requires_grad}

    def load_trained(self, location: str) -> None:
        """Reads a file of `trained_weights`. Raises InputError if it has other modalities."""
        stored, own = safetensors.torch.load(storage.read_bytes(location)), self.trained_weights()
        if {k: v.shape for k, v in stored.items()} != {k: v.shape for k, v in own.items()}:
            raise InputError(
                "scorer.crema: the model was trained with other modalities or sizes. Use the "
                "scorer.inputs and scorer.crema of its training."
            )
        for name, weight in own.items():
            weight.copy_(stored[name])

    def encode(self, material: Material, asks: Sequence[Ask]) -> Encoded:
        """Tokenises the text, which is cut to T5's limit whatever the media adds to it."""
        text = super().encode(Material(subtitles=material.subtitles, text=material.text), asks)
        return replace(text, groups=[replace(group, material=material) for group in text.groups])

    @torch.inference_mode()
    def _token_logp(self, groups: Iterator[Prompts]) -> Iterator[list[float]]:
        shown, media = None, torch.empty(0)
        for group in groups:
            if group.material is not shown:
                shown, media = (
                    group.material,
                    self.model.media_tokens(self._features(group.material)),
                )
            for prompts in batched(group.ids, _PROMPTS_A_PASS, strict=False):
                yield from in_fitting_parts(partial(self._after, media), prompts)

    def _after(self, media: torch.Tensor, prompts: Sequence[list[int]]) -> list[list[float]]:
        logits = self.model([media] * len(prompts), prompts)
        return logits.float().log_softmax(-1)[:, self._tokens].tolist()

    def _features(self, material: Material) -> Features:
        frames = [
            *(material.clip.frames if material.clip else ()),
            *map(np.asarray, material.images),
        ]
        raw: list[Any] = [frames or None, *(clip.frames for clip in material.more_clips)]
        pictures = [name for name, kind in self._kinds.items() if kind.medium == "video"]
        inputs = dict.fromkeys(self._kinds, material.audio) | dict.fromkeys(pictures)
        inputs |= dict(zip(pictures, raw, strict=False))
        return {
            name: encoder(encoder.prepare(own))
            for name, encoder in self._encoders.items()
            if (own := inputs[name]) is not None
        }


class CremaTuning:
    """CREMA's objective: the right letter's log-probability, from stored features."""

    def __init__(
        self,
        engine: CremaEngine,
        features: Mapping[str, Callable[[Context], np.ndarray | None]],
        questions: Sequence[Question],
        holdout: Sequence[Question],
    ) -> None:
        """A question that is too long for the model teaches nothing."""
        self.model, self._engine, self._features = engine.model, engine, features
        self._training, self._holdout = map(self._with_prompts, (questions, holdout))
        self.lengths, self.holdout_lengths = (
            np.array([len(ids) for _, ids in part]) for part in (self._training, self._holdout)
        )
        self.weights = np.ones(len(self.lengths))

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Returns AdamW's one group: every branch, and the fusion layer."""
        return [{"params": [p for p in self.model.parameters() if p.requires_grad]}]

    def loss(self, indices: np.ndarray) -> torch.Tensor:
        """Sums the negative log-probability of these questions' right letters."""
        answers = self._letters([self._training[i] for i in indices])
        # A modality that no clip of a batch has gives no gradient in its turn.
        nothing = torch.zeros((), device=self.model.language.device, requires_grad=True)
        return sum((-logp[label] for logp, label in answers), nothing)

    def holdout(self, indices: np.ndarray) -> dict[str, float]:
        """Sums the loss and accuracy of these holdout questions, over their options' letters."""
        return letter_sums(self._letters([self._holdout[i] for i in indices]))

    def _with_prompts(self, questions: Sequence[Question]) -> list[tuple[Question, list[int]]]:
        found = []
        for question in questions:
            text = read_material(question.context.without_media(), 1)
            encoded = self._engine.encode(text, [Ask(question.text, question.options)])
            found += [(question, group.ids[0]) for group in encoded.groups]
        return found

    def _letters(self, batch: list[tuple[Question, list[int]]]) -> list[tuple[torch.Tensor, int]]:
        device, media = self.model.language.device, {}
        for context in dict.fromkeys(question.context for question, _ in batch):
            stored = ((name, read(context)) for name, read in self._features.items())
            found = {name: to_device(own, device) for name, own in stored if own is not None}
            media[context] = self.model.media_tokens(found)
        logits = self.model([media[q.context] for q, _ in batch], [ids for _, ids in batch])
        return [
            (self._engine.letter_logp(own, len(question.options)), question.answer or 0)
            for own, (question, _) in zip(logits, batch, strict=True)
        ]
