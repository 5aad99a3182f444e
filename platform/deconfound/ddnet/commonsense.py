"""Writes commonsense sentences for captions with a model such as COMET, as an extraction stage."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import transformers

from deconfound import pretrained
from deconfound.data.events import RELATIONS, Relation
from deconfound.ddnet.requests import EventBatch
from deconfound.devices import in_fitting_parts
from deconfound.hub import Pinned
from deconfound.kernels import with_fast_layers

_ASKED: dict[str, Relation] = {
    "xNeed": "before",
    "xIntent": "intent",
    "xWant": "intent",
    "xReact": "after",
    "xEffect": "after",
}
"""ATOMIC's relations, each with the one that KM-BART takes it for."""
_MOST_TOKENS = 24


class CommonsenseWriter:
    """Asks for one sentence for each caption and each of ATOMIC's five relations, greedily."""

    def __init__(self, model: Pinned, prompt: str, device: str) -> None:
        source, self._prompt = (model.name, "kmbart.generator"), prompt
        self._tokenizer = pretrained.load_reader(
            transformers.AutoTokenizer, *source, **model.arguments
        )
        kind = transformers.AutoModelForSeq2SeqLM
        network = pretrained.load_network(kind, *source, dtype=torch.float32, **model.arguments)
        self._model = with_fast_layers(network).to(device).eval()

    def load(self, batch: EventBatch) -> EventBatch:
        """Passes the batch on, since it has nothing to decode."""
        return batch

    def compute(self, loaded: Iterator[EventBatch]) -> Iterator[dict[str, Any]]:
        """Yields each caption's sentences, by relation."""
        for batch in loaded:
            prompts = [
                self._prompt.replace("{relation}", name).replace("{caption}", event.text)
                for event in batch.events
                for name in _ASKED
            ]
            written = iter(in_fitting_parts(self._write, prompts))
            for key in batch.keys:
                row: dict[str, list[str]] = {relation: [] for relation in RELATIONS}
                for relation in _ASKED.values():
                    # COMET writes "none" where a relation does not apply.
                    if (text := next(written)) not in ("", "none", *row[relation]):
                        row[relation].append(text)
                yield {"key": key, **row}

    def _write(self, prompts: Sequence[str]) -> list[str]:
        inputs = self._tokenizer(list(prompts), padding=True, truncation=True, return_tensors="pt")
        tokens = self._model.generate(
            **inputs.to(self._model.device),
            max_new_tokens=_MOST_TOKENS,
            num_beams=1,
            do_sample=False,
        )
        texts = self._tokenizer.batch_decode(tokens, skip_special_tokens=True)
        return [" ".join(text.split()) for text in texts]
