"""Writes subtitles with Whisper for clips that have none, as an extraction stage."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from deconfound.data.media.audio import read_audio
from deconfound.hub import Pinned
from deconfound.scoring.clip_features import ClipUnit
from deconfound.scoring.prompt import SAMPLE_RATE

COLUMNS = pa.schema({"text": pa.string()})
_SILENCE = 1e-3
"""Whisper makes up words for silence, so sound whose peak is below this is not given to it."""
_WINDOW_SECONDS = 30


class Transcriber:
    """Runs Whisper, as an extraction stage."""

    def __init__(self, model: Pinned, device: str) -> None:
        import transformers

        from deconfound import pretrained
        from deconfound.kernels import with_fast_layers

        source = model.name, "scorer.transcriber"
        self._processor = pretrained.load_reader(
            transformers.AutoProcessor, *source, **model.arguments
        )
        how: dict[str, Any] = {
            "dtype": "float32" if device == "cpu" else "float16",
            **model.arguments,
        }
        whisper = pretrained.load_network(transformers.AutoModelForSpeechSeq2Seq, *source, **how)
        self._model = with_fast_layers(whisper.to(device).eval())

    def load(self, unit: ClipUnit) -> tuple[str, Any]:
        """Returns a sound's key and features, which are None for silence."""
        assert unit.context.audio
        samples = read_audio(unit.context.audio, SAMPLE_RATE, unit.context.start, unit.context.end)
        if samples is None or np.abs(samples).max(initial=0) < _SILENCE:
            return unit.keys[0], None
        is_long = len(samples) > _WINDOW_SECONDS * SAMPLE_RATE
        return unit.keys[0], self._processor.feature_extractor(
            samples,
            sampling_rate=SAMPLE_RATE,
            truncation=False,
            padding="longest" if is_long else "max_length",
            return_attention_mask=True,
            return_tensors="pt",
        )

    def compute(self, loaded: Iterator[tuple[str, Any]]) -> Iterator[dict[str, str]]:
        """Yields each sound's transcript."""
        for key, features in loaded:
            text = ""
            if features is not None:
                inputs = features.to(self._model.device, self._model.dtype)
                tokens = self._model.generate(**inputs, return_timestamps=True)
                text = self._processor.batch_decode(tokens, skip_special_tokens=True)[0]
            yield {"key": key, "text": " ".join(text.split())}
