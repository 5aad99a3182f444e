"""What the text alone shows of each option, as sparse features with a row for each option."""

import string
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from deconfound.data.questions import LETTERS, Question

CUES = {
    "words": "the option's words and punctuation",
    "length": "the option's length",
    "position": "the option's letter",
    "question": "the option's fit with the question's words",
    "others": "the option's likeness to the other options",
}
_BITS = 21
"""Words and pairs are hashed into 2 to this power of columns, so no vocabulary is kept."""
_QUESTION_WORDS = 20
"""So many of a question's last words are paired with each option."""
QUESTIONS_AT_ONCE = 25_000
_UNSPACED = r"([\p{Han}\p{Hiragana}\p{Katakana}])"
_PUNCTUATION = string.punctuation + "“”‘’…。，、？！"


@dataclass(frozen=True)
class Words:
    """The words of some texts, end to end."""

    owners: np.ndarray
    """The text that each is in."""
    hashes: np.ndarray
    names: dict[int, str]
    """By hash."""

    @classmethod
    def of(cls, texts: Sequence[str]) -> Words:
        """Cuts at spaces, and between Chinese and Japanese characters."""
        lowered = pc.utf8_lower(pa.array(texts, pa.large_string()))
        lists = pc.utf8_split_whitespace(pc.replace_substring_regex(lowered, _UNSPACED, r" \1 "))
        coded = pc.dictionary_encode(pc.list_flatten(lists))
        names = [word.strip(_PUNCTUATION) or word for word in coded.dictionary.to_pylist()]
        hashes = _hashes(names)
        owners = pc.list_parent_indices(lists).to_numpy()
        return cls(
            owners, hashes[coded.indices.to_numpy()], dict(zip(hashes.tolist(), names, strict=True))
        )


def cue_features(questions: Sequence[Question]) -> dict[str, sparse.csr_array]:
    """Returns each of `CUES` as a matrix [options of all questions, features]. No label is read."""
    parts = [
        _features([question.text for question in some], [question.options for question in some])
        for some in batched(questions, QUESTIONS_AT_ONCE, strict=False)
    ]
    stacked = ((cue, sparse.vstack([part.pop(cue) for part in parts], "csr")) for cue in CUES)
    return {cue: matrix[:, repeated_columns(matrix)] for cue, matrix in stacked}


def joined_cues(questions: Sequence[Question]) -> sparse.csr_array:
    """Returns the `cue_features` side by side, for one model of them all."""
    return sparse.hstack(list(cue_features(questions).values()), "csr")


def all_cues(texts: Sequence[str], options: Sequence[Sequence[str]]) -> sparse.csr_array:
    """Returns the cues side by side, in columns that mean the same for any questions.

    Saved calibrators have weights for these columns, so a change needs a new format of theirs.
    """
    return sparse.hstack(list(_features(texts, options).values()), "csr")


def repeated_columns(features: sparse.csr_array) -> np.ndarray:
    """Returns the features that several options have. One option's says nothing of any other."""
    columns, uses = np.unique(features.indices, return_counts=True)
    return columns[uses > 1]


def _features(texts: Sequence[str], lists: Sequence[Sequence[str]]) -> dict[str, sparse.csr_array]:
    options = [option for own in lists for option in own]
    counts = np.array(list(map(len, lists)))
    parent, starts = np.repeat(np.arange(len(counts)), counts), counts.cumsum() - counts
    rows, size = np.arange(len(options), dtype=np.int32), len(options)
    own, asked = Words.of(options), Words.of(texts)

    follows = own.owners[1:] == own.owners[:-1]
    pairs = _paired(own.hashes[:-1], own.hashes[1:])[follows]
    shapes = _hashes(
        [f" {o[:1].isupper()}{o[-1:].strip(string.ascii_letters + string.digits)}" for o in options]
    )
    words = _hashed(size, [own.owners, own.owners[1:][follows], rows], [own.hashes, pairs, shapes])

    lengths = np.array(list(map(len, options)), float)
    extremes = [
        lengths == pick.reduceat(lengths, starts)[parent] for pick in (np.maximum, np.minimum)
    ]
    places = counts[parent] * len(LETTERS) + rows - starts[parent]

    in_question = parent[own.owners] << 32 | own.hashes
    is_echo = np.isin(in_question, asked.owners << 32 | asked.hashes)
    _, same, uses = np.unique(in_question, return_inverse=True, return_counts=True)
    shared = np.minimum((uses[same] - 1) / (counts[parent[own.owners]] - 1), 1)
    sizes = np.bincount(own.owners, minlength=size).clip(min=1)
    echo, likeness = (np.bincount(own.owners, v, size) / sizes for v in (is_echo, shared))

    ends = np.bincount(asked.owners, minlength=len(counts)).cumsum()
    taken = np.minimum(np.diff(ends, prepend=0), _QUESTION_WORDS)[parent]
    askers = np.repeat(rows, taken)
    back = np.arange(len(askers)) - np.repeat(taken.cumsum() - taken, taken) + 1
    whole = _hashes([option.casefold().rstrip(".") for option in options])
    crossed = _paired(asked.hashes[ends[parent[askers]] - back], whole[askers])
    template = _paired(_hashes(texts)[parent], whole)
    fit = [_hashed(size, [askers], [crossed]), _hashed(size, [rows], [template]), _dense(echo)]
    return {
        "words": words,
        "length": _dense(np.log1p(lengths), *extremes),
        "position": sparse.csr_array(
            (np.ones(size, np.float32), (rows, places.astype(np.int32))),
            (size, (len(LETTERS) + 1) * len(LETTERS)),
        ),
        "question": sparse.hstack(fit, "csr"),
        "others": _dense(likeness),
    }


def _hashes(texts: Sequence[str]) -> np.ndarray:
    return np.array([zlib.crc32(text.encode()) for text in texts], np.int64)


def _paired(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first * 1_000_003 + second * 31 + 17) & 0xFFFFFFFF


def _hashed(size: int, owners: list[np.ndarray], hashes: list[np.ndarray]) -> sparse.csr_array:
    """Returns which hashes each of `size` rows has, with every row scaled to length 1."""
    rows = np.concatenate(owners).astype(np.int32)
    columns = (np.concatenate(hashes) % ((1 << _BITS) - 1)).astype(np.int32)
    matrix = sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), (size, 1 << _BITS))
    filled = np.diff(matrix.indptr)
    matrix.data = np.repeat(filled.clip(min=1) ** -0.5, filled).astype(np.float32)
    return matrix


def _dense(*columns: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array(np.column_stack(columns).astype(np.float32))
