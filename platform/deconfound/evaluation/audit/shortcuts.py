"""Measures of the benchmark: how far text-only models get, and which words give answers away."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from deconfound.data.questions import Question
from deconfound.evaluation.audit.cues import Words, cue_features
from deconfound.evaluation.audit.text_model import MOST_TRAINING_QUESTIONS, Labelled, held_out
from deconfound.evaluation.picks import Picks

_FEWEST_GROUPS = 10
_SHOWN_WORDS = 10


@dataclass(frozen=True)
class TellingWord:
    """A word whose options are right far more, or far less, often than chance."""

    word: str
    offered: int
    right: float
    chance: float


@dataclass(frozen=True)
class Shortcuts:
    """What text-only models make of each question, held out by group."""

    together: Picks
    scores: np.ndarray
    """Each question's shortcut score: the probability that `together` gives its right option."""
    by_cue: dict[str, np.ndarray]
    """Each question's credit from a model that has one cue alone."""
    words: list[TellingWord]


def find_shortcuts(questions: Sequence[Question], data: Labelled, seed: int) -> Shortcuts:
    """Cross-validates a text-only model on all cues, and one on each."""
    cues = cue_features(questions)
    models = [sparse.hstack(list(cues.values()), "csr"), *cues.values()]
    with ThreadPoolExecutor(2) as threads:
        logp, *alone = threads.map(lambda features: held_out(features, data, seed), models)
    by_cue = {
        cue: Picks.of_scores(own).credit(data.labels) for cue, own in zip(cues, alone, strict=True)
    }
    sample = questions[:: 1 + len(questions) // MOST_TRAINING_QUESTIONS]
    return Shortcuts(Picks.of_scores(logp), np.exp(data.of_label(logp)), by_cue, _telling(sample))


def _telling(questions: Sequence[Question]) -> list[TellingWord]:
    """Returns the words that stand out after allowing for their number, with groups as the unit."""
    data, words = Labelled.of(questions), Words.of([o for q in questions for o in q.options])
    options, hashes = np.divmod(np.unique(words.owners << 32 | words.hashes), 1 << 32)
    names, word = np.unique(hashes, return_inverse=True)
    parent = np.repeat(np.arange(len(questions)), data.counts)[options]
    is_right = options == (data.counts.cumsum() - data.counts + data.labels)[parent]
    chance = 1 / data.counts[parent]
    excess = sparse.csr_array((is_right - chance, (word, data.groups[parent])))
    tested = np.diff(excess.indptr) >= _FEWEST_GROUPS
    z = excess.sum(1) / np.sqrt(excess.power(2).sum(1).clip(min=1e-9)) * tested
    stands_out = np.abs(z) > -ndtri(0.025 / max(tested.sum(), 1))
    order = [i for i in np.argsort(-z) if stands_out[i]]
    shown = [i for i in order[:_SHOWN_WORDS] if z[i] > 0] + [
        i for i in order[-_SHOWN_WORDS:] if z[i] < 0
    ]
    offered, right, expected = (np.bincount(word, v) for v in (None, is_right, chance))
    return [
        TellingWord(
            words.names[names[i]], offered[i], right[i] / offered[i], expected[i] / offered[i]
        )
        for i in shown
    ]
