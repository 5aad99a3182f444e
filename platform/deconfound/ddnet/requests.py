"""What a trained model is asked, and the rows that are stored of its answers."""

from dataclasses import dataclass

import pyarrow as pa

from deconfound.data.events import RELATIONS, Event, Relation

FORMAT = 1
GENERATION_COLUMNS = pa.schema(
    [
        *((relation, pa.list_(pa.string())) for relation in RELATIONS),
        ("routes", pa.list_(pa.float32())),
    ]
)
"""`routes` is flattened from (relations, 3)."""
RANKING_COLUMNS = pa.schema([("scores", pa.list_(pa.float32()))])


@dataclass(frozen=True)
class EventBatch:
    keys: list[str]
    events: list[Event]

    @property
    def source(self) -> str:
        return "events " + " ".join(str(event.index) for event in self.events)


@dataclass(frozen=True)
class Candidates:
    """An event's inputs, with the sentences to score for it."""

    key: str
    event: Event
    sentences: list[tuple[Relation, str]]

    @property
    def keys(self) -> list[str]:
        return [self.key]

    @property
    def source(self) -> str:
        return f"event {self.event.index}"
