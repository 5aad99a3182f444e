"""Gives each event another event's image, text or place, to see what its own is worth."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from deconfound.data.events import Event
from deconfound.ddnet.settings import Modality

_FIELDS: dict[Modality, str] = {"image": "image", "event": "text", "place": "place"}
_MOST_DRAWS = 100


def with_another(events: Sequence[Event], modality: Modality, seed: int) -> list[Event] | None:
    """Returns the events, each with that input of an event drawn from another group.

    One that lacks the input stays as it is. It gives None if no event has another's to take.
    """
    name, rng = _FIELDS[modality], np.random.default_rng([seed, *modality.encode()])
    donors = [event for event in events if getattr(event, name)]
    swapped = []
    for event in events:
        own = getattr(event, name)
        drawn = (donors[i] for i in rng.integers(len(donors), size=_MOST_DRAWS)) if own else ()
        others = (getattr(d, name) for d in drawn if d.group != event.group)
        swapped.append(replace(event, **{name: next((v for v in others if v != own), own)}))
    return None if swapped == list(events) else swapped
