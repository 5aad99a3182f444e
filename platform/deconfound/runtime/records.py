"""What a stage tells the driver, which alone draws progress and writes to MLflow."""

import time
from dataclasses import dataclass, field
from typing import Any, Literal

type PhaseRole = Literal["first", "last"]
"""The phases by which a sweep may stop a trial early. The last one gives its objective."""


@dataclass(frozen=True)
class Step:
    """How far a stage has come."""

    title: str
    done: int
    total: int
    time: float = field(default_factory=time.time, compare=False, repr=False)
    """When, by the sender's clock: steps reach the driver in bunches."""


@dataclass(frozen=True)
class Point:
    """One epoch on a training phase's curves. It is logged as `by_epoch/PHASE/METRIC`."""

    phase: str
    epoch: int
    metrics: dict[str, float]
    role: PhaseRole | None = None
    objective: float | None = None
    """The phase's best holdout loss so far."""
    share: float = 1.0
    """How much of the phase is done."""


@dataclass
class History:
    """A phase's curves. Epoch 0 is the untrained model, which can be chosen like any other."""

    epochs: list[dict[str, float]] = field(default_factory=list)
    """`holdout_*` and, from epoch 1, `train_loss`."""

    @property
    def best_epoch(self) -> int:
        """Returns the epoch with the lowest holdout loss, or the earliest if they tie."""
        return min(range(len(self.epochs)), key=lambda i: self.epochs[i]["holdout_loss"])

    @property
    def best(self) -> dict[str, float]:
        """Returns the metrics of the best epoch."""
        return self.epochs[self.best_epoch]

    def points(self, phase: str) -> list[Point]:
        """Returns the curves as points of the named phase."""
        return [Point(phase, epoch, metrics) for epoch, metrics in enumerate(self.epochs)]


@dataclass
class Record:
    """The contents of one MLflow run."""

    name: str = ""
    note: str = ""
    """The run's description, which the UI shows first."""
    params: dict[str, Any] = field(default_factory=dict)
    """Nested mappings become dotted names."""
    data: tuple[str, str] | None = None
    """The name and digest of its data set."""
    metrics: dict[str, float] = field(default_factory=dict)
    points: list[Point] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    """Artifacts by path. The UI shows .csv as a table, and .png and .html as they are."""
    children: list[Record] = field(default_factory=list)
    """Nested runs."""


type Event = Step | Point | str
"""A string is a message for the user."""
