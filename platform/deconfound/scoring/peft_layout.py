"""A LoRA adapter as PEFT saves one, so that other tools load it. Needs no torch."""

import json

import safetensors.numpy

from deconfound.scoring.settings import ScorerSettings

WEIGHTS, _CONFIG = "adapter_model.safetensors", "adapter_config.json"
_PREFIX, _OWN_ENDING, _PEFTS_ENDING = "base_model.model.", ".default.weight", ".weight"


def as_peft(adapter: bytes, settings: ScorerSettings, revision: str | None) -> dict[str, bytes]:
    """Returns the files of PEFT's folder, from weights named as in the tuned model."""
    assert settings.lora
    weights = safetensors.numpy.load(adapter)
    config = {
        "peft_type": "LORA",
        "base_model_name_or_path": settings.model,
        "revision": revision,
        "r": settings.lora.rank,
        "lora_alpha": settings.lora.alpha,
        "target_modules": sorted({name.partition(".lora_")[0] for name in weights}),
    }
    renamed = {_PREFIX + n.removesuffix(_OWN_ENDING) + _PEFTS_ENDING: w for n, w in weights.items()}
    return {
        WEIGHTS: safetensors.numpy.save(renamed),
        _CONFIG: json.dumps(config, indent=1).encode(),
    }


def from_peft(saved: bytes) -> bytes:
    """Undoes `as_peft`, given the file `WEIGHTS`."""
    weights = safetensors.numpy.load(saved).items()
    return safetensors.numpy.save(
        {n.removeprefix(_PREFIX).removesuffix(_PEFTS_ENDING) + _OWN_ENDING: w for n, w in weights}
    )
