"""MLflow runs. Only the driver writes them, so workers need neither the library nor the store."""

import logging
import os
import sqlite3
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from deconfound import storage
from deconfound.errors import InputError
from deconfound.runtime.records import Point, Record
from deconfound.runtime.visibility import server_answers, without_credentials
from deconfound.runtime.workspace import Workspace
from deconfound.settings import flatten

OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
_LONGEST_VALUE = 6000


def tracking_uri(workspace: Workspace) -> str:
    if uri := os.environ.get("MLFLOW_TRACKING_URI"):
        return uri
    if storage.is_remote(workspace.location):
        raise InputError(
            f"The workspace {workspace.location} is on object storage, which cannot hold MLflow's "
            "database. Set MLFLOW_TRACKING_URI to an MLflow server."
        )
    return f"sqlite:///{workspace.location}/mlflow.db"


class Tracker:
    """One experiment in `MLFLOW_TRACKING_URI`, or else in the workspace's own store."""

    def __init__(self, workspace: Workspace, experiment: str) -> None:
        self.uri = tracking_uri(workspace)
        if self.uri.startswith("http") and not server_answers(self.uri):
            raise InputError(
                f"MLFLOW_TRACKING_URI: no server answers at {without_credentials(self.uri)}. "
                "Start it, or unset the variable to track in the workspace."
            )
        os.environ.update({name: os.environ.get(name, value) for name, value in OFFLINE.items()})
        from mlflow import MlflowClient

        for name in ("mlflow", "alembic"):
            logging.getLogger(name).setLevel(logging.WARNING)
        if os.environ.get("MLFLOW_TRACKING_URI"):
            self.client = MlflowClient(self.uri)
            self.experiment_id = self._experiment(experiment, None)
            return
        root = Path(workspace.location)
        with FileLock(root / ".mlflow.lock"):  # two jobs must not both create the database
            self.client = MlflowClient(self.uri)
            _follow_move(root)
            self.experiment_id = self._experiment(experiment, (root / "artifacts").as_uri())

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

    def create(self, name: str, tags: Mapping[str, str] | None = None) -> "Run":
        made = self.client.create_run(self.experiment_id, run_name=name, tags=dict(tags or {}))
        return Run(self, made.info.run_id)

    def find(self, tags: Mapping[str, str], status: str | None = None) -> list["Run"]:
        terms = [f"tags.`{key}` = '{value}'" for key, value in tags.items()]
        terms += [f"attributes.status = '{status}'"] if status else []
        found = self.client.search_runs([self.experiment_id], " and ".join(terms), max_results=5000)
        return [Run(self, run.info.run_id) for run in found]


class Run:
    """A run that is open for writing."""

    def __init__(self, tracker: Tracker, run_id: str) -> None:
        self._tracker, self._client, self.id = tracker, tracker.client, run_id
        self._logged: set[tuple[str, int]] = set()

    @property
    def address(self) -> str | None:
        """Its page, if it is on a server."""
        if not self._tracker.uri.startswith("http"):
            return None
        server = without_credentials(self._tracker.uri).rstrip("/")
        return f"{server}/#/experiments/{self._tracker.experiment_id}/runs/{self.id}"

    def child(self, name: str, tags: Mapping[str, str] | None = None) -> "Run":
        return self._tracker.create(name, {"mlflow.parentRunId": self.id, **(tags or {})})

    def log(self, record: Record) -> None:
        """Add `record` to this run. Points that were logged before are passed over."""
        from mlflow.entities import Metric, Param

        now = int(time.time() * 1000)
        points = [p for p in record.points if (p.phase, p.epoch) not in self._logged]
        metrics = [Metric(name, float(value), now, 0) for name, value in record.metrics.items()]
        metrics += [
            Metric(f"{point.phase}/{name}", value, now, point.epoch)
            for point in points
            for name, value in point.metrics.items()
        ]
        params = [Param(k, str(v)[:_LONGEST_VALUE]) for k, v in flatten(record.params).items()]
        if metrics or params:
            self._client.log_batch(self.id, metrics, params)
        self._logged.update((point.phase, point.epoch) for point in points)
        if record.files:
            with tempfile.TemporaryDirectory() as folder:
                for name, data in record.files.items():
                    storage.write_bytes(storage.join(folder, name), data)
                self._client.log_artifacts(self.id, folder)
        for nested in record.children:
            with self.child(nested.name).open() as child:
                child.log(nested)

    def log_point(self, point: Point) -> None:
        """A live point. If the store is away it is left to the final record, and training goes on."""
        from mlflow.exceptions import MlflowException

        try:
            self.log(Record(points=[point]))
        except MlflowException:
            return

    def tag(self, name: str, value: Any) -> None:
        self._client.set_tag(self.id, name, str(value)[:_LONGEST_VALUE])

    def reopen(self) -> None:
        self._client.update_run(self.id, status="RUNNING")

    def end(self, status: str = "FINISHED", cause: str | None = None) -> None:
        if cause:
            self.tag("error", cause)
        # The client's own method prints links, which would repeat for every nested run.
        from mlflow.entities import RunStatus

        store = self._client._tracking_client.store
        store.update_run_info(self.id, RunStatus.from_string(status), int(time.time() * 1000), None)

    @contextmanager
    def open(self) -> Iterator["Run"]:
        """End the run with the block: finished, failed with its cause, or killed."""
        try:
            yield self
        except Exception as error:
            self.end("FAILED", str(error) or type(error).__name__)
            raise
        except BaseException:
            self.end("KILLED")
            raise
        self.end()


def _follow_move(root: Path) -> None:
    """MLflow stores artifact folders as absolute addresses; mend them if the workspace moved."""
    here = (root / "artifacts").as_uri()
    with closing(sqlite3.connect(root / "mlflow.db", timeout=60)) as database, database:
        query = "SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location LIKE ?"
        for (old,) in database.execute(query, ("file:%/artifacts",)).fetchall():
            if old != here:
                for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                    database.execute(
                        f"UPDATE {table} SET {column} = ? || substr({column}, ?) "
                        f"WHERE instr({column}, ?) = 1",
                        (here, len(old) + 1, old),
                    )
