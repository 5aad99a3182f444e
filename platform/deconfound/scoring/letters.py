"""Reads the option letters' probabilities from a model's next tokens, for every back end."""

from collections.abc import Iterable

import numpy as np

from deconfound.data.questions import LETTERS
from deconfound.scoring.scorer import Score

_JUST_BELOW = 1e-3
"""Keeps a letter that was not listed from tying with the last one that was."""
_SMALLEST_SHARE = 1e-7
"""What a list's rounding to float32 can hide."""


def spellings(letter: str) -> tuple[str, str]:
    """Returns the texts of the tokens that count as this letter."""
    return letter, f" {letter}"


_LETTER_OF = {text: i for i, letter in enumerate(LETTERS) for text in spellings(letter)}


def letter_of(token: str) -> int | None:
    """Returns the index of the option that a token's text stands for, if it is a letter."""
    return _LETTER_OF.get(token)


def read_letters(tokens: Iterable[tuple[str, float]], count: int) -> Score | None:
    """Scores `count` options from tokens' texts and log-probabilities; None if none is a letter.

    The tokens are every letter's, or else the likeliest ones. A letter that is not among those is
    given the most that it can have, and is counted in `bounded`.
    """
    listed, logp = list(tokens), np.full(count, -np.inf)
    for text, value in listed:
        if (letter := letter_of(text)) is not None and letter < count:
            logp[letter] = np.logaddexp(logp[letter], value)
    if (is_absent := np.isneginf(logp)).all():
        return None
    mass = float(np.exp(logp).sum())
    if is_absent.any():
        values = np.array([value for _, value in listed])
        unlisted = max(1 - np.exp(values).sum(), _SMALLEST_SHARE)
        logp[is_absent] = min(values.min() - _JUST_BELOW, np.log(unlisted))
    return Score(logp - np.logaddexp.reduce(logp), mass, bounded=int(is_absent.sum()))
