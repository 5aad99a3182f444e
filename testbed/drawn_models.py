"""Small untrained models for the drawn events, for studies and tests that need many runs."""

from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

from deconfound.data.drawn import events as drawn_events
from deconfound.ddnet.vocabulary import word_tokenizer
from deconfound.ddnet.words import frequent_words

_HEAD_WIDTH = 16


def drawn_tokenizer(task: drawn_events.Task = drawn_events.EASY) -> PreTrainedTokenizerFast:
    """Knows every word that drawn events use."""
    texts = []
    for scene in drawn_events.scenes(500, "val", 0, task):
        described = drawn_events.describe(scene)
        texts += [described["event"], described["place"]]
        texts += [text for own in drawn_events.infer(scene).values() for text in own]
    return word_tokenizer(frequent_words(texts, 1000))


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
