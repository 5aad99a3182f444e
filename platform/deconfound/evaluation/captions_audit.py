"""The DDNet paper's Figure 2 as an audit: do generations follow training or the references?

For the events in which a confounder appears, it compares the words of the training split's
sentences, of the references and of a model's generations.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from deconfound.data.events import Event
from deconfound.data.formats.visualcomet import Generation
from deconfound.evaluation.captions import same_person
from deconfound.evaluation.priors import plot_shares

_FEWEST_EVENTS = 5
_COMMONEST_SHARE = 0.5
"""What is in more of the events than this, as people are, sets no event apart."""
_SHOWN_WORDS = 10

type Shares = dict[str, float]


@dataclass(frozen=True)
class CoOccurrence:
    """The words used where one confounder appears, in training, references and generations."""

    modality: str
    confounder: str
    events: int
    """Validation events in which it appears."""
    training: Shares
    references: Shares
    generations: dict[str, Shares]
    """By row."""

    def lean(self, row: str) -> float:
        """Returns how much nearer the generations are to training than to the references, from -1
        to 1.
        """
        written = self.generations[row]
        return total_variation(written, self.references) - total_variation(written, self.training)

    def gap(self, row: str) -> float:
        """Returns how far the generations' words are from the references', from 0 to 1."""
        return total_variation(self.generations[row], self.references)

    def overused(self, row: str) -> tuple[str, float, float]:
        """Returns the word that the row most overuses, with its share there and in references."""
        written = self.generations[row] or {"": 0.0}
        word = max(written, key=lambda own: written[own] - self.references.get(own, 0))
        return word, written[word], self.references.get(word, 0)

    def plot(self) -> bytes:
        """Draws the words on which training or any row differs most from the references."""
        bars = {"training": self.training, **self.generations}

        def difference(word: str) -> float:
            return max(
                abs(own.get(word, 0) - self.references.get(word, 0)) for own in bars.values()
            )

        words = sorted({*self.references, *chain(*bars.values())})
        names = sorted(words, key=difference, reverse=True)[:_SHOWN_WORDS]
        return plot_shares(
            names,
            {label: [own.get(name, 0) for name in names] for label, own in bars.items()},
            ("references", [self.references.get(name, 0) for name in names]),
            "share of sentences",
        )


def total_variation(first: Shares, second: Shares) -> float:
    """Returns the total variation distance between two sets of shares, each scaled to 1."""
    sums = [sum(own.values()) or 1 for own in (first, second)]
    words = sorted({*first, *second})
    return sum(abs(first.get(k, 0) / sums[0] - second.get(k, 0) / sums[1]) for k in words) / 2


def co_occurrences(
    modality: str,
    found_in: Callable[[Event], Collection[str]],
    training: Sequence[Event],
    validation: Sequence[Event],
    generations: Mapping[str, Sequence[Generation]],
    most: int,
) -> list[CoOccurrence]:
    """Audits the `most` frequent confounders of training that enough validation events have too."""
    trained, validated = _by_confounder(training, found_in), _by_confounder(validation, found_in)
    names = [
        name
        for name in sorted(trained, key=lambda name: (-len(trained[name]), name))
        if len(trained[name]) <= _COMMONEST_SHARE * len(training)
        and len(validated.get(name, ())) >= _FEWEST_EVENTS
    ]
    results = []
    for name in names[:most]:
        events = {event.index: event for event in validated[name]}
        written = {
            row: _words(
                sentence
                for one in own
                if one.event in events and events[one.event].references(one.relation)
                for sentence in one.sentences
            )
            for row, own in generations.items()
        }
        known, references = (
            _words(text for event in part[name] for _, text in event.sentences())
            for part in (trained, validated)
        )
        results.append(CoOccurrence(modality, name, len(events), known, references, written))
    return results


def _by_confounder(
    events: Sequence[Event], found_in: Callable[[Event], Collection[str]]
) -> dict[str, list[Event]]:
    grouped = defaultdict(list)
    for event in events:
        for name in set(found_in(event)) if event.sentences() else ():
            grouped[name].append(event)
    return grouped


def _words(sentences: Iterable[str]) -> Shares:
    """Returns the share of the sentences that have each word."""
    words = [sorted(set(re.findall(r"\w+", same_person(own).lower()))) for own in sentences]
    return {word: count / len(words) for word, count in Counter(chain(*words)).items()}
