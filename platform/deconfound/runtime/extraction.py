"""The extraction stage of every method: rows by key, computed in shards and stored as Parquet."""

import os
import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from deconfound import storage
from deconfound.errors import DeconfoundError, MediaError
from deconfound.runtime.settings import Resources
from deconfound.runtime.workspace import Entry

_LOADING_THREADS = 2
_MOST_SHARDS = 4000
_SAVING_SECONDS = 0.5
_MOST_CLIENT_THREADS = 16
OUTCOME = pa.schema({"key": pa.string(), "error": pa.string(), "retry": pa.bool_()})
"""The columns of every row. `error` is "" if there is none. `retry` is true for an error that may
pass, false for one that cannot, and null where the stage's `stale` decides."""


class Unit(Protocol):
    """Work that is loaded together, such as a video with its questions. It is small to send."""

    @property
    def keys(self) -> Sequence[str]:
        """Returns a key for each row that it gives."""

    @property
    def source(self) -> str:
        """Returns its file, or what else a user would know it by."""


class Extractor(Protocol):
    """Holds a model for the life of a worker."""

    def load(self, unit: Any) -> Any:
        """Read and decode, on background threads. MediaError becomes each row's `error`."""

    def compute(self, loaded: Iterator[Any]) -> Iterable[Mapping[str, Any]]:
        """Returns rows for one shard's loaded units, in any order: `key`, and the columns or
        `error`.
        """


@dataclass(frozen=True)
class Extraction:
    """A request for rows. A key stands for all that affects its row and is not in `entry`."""

    title: str
    entry: Entry
    columns: pa.Schema
    """The columns besides those of `OUTCOME`."""
    keys: Sequence[str]
    units: Callable[[list[int]], Sequence[Unit]]
    """The work for the keys at these positions, which are the ones not yet stored."""
    build: Callable[[str], Extractor]
    """Loads the model on a torch device. It is pickled, so it should hold no data."""
    resources: Resources = field(default_factory=Resources)
    check: Callable[[list[str]], None] = lambda errors: None
    """Given each key's error so far ("" for none), raises to end the stage."""
    shard_rows: int = 64
    """Rows in a shard, which is the most work that a fault can lose."""
    stale: Callable[[pa.Table], Sequence[int]] = lambda rows: ()
    """Given the stored rows in the keys' order, the positions of those to compute again."""
    kinship: Callable[[Any], Hashable | None] = lambda unit: None
    """Neighbouring units for which this is equal, and not None, stay in one shard."""
    is_client: bool = False
    """Its rows are a server's answers. The job's own process asks for them, and stores each one as
    it comes."""

    @property
    def schema(self) -> pa.Schema:
        """Returns all of a stored row's columns."""
        return pa.schema([*OUTCOME, *self.columns])

    def to_repeat(self, rows: pa.Table) -> list[int]:
        """Returns the positions of the stored rows that are stale or failed in passing."""
        return sorted({*self.stale(rows), *pc.indices_nonzero(rows["retry"]).to_pylist()})


class ShardWriter:
    """One worker's side of an extraction."""

    def __init__(self, extractor: Extractor, entry: Entry, schema: pa.Schema) -> None:
        self._extractor, self._entry, self._schema = extractor, entry, schema

    def __call__(self, units: Sequence[Unit]) -> dict[str, str]:
        """Compute and store a shard. Returns each key's error."""
        rows = list(self._rows(units, _LOADING_THREADS))
        if sorted(row["key"] for row in rows) != sorted(key for u in units for key in u.keys):
            raise DeconfoundError(f"{type(self._extractor).__name__} did not give one row a key.")
        return self._store(uuid.uuid4().hex, rows)

    def stream(self, units: Sequence[Unit], shard_rows: int) -> Generator[dict[str, str]]:
        """Computes all the units with no pause between shards, and yields errors by key.

        A shard is written again as it grows, and once more if the work is stopped.
        """
        most = max(shard_rows, sum(len(unit.keys) for unit in units) // _MOST_SHARDS)
        name, rows, saved = uuid.uuid4().hex, [], time.monotonic()
        try:
            for row in self._rows(units, min(os.process_cpu_count() or 1, _MOST_CLIENT_THREADS)):
                rows.append(row)
                if len(rows) >= most or time.monotonic() - saved > _SAVING_SECONDS:
                    errors, saved = self._store(name, rows), time.monotonic()
                    if len(rows) >= most:
                        name, rows = uuid.uuid4().hex, []
                    yield errors
        finally:
            errors = self._store(name, rows) if rows else {}
        if errors:
            yield errors

    def _store(self, name: str, rows: list[dict[str, Any]]) -> dict[str, str]:
        _write_shard(self._entry, f"{name}.parquet", pa.Table.from_pylist(rows, self._schema))
        return {row["key"]: row["error"] for row in rows}

    def _rows(self, units: Sequence[Unit], threads: int) -> Iterator[dict[str, Any]]:
        failed: list[dict[str, Any]] = []
        for row in self._extractor.compute(self._load(units, failed, threads)):
            yield {"error": "", **row}
            while failed:
                yield failed.pop(0)
        yield from failed

    def _load(
        self, units: Sequence[Unit], failed: list[dict[str, Any]], count: int
    ) -> Iterator[Any]:
        waiting = iter(units)
        ahead: deque[tuple[Unit, Future[Any]]] = deque()
        with ThreadPoolExecutor(count) as threads:
            while True:
                for unit in islice(waiting, 2 * count - len(ahead)):
                    ahead.append((unit, threads.submit(self._extractor.load, unit)))
                if not ahead:
                    return
                unit, future = ahead.popleft()
                try:
                    yield future.result()
                except MediaError as error:
                    failed.extend({"key": key, "error": str(error)} for key in unit.keys)


def make_shards(
    units: Sequence[Unit],
    shard_rows: int,
    workers: int,
    kinship: Callable[[Any], Hashable | None] = lambda unit: None,
) -> list[list[Unit]]:
    """Groups whole units into shards.

    For several workers the last ones shrink, so that all end together.
    """
    left = sum(len(unit.keys) for unit in units)
    most = max(shard_rows, left // _MOST_SHARDS)
    shards: list[list[Unit]] = []
    room = 0
    for unit in units:
        is_kin = shards and (kin := kinship(unit)) is not None and kin == kinship(shards[-1][-1])
        if room <= 0 and not is_kin:
            shards.append([])
            room = most if workers == 1 else min(most, left // (4 * workers))
        shards[-1].append(unit)
        room -= len(unit.keys)
        left -= len(unit.keys)
    return shards


def can_read(read: Callable[[], object]) -> bool:
    """Says whether `read` raises no MediaError, in which case a stored error on its media is stale.

    So a file that was away is used once it is back, and a damaged one loads no model.
    """
    try:
        read()
    except MediaError:
        return False
    return True


def has_rows(entry: Entry) -> bool:
    """Says whether the entry has any shard."""
    return any(name.endswith(".parquet") for name in storage.list_files(entry.location))


def _shard_files(entry: Entry, columns: Sequence[str] | None) -> Iterator[tuple[str, pa.Table]]:
    for name in storage.list_files(entry.location):
        if name.endswith(".parquet"):
            try:
                data = pa.BufferReader(entry.read(name))
            except FileNotFoundError:
                continue
            try:
                table = pq.ParquetFile(data, page_checksum_verification=True).read(columns)
            except pa.ArrowInvalid, OSError:
                storage.remove(entry.path(name))
                continue
            yield name, table


def stored_shards(entry: Entry, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """Returns each whole shard, always in the same order.

    A damaged one is removed, to be made again.
    """
    return (table for _, table in _shard_files(entry, columns))


def stored_rows(stage: Extraction, columns: Sequence[str] | None = None) -> pa.Table:
    """Returns a row for each of the stage's keys, in their order; all null where none is stored.

    A column that was added after a shard was written is null in its rows.
    """
    names = stage.schema.names if columns is None else [*OUTCOME.names, *columns]
    empty = stage.schema.empty_table().select(names)
    shards = [
        shard.cast(empty.select(shard.column_names).schema)
        for shard in stored_shards(stage.entry, names)
    ]
    table = pa.concat_tables([empty, *shards], promote_options="default")
    positions = pc.index_in(pa.array(stage.keys, pa.string()), table["key"].combine_chunks())
    return table.take(positions)


def forget(entry: Entry, keys: Sequence[str]) -> None:
    """Takes the rows with these keys out of the entry's shards. Hold the entry's claim."""
    doomed = pa.array(keys, pa.string())
    for name, shard in _shard_files(entry, None) if keys else ():
        kept = shard.filter(pc.invert(pc.is_in(shard["key"], doomed)))
        if not len(kept):
            storage.remove(entry.path(name))
        elif len(kept) < len(shard):
            _write_shard(entry, name, kept)


def _write_shard(entry: Entry, name: str, rows: pa.Table) -> None:
    buffer = pa.BufferOutputStream()
    pq.write_table(rows, buffer, write_page_checksum=True)
    entry.write(name, buffer.getvalue())
