"""The contract that every way of getting option scores fulfils."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, override

import numpy as np
import pyarrow as pa

from deconfound.hub import ModelCheck
from deconfound.scoring import prompt
from deconfound.scoring.prompt import Ask, Material
from deconfound.scoring.settings import Input, ScorerSettings

TOO_LONG = "lower scorer.frames or raise scorer.max_tokens"
"""The end of the error of a prompt that leaves no room for its context."""


@dataclass(frozen=True)
class Score:
    """A scorer's answer to one prompt."""

    logp: np.ndarray
    """Log-probabilities of the options' letters at temperature 1, renormalised over them."""
    mass: float | None = None
    """The probability that those letters had before that."""
    shown: float = 1.0
    """The share of the subtitles and context, in characters, that fitted in the prompt."""
    is_plain: bool = False
    """The model failed the shared-context check and was run one question at a time."""
    bounded: int = 0
    """How many letters a server did not list. Each has the most probability that it can have."""

    @property
    def is_cut(self) -> bool:
        """Says whether some of the passage did not fit."""
        return self.shown < 1


@dataclass(frozen=True)
class Failure:
    """Why one prompt has no score. Its question is left out and counted, and the job goes on."""

    message: str
    is_final: bool
    """True if a second try would fail too. Otherwise the next run tries again."""


def too_long(ask: Ask, remedy: str = TOO_LONG) -> Failure:
    """Returns the failure of a question that leaves no room for its context."""
    cause = "with its options and media is too long for the model to see its context"
    return Failure(f"{ask.question[:50]!r} {cause}; {remedy}", is_final=True)


@dataclass(frozen=True)
class Written:
    """A reply that came without the letters' probabilities. Only an audit can use it."""

    reply: str
    choice: int | None
    """The index of the option that it names, if any."""
    shown: float = 1.0


type Answer = Score | Written | Failure
type Placed = tuple[int, int, Answer]
"""The number of a context, the position of an ask among that context's, and its answer."""


class LoadedScorer[Encoded](Protocol):
    """A scorer in a worker's memory. To stop the whole job, it raises InputError."""

    @property
    def precision(self) -> str:
        """Returns the name of the type that it computes in, or "" if that is unknown."""

    def encode(self, material: Material, asks: Sequence[Ask]) -> Encoded:
        """Prepares one context's prompts. It runs on other threads, ahead of `score`."""

    def score(self, encoded: Encoded) -> Sequence[Answer]:
        """Returns an answer for each of the asks that were encoded, in their order."""


class StreamingScorer[Encoded](LoadedScorer[Encoded]):
    """A loaded scorer that gains from working on several contexts at once."""

    @abstractmethod
    def stream(self, contexts: Iterable[Encoded]) -> Iterator[Placed]:
        """Yields each ask's answer, in any order."""

    @override
    def score(self, encoded: Encoded) -> list[Answer]:
        return [answer for *_, answer in sorted(self.stream([encoded]), key=lambda p: p[1])]


def answers[Encoded](
    scorer: LoadedScorer[Encoded], contexts: Iterable[Encoded]
) -> Iterator[Placed]:
    """Yields the answers for many contexts, which are taken together if the scorer can do that."""
    if isinstance(scorer, StreamingScorer):
        yield from scorer.stream(contexts)
        return
    for number, encoded in enumerate(contexts):
        for position, answer in enumerate(scorer.score(encoded)):
            yield number, position, answer


@dataclass(frozen=True)
class Scorer(ABC):
    """A job's scorer, fixed at one revision. It holds no model, and is sent to the workers."""

    settings: ScorerSettings

    @classmethod
    @abstractmethod
    def pin(cls, settings: ScorerSettings, check: ModelCheck) -> Self | None:
        """Looks the scorer up without loading it, or gives None if it is another back end's.

        Raises InputError for a fault that can be found before any work.
        """

    @property
    @abstractmethod
    def revision(self) -> str:
        """Returns the model's version, as a run records it."""

    @property
    @abstractmethod
    def media(self) -> frozenset[Input]:
        """Returns the kinds of media that it takes. Every scorer takes text."""

    @abstractmethod
    def load(self, device: str, gpus: float) -> LoadedScorer[Any]:
        """Loads it in a worker that has `gpus` GPUs, on the torch `device`."""

    @property
    def identity(self) -> dict[str, Any]:
        """Returns all that affects every score. Stored scores are served while it is the same."""
        keys = {"instruction", "answer_prefix", "max_tokens", "precision"}
        keys |= {
            key for key in ("processor", "options", "frames_as") if getattr(self.settings, key)
        }
        model = f"{self.settings.model}@{self.revision}"
        return {"model": model, "prompt": prompt.VERSION, **self.settings.model_dump(include=keys)}

    @property
    def is_repeatable(self) -> bool:
        """Says whether `identity` is enough. If not, a sample of stored scores is checked first."""
        return True

    @property
    def uses_gpu(self) -> bool:
        """Says whether its workers take a GPU each where the job does not say."""
        return True

    @property
    def is_client(self) -> bool:
        """Says whether the model runs elsewhere, so that the job's own process can ask it."""
        return False

    @property
    def gives_probabilities(self) -> bool:
        """Says whether it gives scores. If its answers are only `Written`, it serves audits."""
        return True

    @property
    def shard_rows(self) -> int:
        """Returns how many prompts a worker is given at a time."""
        return 32

    def outdated(self, rows: pa.Table) -> list[int]:
        """Returns the positions of stored rows that an earlier release computed wrongly."""
        return []
