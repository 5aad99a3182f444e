"""Small untrained models for the drawn events, for studies and tests that need many runs."""

from pathlib import Path

import torch
from transformers import (
    BartConfig,
    BartForConditionalGeneration,
    GPT2Config,
    GPT2LMHeadModel,
    PreTrainedTokenizerFast,
)

from deconfound.data.drawn import events as drawn_events
from deconfound.ddnet.vocabulary import word_tokenizer
from deconfound.ddnet.words import frequent_words

_HEAD_WIDTH = 16


def drawn_tokenizer(task: drawn_events.Task = drawn_events.EASY) -> PreTrainedTokenizerFast:
    """Knows every word that drawn events use."""
    texts = []
    for scene in drawn_events.scenes(3000 if task.is_hard else 500, "val", 0, task):
        described = drawn_events.describe(scene)
        texts += [described["event"], described["place"]]
        texts += [text for own in drawn_events.infer(scene).values() for text in own]
    return word_tokenizer(frequent_words(texts, 1000))


def write_bart(folder: Path) -> str:
    tokenizer = drawn_tokenizer()
    tokenizer.add_special_tokens({"mask_token": "<mask>", "pad_token": "<pad>"})
    torch.manual_seed(0)
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 64}
    config = BartConfig(
        **{f"{half}_{key}": size for half in ("encoder", "decoder") for key, size in sizes.items()},
        **dict.fromkeys(
            ("eos_token_id", "bos_token_id", "decoder_start_token_id"), tokenizer.eos_token_id
        ),
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        forced_eos_token_id=None,
        d_model=32,
        dropout=0.0,
        init_std=0.1,
    )
    BartForConditionalGeneration(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def write_backbone(
    folder: Path,
    layers: int,
    width: int,
    seed: int = 0,
    task: drawn_events.Task = drawn_events.EASY,
) -> str:
    tokenizer = drawn_tokenizer(task)
    torch.manual_seed(seed)
    config = GPT2Config(
        vocab_size=len(tokenizer),
        n_positions=256,
        n_embd=width,
        n_layer=layers,
        n_head=width // _HEAD_WIDTH,
        bos_token_id=tokenizer.eos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    GPT2LMHeadModel(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
