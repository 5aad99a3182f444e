"""Events: what happens in a picture, where, and the sentences that people inferred from it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

type Relation = Literal["before", "intent", "after"]
RELATIONS: tuple[Relation, ...] = ("before", "intent", "after")

MAX_TAG = 99
# A number that stands alone, and not "3rd", "$5", "50%", "2.5", "10:30" or "1,000".
TAG = re.compile(r"(?<![\w$#])(?<!\d[.:])([1-9][0-9]?)(?![\w%]|[.:]\d|,\d{3})")


def tags_in(text: str) -> list[int]:
    """Returns the person tags of a sentence. Tag n stands for the image's box n - 1."""
    return [int(number) for number in TAG.findall(text)]


@dataclass(frozen=True, slots=True)
class Event:
    """One record of an annotation file."""

    split: str
    index: int
    """Its position in the file, which is `event_idx` in a file of generations."""
    text: str
    place: str = ""
    image: str = ""
    """Relative to the folder of images. Empty where the event has none."""
    metadata: str = ""
    """The file of the image's boxes, relative to the same folder."""
    before: tuple[str, ...] = ()
    intent: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    original: str = ""
    """The first name of its image, if the same picture also has this other one."""

    @property
    def id(self) -> str:
        """Returns the split and the position in its file."""
        return f"{self.split}/{self.index}"

    @property
    def group(self) -> str:
        """Events of one group stay on one side of any cut, so that no image is on both."""
        return self.original or self.image or self.text

    def references(self, relation: Relation) -> tuple[str, ...]:
        """Returns the reference sentences of one relation."""
        return getattr(self, relation)

    def sentences(self) -> list[tuple[Relation, str]]:
        """Returns every reference with its relation, in the order that all per-sentence
        arrays use.
        """
        return [(relation, text) for relation in RELATIONS for text in self.references(relation)]

    def with_sentences(self, sentences: Sequence[tuple[Relation, str]]) -> Event:
        """Returns the event with these references in the place of its own."""
        before, intent, after = (
            tuple(text for own, text in sentences if own == relation) for relation in RELATIONS
        )
        return replace(self, before=before, intent=intent, after=after)

    def without_references(self) -> Event:
        """Returns the event with only what a model may see."""
        return replace(self, before=(), intent=(), after=())


@dataclass(frozen=True, slots=True)
class BoxLabels:
    """What a scene graph says of an image's boxes, by their tags."""

    attributes: tuple[tuple[int, str], ...] = ()
    relations: tuple[tuple[int, int, str], ...] = ()
    """Subject, object and predicate."""
