"""Runs any transformers video, image or audio encoder over a clip, span by span."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import transformers

from deconfound import pretrained, storage
from deconfound.errors import InputError
from deconfound.kernels import with_fast_layers
from deconfound.scoring.clip_features import ClipUnit, FeatureKind, array_file
from deconfound.scoring.forward import Inputs, on_model
from deconfound.scoring.prompt import SAMPLE_RATE, read_material

_UNUSED = (*pretrained.ENCODER_UNUSED, "masked_spec_embed")
_FEWEST_SAMPLES = SAMPLE_RATE // 10
"""A shorter span is padded with silence, since convolutions need some length."""


class ClipEncoder:
    """A frozen encoder with its processor."""

    def __init__(self, kind: FeatureKind, network: Any, processor: Any) -> None:
        self._kind, self._network, self._processor = kind, network, processor

    @classmethod
    def load(cls, kind: FeatureKind, device: str) -> ClipEncoder:
        """Loads the encoder, or the tower of a model that has several. Raises InputError."""
        source, version = (kind.encoder.name, kind.setting), kind.encoder.arguments
        readers = [transformers.AutoImageProcessor, transformers.AutoVideoProcessor]
        reader = (
            transformers.AutoFeatureExtractor
            if kind.medium == "audio"
            else readers[kind.frames_a_span > 1]
        )
        with pretrained.explaining(*source):
            processor = reader.from_pretrained(kind.encoder.name, **version)
        if getattr(processor, "sampling_rate", SAMPLE_RATE) != SAMPLE_RATE:
            raise InputError(f"{kind.setting}: {source[0]} does not take 16 kHz. Name another.")
        whole = pretrained.load_network(transformers.AutoModel, *source, _UNUSED, **version)
        network = whole.get_encoder("image" if kind.medium == "video" else "audio")
        if network is whole and whole.config.is_encoder_decoder:
            network = whole.get_encoder()
        return cls(kind, with_fast_layers(network).to(device, torch.float32).eval(), processor)

    def prepare(self, raw: np.ndarray) -> Inputs:
        """Makes a batch of spans from frames [count, height, width, 3], or from samples."""
        kind, tensors = self._kind, {"return_tensors": "pt"}
        if kind.medium == "audio":
            size = -(-len(raw) // kind.spans)
            spans = np.pad(raw, (0, size * kind.spans - len(raw))).reshape(kind.spans, size)
            spans = np.pad(spans, ((0, 0), (0, max(0, _FEWEST_SAMPLES - size))))
            return self._processor(list(spans), sampling_rate=SAMPLE_RATE, **tensors)
        if kind.frames_a_span == 1:
            return self._processor(list(raw), input_data_format="channels_last", **tensors)
        return self._processor(np.split(raw, kind.spans), do_sample_frames=False, **tensors)

    @torch.no_grad()
    def __call__(self, inputs: Inputs) -> torch.Tensor:
        """Returns float16 [spans, tokens, width]. Raises InputError if they are not finite."""
        states = self._network(**on_model(self._network, inputs)).last_hidden_state
        if states.ndim == 4:  # a convolutional network's [spans, width, rows, columns]
            states = states.flatten(2).mT
        if self._kind.tokens:
            states = torch.nn.functional.adaptive_avg_pool1d(
                states.float().mT, self._kind.tokens
            ).mT
        if not (features := states.half()).isfinite().all():
            raise InputError(f"{self._kind.setting}: its features overflow float16. Name another.")
        return features


class FeatureExtractor:
    """Writes each clip's features as a float16 file. A row says only whether it has one."""

    def __init__(self, kind: FeatureKind, folder: str, device: str) -> None:
        self._kind, self._folder = kind, folder
        self._encoder = ClipEncoder.load(kind, device)

    def load(self, unit: ClipUnit) -> tuple[str, Any]:
        """Decodes and prepares a clip. Its inputs are None if it has no sound track."""
        material = read_material(unit.context, self._kind.spans * self._kind.frames_a_span)
        raw = (material.clip, *material.more_clips)[-1].frames if material.clip else material.audio
        return unit.keys[0], None if raw is None else self._encoder.prepare(raw)

    def compute(self, loaded: Iterator[tuple[str, Any]]) -> Iterator[dict[str, Any]]:
        """Yields a row for each clip, once its file is written."""
        for key, inputs in loaded:
            if inputs is not None:
                np.save(file := io.BytesIO(), self._encoder(inputs).cpu().numpy())
                storage.write_bytes(storage.join(self._folder, array_file(key)), file.getbuffer())
            yield {"key": key, "has_features": inputs is not None}
