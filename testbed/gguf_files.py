"""SmolVLM as llama.cpp's two files, in float32: the language model and the vision tower."""

import json
from pathlib import Path

import gguf
import torch

_VISION_NAMES = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, 99)


def write(model, processor, folder: Path) -> Path:
    """Writes model.gguf, which it returns, and mmproj.gguf beside it."""
    _save(_language(model, processor, folder / "model.gguf"))
    _save(_vision(model, processor, folder / "mmproj.gguf"))
    return folder / "model.gguf"


def without_tiles(projector: Path) -> None:
    """Has build 9222 show a picture once. Otherwise it adds a tile, as later builds always do."""
    field = gguf.GGUFReader(projector, "r+").fields["clip.vision.preproc_image_size"]
    field.parts[field.data[0]][0] = 0


def _language(model, processor, file: Path) -> gguf.GGUFWriter:
    config, words = model.config.text_config, processor.tokenizer
    writer = gguf.GGUFWriter(file, "llama")
    sizes = {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "head_count": config.num_attention_heads,
        "head_count_kv": config.num_key_value_heads,
        "layer_norm_rms_eps": config.rms_norm_eps,
        "rope_freq_base": config.rope_parameters["rope_theta"],
    }
    tokens = words.convert_ids_to_tokens(list(range(config.vocab_size)))
    kinds = {True: gguf.TokenType.CONTROL, False: gguf.TokenType.NORMAL}
    vocabulary = {
        "tokenizer_model": "gpt2",
        "tokenizer_pre": "smollm",
        "token_list": tokens,
        "token_types": [kinds[i in words.added_tokens_decoder] for i in range(len(tokens))],
        "token_merges": [" ".join(pair) for pair in _merges(words)],
        "bos_token_id": words.bos_token_id,
        "eos_token_id": words.eos_token_id,
        "add_bos_token": False,
        "chat_template": processor.chat_template,
    }
    for key, value in (sizes | vocabulary).items():
        getattr(writer, f"add_{key}")(value)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    # transformers pairs a head's two halves for rotation, and llama.cpp its neighbours.
    pairing = torch.arange(config.head_dim).view(2, -1).T.flatten()
    weights = model.model.text_model.state_dict(prefix="model.")
    for name, weight in (weights | {"lm_head.weight": model.lm_head.weight}).items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weight = weight.unflatten(0, (-1, config.head_dim))[:, pairing].flatten(0, 1)
        writer.add_tensor(names.get_name(name, [".weight"]), weight.detach().numpy())
    return writer


def _merges(words) -> list[list[str]]:
    return json.loads(words.backend_tokenizer.to_str())["model"]["merges"]


def _vision(model, processor, file: Path) -> gguf.GGUFWriter:
    config, pictures = model.config.vision_config, processor.image_processor
    writer = gguf.GGUFWriter(file, "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type("idefics3")
    sizes = {
        "image_size": config.image_size,
        "preproc_image_size": config.image_size,
        "patch_size": config.patch_size,
        "block_count": config.num_hidden_layers,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "head_count": config.num_attention_heads,
        "attention_layernorm_eps": config.layer_norm_eps,
        "use_gelu": True,
        "image_mean": list(pictures.image_mean),
        "image_std": list(pictures.image_std),
        "projection_dim": model.config.text_config.hidden_size,
        "projector_scale_factor": model.config.scale_factor,
    }
    for key, value in sizes.items():
        getattr(writer, f"add_vision_{key}")(value)
    for name, weight in model.state_dict().items():
        if ".vision_model." in name or ".connector." in name:
            writer.add_tensor(_VISION_NAMES.get_name(name, [".weight", ".bias"]), weight.numpy())
    return writer


def _save(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
