"""What the engines that run a transformers model share: its prompts and its letters' tokens."""

import math
import threading
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from deconfound.data.questions import LETTERS
from deconfound.errors import InputError
from deconfound.scoring.chat import Chat, Prompts
from deconfound.scoring.letters import read_letters
from deconfound.scoring.prompt import Ask, Material
from deconfound.scoring.scorer import Placed, Score, StreamingScorer, too_long


@dataclass(frozen=True)
class Encoded:
    """A context's questions, tokenised in groups that share a beginning."""

    asks: Sequence[Ask]
    groups: list[Prompts]


class ChatScorer(StreamingScorer[Encoded]):
    """Scores with a model's own template and tokenizer. A subclass runs the model."""

    def __init__(self, chat: Chat, name: str) -> None:
        self.chat, self._name = chat, name
        self._tokenizing = threading.Lock()
        self._letters = chat.letter_tokens()
        self._tokens = [token for own in self._letters for token in own]
        """Every token that spells a letter."""
        self._spelled = [LETTERS[i] for i, own in enumerate(self._letters) for _ in own]

    @abstractmethod
    def _token_logp(self, groups: Iterator[Prompts]) -> Iterator[list[float]]:
        """Yields for each prompt of each group, in order, the log-probabilities of `_tokens`."""

    def encode(self, material: Material, asks: Sequence[Ask]) -> Encoded:
        """Tokenises one context's prompts."""
        with self._tokenizing:
            return Encoded(asks, self.chat.encode(material, asks))

    def stream(self, contexts: Iterable[Encoded]) -> Iterator[Placed]:
        """Scores each question, except one that leaves no room for its context."""
        places: list[tuple[int, int, int, float]] = []
        unfit: list[Placed] = []

        def groups() -> Iterator[Prompts]:
            for number, encoded in enumerate(contexts):
                rest = dict(enumerate(encoded.asks))
                for group in encoded.groups:
                    for i in group.positions:
                        places.append((number, i, len(rest.pop(i).options), group.shown))
                    yield group
                unfit.extend((number, i, too_long(ask)) for i, ask in rest.items())

        for index, logp in enumerate(self._token_logp(groups())):
            number, position, count, shown = places[index]
            yield number, position, replace(self._read(logp, count), shown=shown)
        yield from unfit

    def letter_logp(self, logits: torch.Tensor, count: int) -> torch.Tensor:
        """Returns the log-probability of each of the first `count` letters, from one position's
        logits. Gradients pass through it.
        """
        self._check_letters(count)
        logp = logits.float().log_softmax(-1)
        return torch.stack([logp[tokens].logsumexp(0) for tokens in self._letters[:count]])

    def _read(self, logp: list[float], count: int) -> Score:
        self._check_letters(count)
        if not all(map(math.isfinite, logp[: sum(map(len, self._letters[:count]))])):
            raise InputError(
                f"scorer.model: {self._name} gave scores that are not finite in "
                f"{self.precision}. Set scorer.precision to float32."
            )
        score = read_letters(zip(self._spelled, logp, strict=True), count)
        assert score, "every letter has a token"
        return score

    def _check_letters(self, count: int) -> None:
        for letter, tokens in zip(LETTERS[:count], self._letters, strict=False):
            if not tokens:
                raise InputError(
                    f"scorer.model: {self._name} has no token for the letter {letter}."
                )


def letter_sums(answers: Sequence[tuple[torch.Tensor, int]]) -> dict[str, float]:
    """Sums a holdout's loss and accuracy, from each question's `letter_logp` and its label."""
    return {
        "loss": -sum(float(logp.log_softmax(0)[label]) for logp, label in answers),
        "accuracy": sum(int(logp.argmax()) == label for logp, label in answers),
        "weight": len(answers),
    }
