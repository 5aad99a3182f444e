"""Builds the generator on a pretrained language model."""

from collections.abc import Mapping
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from deconfound import pretrained
from deconfound.ddnet.model import Generator
from deconfound.ddnet.settings import LengthSettings, Modality
from deconfound.ddnet.vocabulary import Vocabulary
from deconfound.hub import Pinned

_SETTING = "ddnet.backbone"


def build_generator(
    backbone: Pinned,
    lengths: LengthSettings,
    feature_width: int,
    dictionaries: Mapping[Modality, torch.Tensor],
    seed: int,
    reads_tags: bool = True,
) -> Generator:
    """Builds a generator on the CPU, so that every worker starts from the same weights.

    Width 0 means no images.
    """
    network = load_backbone(backbone)
    vocabulary = load_vocabulary(backbone, tagged=feature_width > 0, reads_tags=reads_tags)
    torch.manual_seed(seed)
    return Generator(network, vocabulary, feature_width, dictionaries, lengths)


def model_family(config: Any) -> Any:
    """Returns the transformers class that loads a backbone with this config."""
    return AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM


def load_backbone(backbone: Pinned, device_map: str | None = None) -> Any:
    """Loads the pretrained language model.

    Raises InputError. On the device `meta` the weights are checked and not read.
    """
    with pretrained.explaining(backbone.name, _SETTING):
        config = AutoConfig.from_pretrained(backbone.name, **backbone.arguments)
    how: dict[str, Any] = {"dtype": torch.float32, "device_map": device_map, **backbone.arguments}
    return pretrained.load_network(model_family(config), backbone.name, _SETTING, **how)


def load_vocabulary(backbone: Pinned, *, tagged: bool, reads_tags: bool = True) -> Vocabulary:
    """Loads the backbone's tokenizer with our markers and, if `tagged`, person tags."""
    tokenizer = pretrained.load_reader(AutoTokenizer, backbone.name, _SETTING, **backbone.arguments)
    return Vocabulary(tokenizer, tagged=tagged, reads_tags=reads_tags)
