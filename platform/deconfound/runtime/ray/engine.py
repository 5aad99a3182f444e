"""Runs a pipeline's stages on Ray, which starts only when one of them has work to do."""

import os
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from deconfound import storage
from deconfound.runtime import visibility
from deconfound.runtime.engine import Engine
from deconfound.runtime.extraction import Extraction, Unit
from deconfound.runtime.ray import cluster
from deconfound.runtime.ray.capacity import Capacity
from deconfound.runtime.ray.internals import unmet_demand
from deconfound.runtime.records import Event
from deconfound.runtime.settings import Resources, TrainSettings
from deconfound.runtime.workspace import Entry, Workspace

if TYPE_CHECKING:
    from deconfound.runtime.worker import Worker

_WAITING_SECONDS = 30.0


@dataclass(frozen=True)
class Connection:
    """A cluster that has been started or joined."""

    embedded: bool
    probe: visibility.Probe
    capacity: Capacity


class RayEngine(Engine):
    """Extracts with Ray Data and trains with Ray Train. Close it to stop an embedded cluster."""

    def __init__(
        self,
        workspace: Workspace,
        listener: Callable[[Event], None] = lambda event: None,
        verbose: bool = False,
    ) -> None:
        super().__init__(workspace, listener)
        self._verbose = verbose
        self._stack = ExitStack()
        self._planned: list[tuple[TrainSettings, str]] = []

    def close(self) -> None:
        """Stops an embedded cluster, or leaves the one that it joined."""
        self._stack.close()

    def expect(self, settings: TrainSettings, section: str) -> None:
        """Have a later stage's request checked as soon as Ray starts, not hours after."""
        self._planned.append((settings, section))

    @cached_property
    def connection(self) -> Connection:
        """Starts or joins Ray on first use, and checks that the job can run there."""
        folder = os.getcwd()
        embedded = self._stack.enter_context(cluster.connect(self._verbose))
        probe = self._stack.enter_context(visibility.probe(self.workspace))
        capacity = Capacity.of_cluster()
        for settings, section in self._planned:
            capacity.allocate(settings, section, settings.workers)
        if not embedded:
            try:
                visibility.check_nodes(probe)
            finally:
                # A node on this same disk has by now replaced a job's folder with a fresh copy.
                os.chdir(folder)
            self._stack.enter_context(self._explaining_waits())
        return Connection(embedded, probe, capacity)

    def for_small_work(self, request: Resources) -> Engine:
        """Returns an engine without Ray, unless there is a cluster or the job sizes its workers."""
        has_cluster = "connection" in vars(self) or not cluster.would_embed()
        is_sized = (request.workers or 1) > 1 or request.cpus or request.gpus
        if has_cluster or is_sized or storage.is_remote(self.workspace.location):
            return self
        return Engine(self.workspace, self.report)

    def claim(self, entry: Entry) -> AbstractContextManager[None]:
        """Joins the cluster first if `entry` is on object storage, where Ray holds the claims."""
        if storage.is_remote(entry.location):
            _ = self.connection
        return super().claim(entry)

    def train[T](self, function: Callable[[Worker], T], settings: TrainSettings) -> T:
        """Runs `function` on Ray Train's workers, and returns the first one's value."""
        connection = self.connection
        from deconfound.runtime.ray import train as ray_train

        allocation = connection.capacity.allocate(settings, "train", settings.workers)
        self.report(f"Training on {allocation}")
        return ray_train.train(
            function, allocation, connection.probe, self.report, connection.embedded
        )

    def _room_for(self, settings: TrainSettings, most: int) -> int:
        request = Resources(cpus=settings.cpus or 1, gpus=settings.gpus)
        return self.connection.capacity.allocate(request, "train", most).workers

    def _compute(self, stage: Extraction, units: Sequence[Unit]) -> Generator[dict[str, str]]:
        if stage.is_client:
            yield from super()._compute(stage, units)
            return
        connection = self.connection
        from deconfound.runtime.ray import extract as ray_extract

        allocation = connection.capacity.allocate(stage.resources, "extract", len(units))
        self.report(f"{stage.title} on {allocation}")
        yield from ray_extract.compute(stage, units, allocation, connection.probe)

    @contextmanager
    def _explaining_waits(self) -> Iterator[None]:
        stop = threading.Event()

        def watch() -> None:
            while not stop.wait(_WAITING_SECONDS):
                if waiting := unmet_demand():
                    self.report(f"Waiting for the cluster to free or add: {waiting}")

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            stop.set()
            watcher.join()
