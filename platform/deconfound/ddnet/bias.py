"""Modality-specific bias detection: equations 2 and 3."""

from collections.abc import Sequence

import numpy as np
import torch
from transformers import GPT2Config, GPT2LMHeadModel

from deconfound.data.events import Event
from deconfound.ddnet.examples import EncodedEvents
from deconfound.ddnet.model import Generator
from deconfound.ddnet.settings import BiasSettings, LengthSettings
from deconfound.ddnet.vocabulary import Vocabulary, word_tokenizer
from deconfound.ddnet.words import frequent_words
from deconfound.kernels import with_fast_layers

_HEAD_WIDTH = 32


def bias_vocabulary(
    events: Sequence[Event], size: int, *, tagged: bool, reads_tags: bool
) -> Vocabulary:
    """Builds one vocabulary for all three models, so that their likelihoods can be compared.

    It owes nothing to the backbone, so a change of backbone keeps the bias scores.
    """
    texts = (
        text
        for event in events
        for text in (event.text, event.place, *event.before, *event.intent, *event.after)
    )
    return Vocabulary(
        word_tokenizer(frequent_words(texts, size)), tagged=tagged, reads_tags=reads_tags
    )


def bias_model(
    settings: BiasSettings,
    vocabulary: Vocabulary,
    lengths: LengthSettings,
    feature_width: int,
    seed: int,
) -> Generator:
    """Returns an untrained Transformer f_m. The events that it is given decide its modality."""
    torch.manual_seed(seed)
    config = GPT2Config(
        vocab_size=len(vocabulary),
        n_positions=lengths.longest_context + lengths.sentence + 2,
        n_embd=settings.width,
        n_layer=settings.layers,
        n_head=settings.width // _HEAD_WIDTH,
        bos_token_id=vocabulary.end,
        eos_token_id=vocabulary.end,
    )
    model = Generator(GPT2LMHeadModel(config), vocabulary, feature_width, lengths=lengths)
    return with_fast_layers(model)


@torch.no_grad()
def bias_scores(model: Generator, events: EncodedEvents, indices: np.ndarray) -> np.ndarray:
    """Computes equation 2: the mean log-likelihood of each sentence of these events, given one
    modality.
    """
    return model([events.example(index) for index in indices]).mean.cpu().numpy()


def target_modality(scores: np.ndarray) -> np.ndarray:
    """Computes equation 3, from scores (sentences, 3) that are -inf for a modality that an event
    lacks.
    """
    return scores.argmax(axis=1)
