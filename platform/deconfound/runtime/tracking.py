"""MLflow runs. Only the driver writes them, so workers need neither the library nor the store."""

import json
import os
import queue
import re
import socket
import tempfile
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import psutil

from deconfound import storage
from deconfound.errors import DeconfoundError, InputError
from deconfound.runtime.engine import Engine
from deconfound.runtime.records import Event, Point, Record
from deconfound.runtime.tracking_store import (
    USERS_ADDRESS,
    artifact_root,
    explained,
    hide_credentials,
    open_store,
    tracking_uri,
)
from deconfound.runtime.visibility import without_credentials
from deconfound.runtime.workspace import Workspace
from deconfound.settings import flatten

_LONGEST_VALUE, _LONGEST_NAME = 6000, 200
_JOB, _PROCESS = "deconfound.job", "deconfound.process"


def runs_page(experiment_id: str, run_id: str = "") -> str:
    """Returns a path on the server. Without the query, the UI shows its menus for GenAI."""
    return (
        f"/#/experiments/{experiment_id}/runs{run_id and '/'}{run_id}?workflowType=machine_learning"
    )


class Tracker:
    """One experiment in `MLFLOW_TRACKING_URI`, or else in the workspace's own store."""

    @explained()
    def __init__(self, workspace: Workspace, experiment: str) -> None:
        self.uri = tracking_uri(workspace)
        self.client = open_store(workspace)
        self.experiment_id = self._experiment(experiment, artifact_root(workspace))

    def _experiment(self, name: str, artifacts: str | None) -> str:
        from mlflow.exceptions import MlflowException

        if (found := self.client.get_experiment_by_name(name)) is None:
            # Without this tag the UI opens on its GenAI view, which lists no runs.
            tags = {"mlflow.experimentKind": "custom_model_development"}
            try:
                return self.client.create_experiment(name, artifacts, tags)
            except MlflowException:
                if (found := self.client.get_experiment_by_name(name)) is None:
                    raise
        if found.lifecycle_stage == "deleted":
            raise InputError(
                f"The MLflow experiment '{name}' is deleted. Restore it, or set `experiment` in "
                "the job to another name."
            )
        return found.experiment_id

    @explained()
    def create(self, name: str, tags: Mapping[str, str], started: float | None = None) -> Run:
        """Opens a new run. `started` is in seconds since the epoch."""
        start = None if started is None else int(1000 * started)
        made = self.client.create_run(
            self.experiment_id, start, {"mlflow.source.name": "deconfound", **tags}, name
        )
        return Run(self, made.info.run_id)

    def start(self, name: str, job: str) -> Run:
        """Opens a top-level run. `job` is a digest by which a rerun can find it."""
        self._close_orphans(job)
        return self.create(name, {_JOB: job, _PROCESS: _this_process()})

    @explained()
    def resume(self, name: str, job: str) -> Run:
        """Returns the newest run for `job`, opened again, or else a new one."""
        if not (found := self.search(f"tags.`{_JOB}` = '{job}'")):
            return self.start(name, job)
        run = Run(self, found[0].info.run_id)
        run.close_children()
        self.client.update_run(run.id, status="RUNNING")
        return run

    def _close_orphans(self, job: str) -> None:
        """Mark as killed the runs that an earlier process left open for `job`."""
        for run in self.search(f"tags.`{_JOB}` = '{job}' and attributes.status = 'RUNNING'"):
            host, _, pid = run.data.tags.get(_PROCESS, "").rpartition(":")
            if not (host == socket.gethostname() and psutil.pid_exists(int(pid))):
                orphan = Run(self, run.info.run_id)
                orphan.close_children()
                orphan.end("KILLED", "Its process ended without closing it.")

    @explained()
    def search(self, condition: str) -> list[Any]:
        """Returns the experiment's runs that match an MLflow filter."""
        return self.client.search_runs([self.experiment_id], condition, max_results=50_000)


def _this_process() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


class Run:
    """A run that is open for writing."""

    def __init__(self, tracker: Tracker, run_id: str) -> None:
        self._tracker, self._client, self.id = tracker, tracker.client, run_id
        self._logged: set[tuple[str, int]] = set()

    @property
    def address(self) -> str | None:
        """Returns its page, if it is on a server."""
        if not self._tracker.uri.startswith("http"):
            return None
        server = without_credentials(os.environ.get(USERS_ADDRESS) or self._tracker.uri).rstrip("/")
        return server + runs_page(self._tracker.experiment_id, self.id)

    def child(self, name: str, started: float | None = None) -> Run:
        """Opens a run that is nested in this one."""
        return self._tracker.create(name, {"mlflow.parentRunId": self.id}, started)

    @explained()
    def keep_children(self, ids: Collection[str]) -> set[str]:
        """Delete the other runs nested in this one, with theirs. Gives the ids that remain."""
        found = self._tracker.search(f"tags.`mlflow.parentRunId` = '{self.id}'")
        children = {run.info.run_id for run in found}
        for other in children.difference(ids):
            Run(self._tracker, other).keep_children(())
            self._client.delete_run(other)
        return children.intersection(ids)

    @explained()
    def log(self, record: Record) -> None:
        """Add `record` to this run. Points that were logged before are passed over."""
        from mlflow.entities import Dataset, DatasetInput, Metric, Param

        now = int(time.time() * 1000)
        points = [p for p in record.points if (p.phase, p.epoch) not in self._logged]
        metrics = [
            Metric(_legal(name), float(value), now, 0) for name, value in record.metrics.items()
        ]
        metrics += [
            Metric(f"by_epoch/{point.phase}/{name}", value, now, point.epoch)
            for point in points
            for name, value in point.metrics.items()
        ]
        params = [Param(_legal(k), _printable(v)) for k, v in flatten(record.params).items()]
        if metrics or params:
            self._client.log_batch(self.id, metrics, params)
        self._logged.update((point.phase, point.epoch) for point in points)
        if record.data:
            name, digest = record.data
            listed = Dataset(name[:_LONGEST_NAME], digest, "local", json.dumps({"uri": name}))
            self._client.log_inputs(self.id, [DatasetInput(listed, [])])
        if record.note:
            self.tag("mlflow.note.content", record.note)
        if record.files:
            with tempfile.TemporaryDirectory() as folder:
                for name, data in record.files.items():
                    storage.write_bytes(storage.join(folder, name), data)
                self._client.log_artifacts(self.id, folder)
        for nested in record.children:
            with self.child(nested.name).open() as child:
                child.log(replace(nested, data=record.data))

    @contextmanager
    def following(self, engine: Engine) -> Iterator[None]:
        """Log curves as they grow, on a thread, so that a store that is away stops nothing.

        Points that do not get through arrive with the final record.
        """
        points: queue.SimpleQueue[Point | None] = queue.SimpleQueue()
        others, is_over = engine.report, threading.Event()

        def listen(event: Event) -> None:
            others(event)
            if isinstance(event, Point):
                points.put(event)

        def send() -> None:
            while (point := points.get()) and not is_over.is_set():
                with suppress(Exception):
                    self.log(Record(points=[point]))

        sender = threading.Thread(target=send, daemon=True)
        sender.start()
        engine.report = listen
        try:
            yield
        finally:
            engine.report = others
            is_over.set()
            points.put(None)
            sender.join(2)

    @explained()
    def tag(self, name: str, value: Any) -> None:
        """Sets a tag, without any credentials in its value."""
        self._client.set_tag(self.id, name, _printable(value))

    def close_children(self) -> None:
        """Mark as killed the runs that are still open below this one."""
        condition = f"tags.`mlflow.parentRunId` = '{self.id}' and attributes.status = 'RUNNING'"
        for found in self._tracker.search(condition):
            child = Run(self._tracker, found.info.run_id)
            child.close_children()
            child.end("KILLED")

    @explained()
    def end(self, status: str = "FINISHED", cause: str | None = None) -> None:
        """Closes the run, and records `cause` as the tag `error`."""
        if cause:
            self.tag("error", cause)
        self._client.set_terminated(self.id, status)

    @contextmanager
    def open(self) -> Iterator[Run]:
        """End the run with the block: finished, failed with its cause, or killed."""
        try:
            yield self
        except Exception as error:
            with suppress(DeconfoundError):  # a full disk must not hide the first error
                self.end("FAILED", str(error) or type(error).__name__)
            raise
        except BaseException:
            self.end("KILLED")
            raise
        self.end()


def _legal(name: str) -> str:
    """Makes a name that MLflow accepts, since ours can hold a user's question types."""
    legal = re.sub(r"[^\w /.-]|(?<=/)[./]|/$", "_", name)[:240]
    return legal if legal == name else f"{legal}-{storage.digest(name)[:4]}"


def _printable(value: Any) -> str:
    return hide_credentials(str(value))[:_LONGEST_VALUE]
