"""Which of an event's inputs and boxes a model is shown."""

from collections.abc import Sequence

import numpy as np

from deconfound.data.events import MAX_TAG, Event, tags_in
from deconfound.data.media.boxes import PERSON
from deconfound.ddnet.region_store import RegionStore, StoredImage
from deconfound.ddnet.settings import MODALITIES


def shown_tags(image: StoredImage, event_text: str, most: int) -> list[int]:
    """Returns the boxes that a model sees: those that the event names, then the other people.

    VisualCOMET's loader also takes the people named in the references, which gives them away.
    """
    people = [tag for tag, name in enumerate(image.names[:MAX_TAG], 1) if name == PERSON]
    named = [tag for tag in tags_in(event_text) if image.has(tag)]
    return sorted(list(dict.fromkeys(named + people))[:most])


def every_tag(image: StoredImage, most: int) -> list[int]:
    """Returns the first boxes of any class, for a model whose text names none."""
    return [tag for tag, name in enumerate(image.names[:MAX_TAG], 1) if name][:most]


def present_modalities(events: Sequence[Event], regions: RegionStore | None) -> np.ndarray:
    """Marks which of image, event and place each event has, as (events, 3)."""
    flags = [
        (bool(regions and event.image), bool(event.text), bool(event.place)) for event in events
    ]
    return np.array(flags, bool).reshape(len(events), len(MODALITIES))
