"""Text to tokens and back, with markers for the parts of an event and a token for each person."""

import re
from collections.abc import Sequence

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from transformers import AddedToken, PreTrainedTokenizerBase, PreTrainedTokenizerFast

from deconfound.data.events import MAX_TAG, RELATIONS, TAG
from deconfound.ddnet.settings import MODALITIES
from deconfound.errors import InputError

_TAG_WITH_SPACE = re.compile(rf"\s*{TAG.pattern}")
_TAG_TOKEN = re.compile(r"<\|([0-9]+)\|>")
_ANY_TOKEN = re.compile(r"<\|(\w+)\|>")


class Vocabulary:
    """A tokenizer with DDNet's tokens added to it.

    With `tagged`, each box has a token, which its region carries. Unless `reads_tags` is off, a
    number that stands alone becomes that token too. Without images, numbers stay text.
    """

    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, *, tagged: bool, reads_tags: bool = True
    ) -> None:
        if tokenizer.eos_token_id is None:
            raise InputError(
                f"{tokenizer.name_or_path} has no end-of-text token, so it cannot finish a "
                "sentence. Set ddnet.backbone to a causal or encoder-decoder language model."
            )
        self.tokenizer = tokenizer
        self.reads_tags = tagged and reads_tags
        self.end: int = tokenizer.eos_token_id
        markers = [*MODALITIES, *RELATIONS]
        tags = [str(number) for number in range(1, MAX_TAG + 1)] if tagged else []
        plain = self._tokenize([f" {name}" for name in markers + tags])
        tokenizer.add_tokens([f"<|{name}|>" for name in markers], special_tokens=True)
        tokenizer.add_tokens([AddedToken(f"<|{name}|>", normalized=False) for name in tags])
        self._ids = {
            name: tokenizer.convert_tokens_to_ids(f"<|{name}|>") for name in markers + tags
        }
        self.spellings: dict[int, list[int]] = dict(zip(self._ids.values(), plain, strict=True))
        """Each added token's name in the original tokens, from which its embedding starts."""

    def __len__(self) -> int:
        return len(self.tokenizer)

    def token(self, name: str | int) -> int:
        """Returns the marker of a modality or relation, or the token of a person tag."""
        return self._ids[str(name)]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Returns each text's tokens."""
        # Text that spells out one of our tokens must not become that token.
        spaced = [" " + _ANY_TOKEN.sub(r"\1", text) for text in texts]
        if self.reads_tags:
            spaced = [_TAG_WITH_SPACE.sub(r"<|\1|>", text) for text in spaced]
        return self._tokenize(spaced)

    def decode(self, tokens: Sequence[int]) -> str:
        """Returns the text of tokens, with person tags as numbers."""
        text = self.tokenizer.decode(list(tokens), skip_special_tokens=True)
        return " ".join(_TAG_TOKEN.sub(r" \1", text).split())

    def _tokenize(self, texts: list[str]) -> list[list[int]]:
        if not texts:
            return []
        encoded = self.tokenizer(
            texts, add_special_tokens=False, return_attention_mask=False, verbose=False
        )
        return encoded["input_ids"]


def word_tokenizer(words: Sequence[str]) -> PreTrainedTokenizerFast:
    """Returns a tokenizer of whole words, for models that are trained from scratch."""
    ids = {word: index for index, word in enumerate(["<unk>", "</s>", *words])}
    tokenizer = Tokenizer(models.WordLevel(ids, unk_token="<unk>"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, unk_token="<unk>", eos_token="</s>")
