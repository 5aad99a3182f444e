"""The MLflow store: `MLFLOW_TRACKING_URI`, or else a SQLite database in the workspace."""

import importlib
import logging
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from deconfound import storage
from deconfound.environment import unless_set
from deconfound.errors import DeconfoundError, InputError
from deconfound.runtime.visibility import server_answers, without_credentials
from deconfound.runtime.workspace import Workspace

USERS_ADDRESS = "DECONFOUND_MLFLOW_URL"
"""The variable that says where the user reaches a cluster's MLflow server, as through a tunnel."""
OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
_QUIET = OFFLINE | {
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def named_store() -> str | None:
    """Returns the store that the environment names, if it names one."""
    return os.environ.get("MLFLOW_TRACKING_URI") or os.environ.get(USERS_ADDRESS) or None


def tracking_uri(workspace: Workspace) -> str:
    """Returns the store's address. Raises InputError if the workspace cannot hold one."""
    if uri := named_store():
        return uri
    if storage.is_remote(workspace.location):
        raise InputError(
            f"The workspace {workspace.location} is on object storage, which cannot hold MLflow's "
            "database. Set MLFLOW_TRACKING_URI to an MLflow server."
        )
    return f"sqlite:///{workspace.location}/mlflow.db"


def artifact_root(workspace: Workspace) -> str | None:
    """Returns the artifacts' folder, or None where a server decides.

    MLflow's own default would be the working directory.
    """
    if tracking_uri(workspace).startswith(("http", "databricks")):
        return None
    root = storage.join(workspace.location, "artifacts")
    return root if storage.is_remote(root) else Path(root).as_uri()


@contextmanager
def explained() -> Iterator[None]:
    """Turns the errors of SQL, HTTP and files that MLflow passes on into one short error."""
    try:
        yield
    except DeconfoundError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:300] or type(error).__name__
        raise DeconfoundError(
            f"MLflow's store failed: {hide_credentials(cause)}. Check its disk or its server, and "
            "run the same command again; finished work is kept."
        ) from error


def hide_credentials(text: str) -> str:
    """Removes user names and passwords from the addresses in a text."""
    return re.sub(r"(?<=://)[^/@\s]+@", "", text)


def import_mlflow(with_database: bool = False) -> None:
    """Imports MLflow, quiet and offline, and if asked its SQL store, which it would load later."""
    os.environ.update(unless_set(_QUIET))
    importlib.import_module("mlflow.store.tracking.sqlalchemy_store" if with_database else "mlflow")
    for name in ("mlflow", "alembic"):
        logging.getLogger(name).setLevel(logging.WARNING)
    # It logs a traceback for each error that it also raises.
    logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)


def open_store(workspace: Workspace) -> Any:
    """Returns an MlflowClient."""
    uri = tracking_uri(workspace)
    if uri.startswith("http") and not server_answers(uri):
        raise InputError(
            f"MLFLOW_TRACKING_URI: no server answers at {without_credentials(uri)}. "
            "Start it, or unset the variable to track in the workspace."
        )
    import_mlflow()
    from mlflow import MlflowClient

    if named_store():
        return MlflowClient(uri)
    root = Path(workspace.location)
    with FileLock(root / ".mlflow.lock"):  # two jobs must not both create the database
        client = MlflowClient(uri)
        _follow_move(root)
    return client


def download_run(workspace: Workspace, run_id: str, folder: str) -> str:
    """Copies a run's artifacts to `folder`. Raises InputError if there is no such run."""
    client = open_store(workspace)
    from mlflow.exceptions import MlflowException

    os.makedirs(folder, exist_ok=True)
    try:
        client.download_artifacts(run_id, "", folder)
    except MlflowException:
        store = without_credentials(tracking_uri(workspace))
        raise InputError(f"{store} has no run {run_id}. Check the id and the workspace.") from None
    return folder


def _follow_move(root: Path) -> None:
    """Mends MLflow's absolute addresses of artifact folders if the workspace has moved."""
    here = (root / "artifacts").as_uri()
    with closing(sqlite3.connect(root / "mlflow.db", timeout=60)) as database, database:
        query = "SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location LIKE ?"
        for (old,) in database.execute(query, ("file:%/artifacts",)).fetchall():
            if old != here:
                for table, column in (
                    ("experiments", "artifact_location"),
                    ("runs", "artifact_uri"),
                ):
                    database.execute(
                        f"UPDATE {table} SET {column} = ? || substr({column}, ?) "
                        f"WHERE instr({column}, ?) = 1",
                        (here, len(old) + 1, old),
                    )
