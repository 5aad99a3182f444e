"""Faults that are mended and not left out: stray boxes, tags without a box, and long text."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import TYPE_CHECKING

from deconfound.data.events import Event, tags_in
from deconfound.data.media.boxes import PERSON
from deconfound.ddnet.settings import LengthSettings
from deconfound.errors import InputError

if TYPE_CHECKING:
    from deconfound.ddnet.vocabulary import Vocabulary

_STRAY_BOX = "have a box outside their image"
_LONE_TAG = "have a tag with no box, which stays a number with no region"
_NO_PERSON = "have a tag whose detected box is not a person"
_LONG_TEXT = "have text that is longer than ddnet.lengths allows, and is cut"
_MOST_NAMED = 5
_EVENTS_AT_ONCE = 2048


@dataclass(frozen=True, slots=True)
class Fault:
    """Something wrong with an event that a run mends."""

    event: Event
    kind: str
    detail: str
    part: str = "image"
    """Or `event`, `place` or `sentence`."""


type LongText = tuple[int, str, str]
"""An event's position, the part of it, and the details."""


def long_texts(
    events: Sequence[Event], vocabulary: Vocabulary, lengths: LengthSettings
) -> list[LongText]:
    """Finds the texts that have more tokens than their limits."""
    found = []
    for some in batched(enumerate(events), _EVENTS_AT_ONCE, strict=False):
        texts = [(position, *text) for position, event in some for text in _texts(event)]
        encoded = vocabulary.encode([text for *_, text in texts])
        found += [
            (position, part, f'the {part} "{text[:40]}..." has {len(tokens)} tokens')
            for (position, part, text), tokens in zip(texts, encoded, strict=True)
            if 0 < getattr(lengths, part) < len(tokens)
        ]
    return found


def find_faults(
    events: Sequence[Event],
    box_names: Mapping[str, Sequence[str]],
    box_faults: Mapping[str, Sequence[str]],
    too_long: Sequence[LongText],
    *,
    detected: bool = False,
    has_tags: bool = True,
) -> list[Fault]:
    """Finds what a run would mend.

    Boxes are by image. An image that is not in `box_names` has its tags left unchecked.

    With `detected` boxes, a tag past the last person means that the detector missed someone.
    """
    found = []
    for event in events:
        if (names := box_names.get(event.image)) is not None:
            found += [
                Fault(event, _STRAY_BOX, f"{event.image}: {fault}")
                for fault in box_faults.get(event.image, ())
            ]
            tags = {
                (tag, part) for part, text in _texts(event) for tag in tags_in(text) if has_tags
            }
            found += [
                Fault(event, _LONE_TAG, f"{event.image} has no box {tag}", part)
                for tag, part in sorted(tags)
                if tag > len(names) or not names[tag - 1]
            ]
            found += [
                Fault(event, _NO_PERSON, f"box {tag} of {event.image} is a {name}", part)
                for tag, part in sorted(tags)
                if detected and tag <= len(names) and (name := names[tag - 1]) not in ("", PERSON)
            ]
    return found + [Fault(events[i], _LONG_TEXT, detail, part) for i, part, detail in too_long]


def check_faults(faults: Sequence[Fault], left_out: int, total: int, limit: float) -> None:
    """Raises InputError if those mended and those left out are over `limit` of a split."""
    # Validation sentences are only ever compared with, so they cannot stop a job.
    faults = [own for own in faults if own.part != "sentence" or own.event.split == "train"]
    affected = left_out + len({fault.event.index for fault in faults})
    if faults and affected > limit * total:
        first = faults[0]
        raise InputError(
            f"{affected} of {total} {first.event.split} events are left out or mended, above the "
            f"limit of {limit:.0%}. In event {first.event.index}, {first.detail}. Correct the "
            "files, or raise ddnet.lengths or data.max_missing."
        )


def describe_faults(faults: Sequence[Fault]) -> list[str]:
    """Returns lines that count one split's events with each kind of fault, and name the
    first few.
    """
    by_kind: dict[str, list[Fault]] = defaultdict(list)
    for fault in faults:
        by_kind[fault.kind].append(fault)
    lines = []
    for kind, own in by_kind.items():
        lines.append(f"{len({f.event.index for f in own})} {own[0].event.split} events {kind}:")
        lines += [f"  event {fault.event.index}: {fault.detail}" for fault in own[:_MOST_NAMED]]
        if len(own) > _MOST_NAMED:
            lines.append(f"  and {len(own) - _MOST_NAMED} more, all in faults.csv")
    return lines


def _texts(event: Event) -> Iterator[tuple[str, str]]:
    """Returns each text, with the name of its limit."""
    yield "event", event.text
    yield "place", event.place
    yield from (("sentence", text) for _, text in event.sentences())
