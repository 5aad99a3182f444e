"""Where a pipeline's stages run. This one runs them in the calling process, without Ray."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import AbstractContextManager, closing
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from deconfound.errors import DeconfoundError
from deconfound.runtime import gpu
from deconfound.runtime.claims import claim
from deconfound.runtime.extraction import (
    Extraction,
    ShardWriter,
    Unit,
    forget,
    make_shards,
    stored_rows,
)
from deconfound.runtime.records import Event, Step
from deconfound.runtime.settings import Resources, TrainSettings
from deconfound.runtime.stage import Stored
from deconfound.runtime.workspace import Entry, Workspace

if TYPE_CHECKING:
    from deconfound.runtime.worker import Worker


def _each_alone[T](functions: list[Callable[[Worker], T]], worker: Worker) -> list[T]:
    """Divides the functions among the workers, each of which runs its own as a team of one."""
    return worker.map(lambda function: function(worker.alone()), functions)


class Engine:
    """Runs stages in this process, as a sweep's trials do. `RayEngine` runs them on a cluster."""

    def __init__(
        self,
        workspace: Workspace,
        listener: Callable[[Event], None] = lambda event: None,
        granted: float | None = None,
    ) -> None:
        """`granted` is the GPUs that Ray gave this process, if it is one of Ray's workers."""
        self.workspace, self._granted = workspace, granted
        self.report = listener
        self._filled: set[Entry] = set()
        """Where it has computed rows itself, which it then does not announce as reused."""

    def close(self) -> None:
        """Let go of whatever the stages started."""

    def claim(self, entry: Entry) -> AbstractContextManager[None]:
        """Waits until no other job computes `entry`, and holds it during the block."""
        return claim(entry)

    def extract(self, stage: Extraction, columns: Sequence[str] | None = None) -> pa.Table:
        """Returns a row for each of the stage's keys, in order.

        Only absent and stale ones are computed.

        The table has the columns of `OUTCOME`, and `columns`, which by default are all.
        """
        rows = stored_rows(stage, columns)
        stale = stage.to_repeat(rows)
        reused = len(rows) - rows["key"].null_count - len(stale)
        if reused and stage.entry not in self._filled:
            self.report(f"Reusing {reused} of {len(rows)} results of {stage.title.lower()}")
        if stale or rows["key"].null_count:
            with self.claim(stage.entry):  # another job may have held it, so look again
                stale = stale and stage.to_repeat(stored_rows(stage, columns))
                forget(stage.entry, [stage.keys[i] for i in stale])
                self._fill(stage)
            self._filled.add(stage.entry)
            rows = stored_rows(stage, columns)
        if rows["key"].null_count:
            raise DeconfoundError(
                f"{stage.entry.location} lacks rows that were just written. Check its disk, and "
                "run the same command again."
            )
        stage.check(rows["error"].to_pylist())
        return rows

    def train[T](self, function: Callable[[Worker], T], settings: TrainSettings) -> T:
        """Run `function` on every training worker and return the first one's value.

        Starting workers is slow, so put all of a job's phases in one call.
        """
        import torch

        from deconfound.runtime.worker import Worker

        return function(Worker(torch.device(self._device(settings)), self.report))

    def for_small_work(self, request: Resources) -> Engine:
        """Returns the engine for work that takes less time than workers take to start."""
        return self

    def train_each[T](
        self, functions: Sequence[Callable[[Worker], T]], settings: TrainSettings
    ) -> list[T]:
        """Runs independent trainings, side by side where there is room, and returns their values.

        If `settings` asks for several workers, all of them take each training in turn.
        """
        if settings.workers > 1 or len(functions) == 1:
            return self.train(lambda worker: [function(worker) for function in functions], settings)
        workers = self._room_for(settings, len(functions))
        side_by_side = settings.model_copy(update={"workers": workers})
        return self.train(partial(_each_alone, list(functions)), side_by_side)

    def _room_for(self, settings: TrainSettings, most: int) -> int:
        """Returns how many such training workers can run at once, up to `most`."""
        return 1

    def train_missing(
        self,
        outputs: Iterable[Stored[Any]],
        function: Callable[[Worker], object],
        settings: TrainSettings,
    ) -> None:
        """Calls `train` unless the workspace has all of the `outputs` that `function` stores."""
        if any(output.result() is None for output in outputs):
            self.train(function, settings)

    def _device(self, request: Resources) -> str:
        is_granted = self._granted is not None and request.gpus != 0
        return gpu.device_for(self._granted if is_granted else request.gpus)

    def _fill(self, stage: Extraction) -> None:
        stored = stored_rows(stage, [])["error"].to_pylist()
        errors = {k: e for k, e in zip(stage.keys, stored, strict=True) if e is not None}
        missing = {key: i for i, key in enumerate(stage.keys) if key not in errors}
        if not missing:
            return
        stage.check([errors.get(key, "") for key in stage.keys])
        total = len(errors) + len(missing)
        self.report(Step(stage.title, len(errors), total))
        with closing(self._compute(stage, stage.units(sorted(missing.values())))) as shards:
            for shard in shards:
                has_failed = any(error and key not in errors for key, error in shard.items())
                errors |= shard
                self.report(Step(stage.title, len(errors), total))
                if has_failed:
                    stage.check([errors.get(key, "") for key in stage.keys])

    def _compute(self, stage: Extraction, units: Sequence[Unit]) -> Generator[dict[str, str]]:
        device = "cpu" if stage.is_client else self._device(stage.resources)
        write = ShardWriter(stage.build(device), stage.entry, stage.schema)
        if stage.is_client:
            yield from write.stream(units, stage.shard_rows)
        else:
            yield from map(write, make_shards(units, stage.shard_rows, 1, stage.kinship))
