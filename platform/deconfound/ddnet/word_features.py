"""A text encoder's embedding of single words, for the event and place dictionaries."""

from collections.abc import Sequence

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from deconfound.errors import InputError
from deconfound.hub import Pinned
from deconfound.kernels import with_fast_layers

_WORDS_IN_A_BATCH = 128


@torch.inference_mode()
def embed_words(words: Sequence[str], encoder: Pinned, device: torch.device) -> np.ndarray:
    """(words, width): each word encoded alone, as the mean last state of its pieces."""
    try:
        tokenizer = AutoTokenizer.from_pretrained(encoder.name, **encoder.arguments)
        network = AutoModel.from_pretrained(encoder.name, dtype=torch.float32, **encoder.arguments)
    except (OSError, ValueError) as error:
        raise InputError(
            f"ddnet.text_encoder: {encoder.name} does not load ({str(error).splitlines()[0]}). "
            "Name an encoder such as google-bert/bert-base-uncased."
        ) from None
    if network.config.is_encoder_decoder or tokenizer.pad_token is None:
        raise InputError(
            f"ddnet.text_encoder: {encoder.name} is not a text encoder. Name one such as "
            "google-bert/bert-base-uncased."
        )
    network = with_fast_layers(network).to(device).eval()
    embedded = []
    for first in range(0, len(words), _WORDS_IN_A_BATCH):
        inputs = tokenizer(
            list(words[first : first + _WORDS_IN_A_BATCH]),
            padding=True,
            truncation=True,
            return_special_tokens_mask=True,
            return_tensors="pt",
        ).to(device)
        pieces = (1 - inputs.pop("special_tokens_mask"))[..., None]
        states = network(**inputs).last_hidden_state
        embedded.append((states * pieces).sum(1) / pieces.sum(1).clamp(min=1))
    return torch.cat(embedded).cpu().numpy()
