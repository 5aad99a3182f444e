"""A trained DDNet as a folder of safetensors and JSON, which needs no download to load."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.numpy
import safetensors.torch
import torch
from transformers import AutoConfig, AutoTokenizer

from deconfound import storage, versions
from deconfound.ddnet.backbone import model_family
from deconfound.ddnet.model import Generator
from deconfound.ddnet.router import Router
from deconfound.ddnet.routing import Policy
from deconfound.ddnet.settings import DESCRIPTION, MODALITIES, DDNetSettings
from deconfound.ddnet.vocabulary import Vocabulary
from deconfound.errors import InputError
from deconfound.kernels import with_fast_layers

_OWN_FILES = (DESCRIPTION, "model.safetensors", "router.safetensors")
_WEIGHTS, _ROUTER = _OWN_FILES[1:]
BACKBONE = "backbone"


@dataclass(frozen=True)
class TrainedModel:
    """All that is needed to generate for new events."""

    generator: Generator
    """With its dictionaries."""
    policy: Policy
    settings: DDNetSettings
    regions: dict[str, Any] | None
    """How its region features were made, which new images must match. None without images."""

    def files(self) -> dict[str, bytes]:
        """Returns the saved model's files, by path within its folder."""
        router = self.policy.router
        description = {
            "format": versions.DDNET.version,
            "method": "ddnet",
            "ddnet": self.settings.model_dump(mode="json"),
            "seed": self.policy.seed,
            "feature_width": self.generator.feature_width,
            "regions": self.regions,
            "router_words": router.words if router else None,
        }
        files = {
            DESCRIPTION: json.dumps(description, indent=1).encode(),
            _WEIGHTS: safetensors.torch.save(weights_of(self.generator)),
        }
        if router:
            files[_ROUTER] = safetensors.numpy.save(router.arrays)
        with tempfile.TemporaryDirectory() as scratch:
            self.generator.backbone.config.save_pretrained(scratch)
            self.generator.vocabulary.tokenizer.save_pretrained(scratch)
            for name in storage.list_files(scratch):
                files[f"{BACKBONE}/{name}"] = Path(scratch, name).read_bytes()
        return files


def describe(folder: str) -> dict[str, Any]:
    """Returns the contents of a model's ddnet.json. Raises InputError."""
    description = json.loads(storage.read_text(storage.join(folder, DESCRIPTION)))
    if description.get("method") != "ddnet":
        raise InputError(f"{folder} is not a DDNet model. Check the path.")
    versions.DDNET.check(description["format"], folder)
    description["ddnet"].setdefault("tags", True)  # as every model of format 1 does
    return description


def load(folder: str, device: str = "cpu") -> TrainedModel:
    """Reads what `TrainedModel.files` wrote. Raises InputError."""
    description = describe(folder)
    settings, width = DDNetSettings(**description["ddnet"]), description["feature_width"]
    with tempfile.TemporaryDirectory() as scratch:
        for name in storage.list_files(storage.join(folder, BACKBONE)):
            Path(scratch, name).write_bytes(_read(folder, f"{BACKBONE}/{name}"))
        config = AutoConfig.from_pretrained(scratch)
        tokenizer = AutoTokenizer.from_pretrained(scratch)
    vocabulary = Vocabulary(tokenizer, tagged=width > 0, reads_tags=bool(settings.tags))
    weights = safetensors.torch.load(_read(folder, _WEIGHTS))
    keys = {modality: f"intervention.attention.{modality}.entries" for modality in MODALITIES}
    dictionaries = {modality: weights[key] for modality, key in keys.items() if key in weights}
    network = model_family(config).from_config(config, dtype=torch.float32)
    generator = Generator(network, vocabulary, width, dictionaries, settings.lengths)
    for name, tensor in _distinct_tensors(generator).items():
        tensor.copy_(weights[name])
    router = None
    if (words := description["router_words"]) is not None:
        router = Router(words, safetensors.numpy.load(_read(folder, _ROUTER)))
    policy = Policy(settings.routing, tuple(dictionaries), description["seed"], router)
    generator = with_fast_layers(generator).to(device).eval()
    return TrainedModel(generator, policy, settings, description["regions"])


def digest(folder: str) -> str:
    """Stands for everything in a model's folder that affects what it writes."""
    names = [n for n in storage.list_files(folder, True) if n.startswith((BACKBONE, *_OWN_FILES))]
    return storage.digest([storage.content_digest(storage.join(folder, name)) for name in names])


def _read(folder: str, name: str) -> bytes:
    try:
        return storage.read_bytes(storage.join(folder, name))
    except FileNotFoundError:
        raise InputError(f"{folder} has no {name}. Copy the model's whole folder.") from None


def weights_of(model: Generator) -> dict[str, torch.Tensor]:
    """Returns a generator's state as safetensors takes it."""
    return {name: tensor.cpu().contiguous() for name, tensor in _distinct_tensors(model).items()}


def _distinct_tensors(model: Generator) -> dict[str, torch.Tensor]:
    """Returns the state, with tied weights under their first name alone."""
    first: dict[int, tuple[str, torch.Tensor]] = {}
    for name, tensor in model.state_dict().items():
        first.setdefault(tensor.data_ptr(), (name, tensor))
    return dict(first.values())
