"""The confounder dictionaries: each modality's most frequent objects in the training split."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
import torch
from transformers import AutoModel, AutoTokenizer

from deconfound.ddnet.region_store import Folder, RegionStore
from deconfound.ddnet.vocabulary import words_of
from deconfound.errors import InputError
from deconfound.evaluation.formats import as_csv
from deconfound.hub import Pinned
from deconfound.kernels import with_fast_linear

FORMAT = 1
_BUILT_AT_ONCE = 1000
_WORDS_IN_A_BATCH = 128
_NOUN_TAGS = ("NN", "NNS")
_BEFORE_VERBS = ("PRP", "RB", "WP")
"""Pronouns and adverbs."""
_PLAIN_WORD = re.compile(r"[^\W\d_][^\W\d_A-Z]+")
"""The tagger takes whatever it does not know for a noun, such as ATOMIC's PersonX."""


@dataclass(frozen=True)
class Dictionary:
    """Most frequent first, so a smaller dictionary is the head of a larger one."""

    names: list[str]
    counts: list[int]
    entries: np.ndarray
    """(entries, width)"""

    def head(self, size: int) -> "Dictionary":
        return Dictionary(self.names[:size], self.counts[:size], self.entries[:size])

    def as_csv(self) -> bytes:
        rows = zip(range(1, len(self.names) + 1), self.names, self.counts, strict=True)
        return as_csv([("rank", "confounder", "count"), *rows]).encode()

    def save(self, folder: Folder) -> None:
        listing = {"format": FORMAT, "names": self.names, "counts": self.counts}
        folder.write("names.json", json.dumps(listing).encode())
        folder.write("entries.safetensors", safetensors.numpy.save({"entries": self.entries}))

    @classmethod
    def load(cls, folder: Folder) -> "Dictionary":
        listing = json.loads(folder.read("names.json"))
        entries = safetensors.numpy.load(folder.read("entries.safetensors"))["entries"]
        return cls(listing["names"], listing["counts"], entries)


def stored_size(confounders: int) -> int:
    """How many entries to build, so that one build serves a whole sweep over N."""
    return _BUILT_AT_ONCE * math.ceil(confounders / _BUILT_AT_ONCE)


def image_dictionary(images: Iterable[str], regions: RegionStore, size: int) -> Dictionary:
    """The mean region feature of each class. An image counts once, however many events it has."""
    stored = [regions.images[image] for image in dict.fromkeys(images)]
    rows: dict[str, list[int]] = defaultdict(list)
    for image in stored:
        for tag, name in enumerate(image.names, 1):
            if name:
                rows[name].append(image.first_row + tag)
    if not rows:
        rows["whole image"] = [image.first_row for image in stored]
    names, counts = _most_frequent(Counter({name: len(own) for name, own in rows.items()}), size)
    means = [regions.mean_feature(rows[name]) for name in names]
    return Dictionary(names, counts, np.array(means, np.float32))


def text_dictionary(
    texts: Sequence[str], encoder: Pinned, size: int, device: torch.device
) -> Dictionary:
    """The encoder's embedding of each noun; of each word, if the texts have no nouns at all."""
    found = count_nouns(texts) or Counter(word for text in texts for word in words_of(text))
    names, counts = _most_frequent(found, size)
    return Dictionary(names, counts, embed_words(names, encoder, device))


def count_nouns(texts: Iterable[str]) -> Counter[str]:
    """Common nouns, by the English lexicon that TextBlob ships."""
    from textblob.en.taggers import PatternTagger

    tagger = PatternTagger()
    counts: Counter[str] = Counter()
    for text, repeats in Counter(texts).items():
        after_subject = False
        for word, tag in tagger.tag(text):
            is_name = word.isalpha() and len(word) > 1 and not _PLAIN_WORD.fullmatch(word)
            # A lexicon cannot tell "2 watches a film" from two watches; in an event it is a verb.
            is_verb = tag == "NNS" and after_subject
            if tag in _NOUN_TAGS and _PLAIN_WORD.fullmatch(word) and not is_verb:
                counts[word.lower()] += repeats
            # The tagger takes the s of a possessive for a pronoun.
            after_subject = word.isdigit() or is_name or (tag in _BEFORE_VERBS and word != "s")
    return counts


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
    network = with_fast_linear(network).to(device).eval()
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


def _most_frequent(counts: Counter[str], size: int) -> tuple[list[str], list[int]]:
    names = sorted(counts, key=lambda name: (-counts[name], name))[:size]
    return names, [counts[name] for name in names]
