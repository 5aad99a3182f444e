"""Runs an extraction's shards on a pool of Ray Data actors."""

import pickle
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import ray
import ray.data

from deconfound import storage
from deconfound.errors import DeconfoundError, portable
from deconfound.runtime import gpu
from deconfound.runtime.extraction import Extraction, Extractor, ShardWriter, Unit, make_shards
from deconfound.runtime.ray.capacity import Allocation
from deconfound.runtime.visibility import Probe
from deconfound.runtime.workspace import Entry

_MOST_STARTS = 3


@dataclass(frozen=True)
class _Starts:
    """Counts how often each shard was begun, since Ray retries one that kills its actor for ever.

    The counts are files, so they outlive an actor and its node.
    """

    title: str
    entry: Entry
    prefix: str = field(default_factory=lambda: f"starts-{uuid.uuid4().hex}")

    @contextmanager
    def counted(self, units: Sequence[Unit]) -> Iterator[None]:
        file = self.entry.path(f"{self.prefix}-{units[0].keys[0]}")
        before = storage.size(file) if storage.is_file(file) else 0
        if before >= _MOST_STARTS:
            sources = dict.fromkeys(unit.source for unit in units)
            raise DeconfoundError(
                f"{self.title}: workers died {before} times on the same shard, most often for lack "
                f"of memory. Lower extract.workers, or check its inputs: {', '.join(sources)}."
            )
        storage.write_bytes(file, bytes(before + 1))
        yield
        storage.remove(file)

    def clear(self) -> None:
        for name in storage.list_files(self.entry.location):
            if name.startswith(self.prefix):
                storage.remove(self.entry.path(name))


class ExtractionActor:
    """Holds the model. Shards go straight to the workspace; only their errors go to the driver."""

    def __init__(
        self,
        build: Callable[[str], Extractor],
        entry: Entry,
        schema: pa.Schema,
        allocation: Allocation,
        probe: Probe,
        starts: _Starts,
    ) -> None:
        self._starts = starts
        self._setup = build, entry, schema, allocation, probe
        self._writer: ShardWriter | None = None

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Computes each pickled shard, and returns its errors or its failure, pickled."""
        outcomes = np.empty(len(batch["units"]), dtype=object)
        for i, units in enumerate(batch["units"]):
            try:
                with self._starts.counted(shard := pickle.loads(units)):
                    outcome: Any = self._write(shard)
            except Exception as error:
                outcome = portable(error)
            outcomes[i] = pickle.dumps(outcome)
        return {"outcome": outcomes}

    def _write(self, units: Sequence[Unit]) -> dict[str, str]:
        # Loaded here, since Ray restarts an actor whose constructor fails and hides the cause.
        if self._writer is None:
            import torch

            build, entry, schema, allocation, probe = self._setup
            probe.check()
            torch.set_num_threads(allocation.cpus)
            device = gpu.device_for(allocation.gpus)
            self._writer = ShardWriter(build(device), entry, schema)
        return self._writer(units)


def compute(
    stage: Extraction, units: Sequence[Unit], allocation: Allocation, probe: Probe
) -> Generator[dict[str, str]]:
    """Yields each shard's errors by key as it is stored."""
    context = ray.data.DataContext.get_current().copy()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_no_progress_timeout_s = -1  # nodes may be hours in coming
    shards = make_shards(units, stage.shard_rows, allocation.workers, stage.kinship)
    starts = _Starts(stage.title, stage.entry)
    setup = stage.build, stage.entry, stage.schema, allocation, probe, starts
    with ray.data.DataContext.current(context):
        # Not a lazy read: its tasks would wait for ever for the cores that the actors hold.
        blocks = [pa.table({"units": [pickle.dumps(shard)]}) for shard in shards]
        outcomes = ray.data.from_blocks(blocks).map_batches(
            ExtractionActor,
            fn_constructor_args=setup,
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(
                size=allocation.workers, max_tasks_in_flight_per_actor=1
            ),
            num_cpus=allocation.cpus,
            num_gpus=allocation.gpus,
        )
        try:
            for batch in outcomes.iter_batches(batch_size=None, prefetch_batches=0):
                for outcome in map(pickle.loads, batch["outcome"]):
                    if isinstance(outcome, DeconfoundError):
                        raise outcome
                    yield outcome
        except ray.exceptions.RayError as error:
            raise DeconfoundError(
                f"{stage.title}: Ray lost its workers, most often for lack of memory. Lower "
                "extract.workers, or see Ray's account with --verbose."
            ) from error
        finally:
            starts.clear()
