"""Says when new questions lie far from those that a calibrator was trained on."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from deconfound import storage
from deconfound.data.questions import Question
from deconfound.evaluation.audit.cues import Words

PROFILE = "training_profile.json"
"""In a model's folder. It holds means over hashed words, and no question's text."""
_BUCKETS = 4096
_MOST_QUESTIONS = 5000
_FAR_WORDING, _FAR_CONFIDENCE = 0.25, 0.75
"""Distances between means, in the training questions' own spread, beyond which data is far."""
_STANDARD_ERRORS = 3


@dataclass(frozen=True)
class Cloud:
    """Where some questions' vectors lie."""

    mean: list[float]
    spread: float
    """Their root-mean-square distance from it."""

    @classmethod
    def of(cls, vectors: sparse.csr_array) -> Cloud:
        """Summarises vectors [questions, features]."""
        mean = vectors.mean(0)
        variance = vectors.power(2).sum() / vectors.shape[0] - mean @ mean
        return cls(mean.tolist(), float(np.sqrt(max(variance, 0.0))))


@dataclass(frozen=True)
class Profile:
    """What a set of scored questions is like."""

    wording: Cloud
    confidence: Cloud
    """Of the probability that the model gives its own answer."""
    option_counts: list[int]
    noise: float
    """The variance of a mean over these questions, in squared spreads, if each group is as one."""

    @classmethod
    def of(cls, questions: Sequence[Question], full: np.ndarray) -> Profile:
        """Profiles questions with their log-probabilities, on a sample where they are many."""
        chosen = np.sort(np.random.default_rng(0).permutation(len(full))[:_MOST_QUESTIONS])
        sample = [questions[i] for i in chosen.tolist()]
        _, sizes = np.unique([question.group for question in sample], return_counts=True)
        return cls(
            Cloud.of(_word_vectors([" ".join([q.text, *q.options]) for q in sample])),
            Cloud.of(sparse.csr_array(np.exp(full[chosen].max(1, keepdims=True)))),
            np.unique(np.isfinite(full).sum(1)).tolist(),
            float(np.square(sizes / len(sample)).sum()),
        )

    @classmethod
    def read(cls, model_folder: str) -> Profile | None:
        """Returns a saved model's profile, or None if its format had none."""
        if not storage.is_file(file := storage.join(model_folder, PROFILE)):
            return None
        saved = json.loads(storage.read_bytes(file))
        return cls(**saved | {name: Cloud(**saved[name]) for name in ("wording", "confidence")})

    def as_file(self) -> bytes:
        """Returns the contents of `PROFILE`."""
        return json.dumps(self, default=vars).encode()


def distance(training: Cloud, new: Cloud) -> float:
    """Returns how far apart two means are, in the two sets' typical spread."""
    spread = np.sqrt((training.spread**2 + new.spread**2) / 2)
    return float(np.linalg.norm(np.subtract(new.mean, training.mean)) / max(spread, 0.05))


def distance_notes(training: Profile, new: Profile, subject: str) -> list[str]:
    """Returns a note on how the `subject`, as in "The test questions", differ, if they are far."""
    by_chance = _STANDARD_ERRORS * np.sqrt(training.noise + new.noise)
    causes = []
    if (apart := distance(training.wording, new.wording)) > max(_FAR_WORDING, by_chance):
        causes.append(f"their wording differs (a distance of {apart:.2f}, over {_FAR_WORDING})")
    if distance(training.confidence, new.confidence) > max(_FAR_CONFIDENCE, by_chance):
        now, then = new.confidence.mean[0], training.confidence.mean[0]
        causes.append(f"the model's mean confidence is {now:.0%}, against {then:.0%}")
    if set(new.option_counts).isdisjoint(training.option_counts):
        causes.append("no training question had their number of options")
    if not causes:
        return []
    return [
        f"{subject} lie far from the training data: {'; '.join(causes)}. The answer sets may miss "
        "their coverage, and what `dcvc` learnt of the prior may mislead; `deconfounded` does not "
        "use it. Training on data like this is the remedy."
    ]


def _word_vectors(texts: Sequence[str]) -> sparse.csr_array:
    """Marks each text's words, hashed, in a row of length 1."""
    words = Words.of(texts)
    places = words.owners, words.hashes % _BUCKETS
    has = sparse.csr_array((np.ones(len(words.owners)), places), (len(texts), _BUCKETS)).sign()
    return sparse.diags_array(has.sum(1).clip(min=1) ** -0.5) @ has
