"""Runs a small sample of a job in this process, and measures its time and memory."""

import resource
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import TYPE_CHECKING

from deconfound.runtime.engine import Engine
from deconfound.runtime.extraction import Extraction, Extractor, Unit
from deconfound.runtime.records import Event, Step
from deconfound.runtime.settings import TrainSettings
from deconfound.runtime.workspace import Workspace

if TYPE_CHECKING:
    from deconfound.runtime.worker import Worker


@dataclass(frozen=True)
class Rehearsal:
    """What a sample took. The seconds by title are those that grow with the data."""

    extraction: dict[str, float]
    training: dict[str, float]
    seconds: float
    """In all, with loading models and writing the report."""
    memory_bytes: int
    gpu_bytes: int


class _TimedEngine(Engine):
    def __init__(self, workspace: Workspace, granted: float) -> None:
        super().__init__(workspace, granted=granted)
        self.extraction: dict[str, float] = defaultdict(float)
        self.training: dict[str, float] = defaultdict(float)

    def train[T](self, function: Callable[[Worker], T], settings: TrainSettings) -> T:
        gaps: list[float] = []
        last = time.time()

        def listen(event: Event) -> None:
            nonlocal last
            if isinstance(event, Step):
                gaps.append(event.time - last)
                last = event.time
                if event.done == event.total:  # the first step also loaded the model
                    self.training[event.title] += fmean(gaps[1:] or gaps) * event.total
                    gaps.clear()

        return super().train(lambda worker: function(replace(worker, listener=listen)), settings)

    def _compute(self, stage: Extraction, units: Sequence[Unit]) -> Generator[dict[str, str]]:
        loaded = 0.0

        def build(device: str) -> Extractor:
            nonlocal loaded
            extractor, loaded = stage.build(device), time.time()
            return extractor

        yield from super()._compute(replace(stage, build=build), units)
        self.extraction[stage.title] += time.time() - loaded


def rehearse(work: Callable[[Engine], object], gpus: float) -> Rehearsal:
    """Does `work` in a scratch workspace, so that nothing stored is served and nothing is left."""
    import torch

    started = time.time()
    with tempfile.TemporaryDirectory(prefix="deconfound-") as scratch:
        work(engine := _TimedEngine(Workspace.open(scratch), gpus))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    cards = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    return Rehearsal(
        dict(engine.extraction),
        dict(engine.training),
        time.time() - started,
        peak * (1 if sys.platform == "darwin" else 1024),
        max(map(torch.cuda.max_memory_reserved, cards), default=0),
    )
