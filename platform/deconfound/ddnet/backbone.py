"""Builds the generator on a pretrained language model."""

from collections.abc import Mapping
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from deconfound.ddnet.model import Generator
from deconfound.ddnet.settings import LengthSettings, Modality
from deconfound.ddnet.vocabulary import Vocabulary
from deconfound.errors import InputError
from deconfound.hub import Pinned


def build_generator(
    backbone: Pinned,
    lengths: LengthSettings,
    feature_width: int,
    dictionaries: Mapping[Modality, torch.Tensor],
    seed: int,
) -> Generator:
    """On the CPU, so that every worker starts from the same weights. Width 0 means no images."""
    try:
        config = AutoConfig.from_pretrained(backbone.name, **backbone.arguments)
        network = model_family(config).from_pretrained(
            backbone.name, dtype=torch.float32, **backbone.arguments
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"ddnet.backbone: {backbone.name} does not load as a language model "
            f"({str(error).splitlines()[0]}). Name one such as openai-community/gpt2."
        ) from None
    vocabulary = load_vocabulary(backbone, tagged=feature_width > 0)
    torch.manual_seed(seed)
    return Generator(network, vocabulary, feature_width, dictionaries, lengths)


def model_family(config: Any) -> Any:
    return AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM


def load_vocabulary(backbone: Pinned, *, tagged: bool) -> Vocabulary:
    try:
        tokenizer = AutoTokenizer.from_pretrained(backbone.name, **backbone.arguments)
    except (OSError, ValueError) as error:
        raise InputError(
            f"ddnet.backbone: the tokenizer of {backbone.name} does not load "
            f"({str(error).splitlines()[0]}). Save it beside the model."
        ) from None
    return Vocabulary(tokenizer, tagged=tagged)
