"""Finds a finished run's outputs, by folder or by MLflow id."""

import os
import re
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from deconfound import storage
from deconfound.errors import InputError
from deconfound.evaluation.audit import QUESTIONS
from deconfound.pipelines.job import Job
from deconfound.pipelines.methods import load_job
from deconfound.runtime import guard
from deconfound.runtime.tracking_store import download_run
from deconfound.runtime.workspace import Workspace
from deconfound.storage import read_folder
from deconfound.versions import OUTPUT_FOLDER

_MLFLOW_ID = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True)
class FinishedRun:
    """A run's output folder, with its job and the contents of its run.json."""

    folder: str
    """On this machine."""
    job: Job
    manifest: dict[str, Any]

    def path(self, name: str) -> str:
        """Returns the path of one of the run's outputs."""
        return storage.join(self.folder, name)

    @property
    def is_audit(self) -> bool:
        """Says whether `audit` wrote it, and not `run`."""
        return QUESTIONS in self.manifest["files"]

    def audited_questions(self) -> pa.Table:
        """Reads an audit's questions.parquet. Raises InputError."""
        if not self.is_audit:
            raise InputError(
                f"{self.folder} is a run, not an audit. Make one with `deconfound audit`."
            )
        try:
            return pq.read_table(self.path(QUESTIONS))
        except OSError, pa.ArrowInvalid:
            raise InputError(
                f"{self.path(QUESTIONS)} is missing or damaged. Audit again."
            ) from None


def is_run(name: str | os.PathLike[str]) -> bool:
    """Says whether a name is a run's folder or has the form of an MLflow id."""
    location = os.fspath(name)
    is_folder = storage.is_folder(location) and storage.is_file(
        storage.join(location, guard.MANIFEST)
    )
    return is_folder or bool(_MLFLOW_ID.fullmatch(location) and not os.path.exists(location))


def find_run(run: str | os.PathLike[str], workspace: str | os.PathLike[str] | None) -> FinishedRun:
    """Opens a run's outputs.

    A run in MLflow or on object storage is copied to the user's cache. Raises InputError.
    """
    folder = os.fspath(run)
    if storage.is_remote(folder) and storage.is_file(storage.join(folder, "metrics.json")):
        source = folder
        folder = storage.in_user_cache(storage.content_digest(storage.join(source, "metrics.json")))
        for name, data in read_folder(source).items():
            storage.write_bytes(storage.join(folder, name), data)
    elif _MLFLOW_ID.fullmatch(folder) and not os.path.isdir(folder):
        store, run_id = Workspace.open(workspace), folder
        folder = storage.join(store.location, "runs", run_id)
        if not os.path.isfile(storage.join(folder, guard.MANIFEST)):
            folder = download_run(store, run_id, storage.in_user_cache(run_id))
    if not (manifest := guard.read_manifest(folder)):
        raise InputError(
            f"{run} is not a finished run. Give a run's --out folder or its MLflow id."
        )
    OUTPUT_FOLDER.check(manifest["format"], run)
    return FinishedRun(
        os.path.abspath(folder), load_job(storage.join(folder, "job.yaml")), manifest
    )
