"""METEOR 1.5, aligned by its own Java program. Nothing else gives the same numbers."""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files

import numpy as np

from deconfound.errors import DeconfoundError

type Pair = tuple[str, tuple[str, ...]]
"""A tokenised hypothesis and its references."""
# METEOR 1.5's parameters for English. The matchers are exact, stem, synonym and paraphrase.
_ALPHA, _BETA, _GAMMA, _CONTENT = 0.85, 0.2, 0.6, 0.75
_MATCHERS = np.array([1.0, 0.6, 0.8, 0.6])


class MeteorUnavailable(DeconfoundError):
    """The message says why METEOR is not computed."""


def meteor(totals: np.ndarray) -> np.ndarray:
    """Returns the score from the sums of `alignment_counts`, which are along the last axis."""
    words, function_words = totals[..., 0:2], totals[..., 2:4]  # of hypothesis and reference
    matches = totals[..., 4:20].reshape(*totals.shape[:-1], len(_MATCHERS), 2, 2)
    kinds = np.array([_CONTENT, 1 - _CONTENT])
    found = np.einsum("...mks,m,k->...s", matches, _MATCHERS, kinds)
    possible = _CONTENT * (words - function_words) + (1 - _CONTENT) * function_words
    with np.errstate(divide="ignore", invalid="ignore"):
        precision, recall = np.moveaxis(found / possible, -1, 0)
        mean = 1 / ((1 - _ALPHA) / precision + _ALPHA / recall)
        fragmentation = totals[..., 20] / totals[..., 21:23].mean(-1)
        return np.nan_to_num(mean * (1 - _GAMMA * fragmentation**_BETA))


def alignment_counts(pairs: Sequence[Pair]) -> np.ndarray:
    """Returns [pairs, 23]: the lengths, matches and chunks of each one's best alignment.

    Raises MeteorUnavailable.
    """
    if (java := shutil.which("java")) is None:
        raise MeteorUnavailable("METEOR is not computed: it needs Java, which is not on the PATH.")
    command = [
        java,
        "-Xmx2G",
        # METEOR reads its own numbers in the default locale, and fails where 0.5 is written 0,5.
        *("-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8"),
        *("-Duser.language.format=en", "-Duser.country.format=US"),
        *("-jar", str(files("pycocoevalcap.meteor") / "meteor-1.5.jar")),
        *("-", "-", "-stdio", "-l", "en", "-norm"),
    ]
    with tempfile.TemporaryFile() as complaints:
        try:
            return _converse(command, pairs, complaints.fileno())
        except (OSError, ValueError) as error:
            complaints.seek(0)
            cause = complaints.read().decode(errors="replace").strip().partition("\n")[0] or error
            raise MeteorUnavailable(f"METEOR is not computed: {java} failed ({cause}).") from None


def _converse(command: list[str], pairs: Sequence[Pair], stderr: int) -> np.ndarray:
    pipe = subprocess.PIPE
    process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=stderr, encoding="utf-8")
    requests, answers = process.stdin, process.stdout
    assert requests and answers

    def align(hypothesis: str, references: Sequence[str]) -> np.ndarray:
        fields = ["SCORE", *map(_field, (*references, hypothesis))]
        print(" ||| ".join(fields), file=requests, flush=True)
        if not (line := answers.readline()):
            raise OSError("it stopped without an answer")
        counts = np.array(line.split(), float).reshape(23)
        if counts[20] == 1 and (counts[:2] == counts[21:]).all():
            counts[20] = 0  # a sentence that matches whole is not fragmented
        return counts

    try:
        aligned = {pair: align(*pair) for pair in set(pairs)}
        return np.array([aligned[pair] for pair in pairs])
    finally:
        process.kill()
        process.wait()
        answers.close()
        with suppress(BrokenPipeError):
            requests.close()


def _field(sentence: str) -> str:
    """Makes a sentence safe to send.

    METEOR takes any bar for the end of a field, and any line break for the end of a request.
    """
    return " ".join(sentence.replace("|", " ").split())
