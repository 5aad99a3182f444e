"""Events as tokens and region rows. A context is made from an event's inputs and nothing else."""

from collections.abc import Collection, Sequence
from itertools import batched, chain, islice

import numpy as np

from deconfound.data.events import Event, Relation
from deconfound.ddnet.packing import ContextTokens, EncodedEvent
from deconfound.ddnet.region_store import BOX_WIDTH, RegionStore
from deconfound.ddnet.settings import MODALITIES, LengthSettings, Modality
from deconfound.ddnet.shown import every_tag, shown_tags
from deconfound.ddnet.vocabulary import Vocabulary

_EVENTS_AT_ONCE = 2048


def encode_sentences(
    sentences: Sequence[tuple[Relation, str]], vocabulary: Vocabulary, most: int
) -> list[list[int]]:
    """Tokenises sentences.

    A sentence that is cut gets no end token, so that no model learns to stop part-way.
    """
    encoded = vocabulary.encode([text for _, text in sentences])
    return [
        [vocabulary.token(relation), *tokens[:most], *[vocabulary.end] * (len(tokens) <= most)]
        for (relation, _), tokens in zip(sentences, encoded, strict=True)
    ]


class EncodedEvents:
    """Holds tokens. Features stay in the store until a batch asks for them."""

    def __init__(
        self,
        events: Sequence[Event],
        vocabulary: Vocabulary,
        lengths: LengthSettings,
        regions: RegionStore | None,
        modalities: Collection[Modality] = MODALITIES,
        feature_width: int = 0,
        every_box: bool = False,
    ) -> None:
        """Tokenises the events.

        `feature_width` is the model's, for when it reads images and none of `events` has one.
        With `every_box`, or without tags in the text, boxes that are no people are shown too.
        """
        self._regions = regions if "image" in modalities else None
        self._width = self._regions.width if self._regions else feature_width
        self._tokens: list[list[int]] = [[] for _ in events]
        self._rows: list[list[int]] = [[] for _ in events]
        for index, event in enumerate(events):
            if self._regions and event.image:
                image = self._regions.images[event.image]
                if every_box or not vocabulary.reads_tags:
                    tags = every_tag(image, lengths.people)
                else:
                    text = event.text if "event" in modalities else ""
                    tags = shown_tags(image, text, lengths.people)
                self._tokens[index] += [vocabulary.token("image"), *map(vocabulary.token, tags)]
                self._rows[index] = [image.first_row + tag for tag in (0, *tags)]
        if "event" in modalities:
            self._add_text("event", [event.text for event in events], vocabulary, lengths.event)
        if "place" in modalities and lengths.place:
            self._add_text("place", [event.place for event in events], vocabulary, lengths.place)
        self.sentences: list[list[list[int]]] = []
        for some in batched(events, _EVENTS_AT_ONCE, strict=False):
            texts = [event.sentences() for event in some]
            encoded = iter(encode_sentences(list(chain(*texts)), vocabulary, lengths.sentence))
            self.sentences += [list(islice(encoded, len(own))) for own in texts]
        self.labels = np.array([sum(len(s) - 1 for s in own) for own in self.sentences], int)
        """The tokens that each event's loss is summed over."""
        self.lengths = self.labels + np.array([len(tokens) for tokens in self._tokens], int)

    def __len__(self) -> int:
        return len(self._tokens)

    def context(self, index: int) -> ContextTokens:
        """Returns what the model reads of one event."""
        if self._regions is None:
            return ContextTokens(
                self._tokens[index], np.zeros((0, self._width + BOX_WIDTH), np.float16)
            )
        return ContextTokens(self._tokens[index], self._regions.rows[self._rows[index]])

    def tags(self, index: int) -> list[int]:
        """Returns the tag of each of an event's regions, with 0 for the whole image."""
        return [row - self._rows[index][0] for row in self._rows[index]]

    def mean_feature(self) -> np.ndarray:
        """Returns the mean feature of the regions that these events show."""
        rows = sorted(set(chain.from_iterable(self._rows)))
        return self._regions.mean_feature(rows) if self._regions and rows else np.zeros(self._width)

    def example(self, index: int, routes: np.ndarray | None = None) -> EncodedEvent:
        """Returns one event with its sentences and their routes."""
        sentences = self.sentences[index]
        if routes is None:
            routes = np.zeros((len(sentences), len(MODALITIES)), np.float32)
        return EncodedEvent(self.context(index), sentences, routes)

    def _add_text(
        self, modality: Modality, texts: list[str], vocabulary: Vocabulary, most: int
    ) -> None:
        for own, text, tokens in zip(self._tokens, texts, vocabulary.encode(texts), strict=True):
            if text:
                own.extend([vocabulary.token(modality), *tokens[:most]])
