"""`submit`: a command's job and space, resolved here and run on a cluster."""

import importlib.util
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from deconfound import storage
from deconfound.commands.sweep_space import load_space
from deconfound.errors import InputError
from deconfound.pipelines.job import dump_job
from deconfound.pipelines.methods import load_job
from deconfound.runtime.ray.jobs import RemoteJob
from deconfound.runtime.search_space import Choices
from deconfound.runtime.tracking_store import USERS_ADDRESS
from deconfound.runtime.visibility import without_credentials

_FILES = {"run": 1, "audit": 1, "extract": 1, "sweep": 2, "doctor": 1}
_VALUED_OPTIONS = ("--out", "--trials", "--seeds")


@dataclass(frozen=True)
class Submission:
    """A job that a cluster has accepted."""

    job_id: str
    exit_code: int
    """0 if it was detached."""


def submit(address: str, command: Sequence[str], *, detach: bool = False) -> Submission:
    """Run `command`, such as `["run", "job.yaml", "seed=1"]`, and print its log unless detached.

    Paths become absolute here, and must mean the same on the cluster: data is not uploaded.
    """
    name, words, options = _parse(command)
    overrides, method = words[_FILES[name] :], "dcvc" if name == "audit" else None
    job = load_job(words[0], overrides, method) if words else None
    with tempfile.TemporaryDirectory(prefix="deconfound-") as folder:
        Path(folder, "job.yaml").write_text(dump_job(job) if job else "", "utf-8")
        files = ["job.yaml"] if job else []
        if job and name == "sweep":
            space = {
                key: {"choices": d.values} if isinstance(d, Choices) else vars(d)
                for key, d in load_space(words[1], job).items()
            }
            Path(folder, "space.yaml").write_text(yaml.safe_dump(space, sort_keys=False), "utf-8")
            files.append("space.yaml")
        _add_module(job.own_module if job else None, folder)
        remote = RemoteJob(address, [name, *files, *options], folder, _variables())
    follow = f"ray job logs --follow --address {without_credentials(address)} {remote.id}"
    print(f"Submitted {remote.id}. Its log, with the MLflow run's address: {follow}", flush=True)
    if detach:
        return Submission(remote.id, 0)
    try:
        return Submission(remote.id, remote.follow(lambda text: print(text, end="", flush=True)))
    except KeyboardInterrupt:
        print(f"\nThe job goes on. End it with `ray job stop {remote.id}`.", file=sys.stderr)
        raise


def _parse(command: Sequence[str]) -> tuple[str, list[str], list[str]]:
    """Returns the command's name, its files and overrides, and its options."""
    name, *rest = command or [""]
    words, options, tokens = [], [], iter(rest)
    for token in tokens:
        if not token.startswith("-"):
            words.append(token)
            continue
        option, _, value = token.partition("=")
        if option in ("--address", "--detach"):
            raise InputError(f"Put {option} before `{name}`.")
        if option in ("--full", "--blind"):
            raise InputError("Result files need no cluster. Run `deconfound audit` on them here.")
        if option in _VALUED_OPTIONS:
            value = value or next(tokens, "")
            is_path = option == "--out" and not storage.is_remote(value)
            token = f"{option}={os.path.abspath(value) if is_path else value}"
        options.append(token)
    if name != "doctor" and len(words) < _FILES.get(name, len(words) + 1):
        raise InputError(
            "Submit `run JOB`, `audit JOB`, `extract JOB`, `sweep JOB SPACE` or `doctor [JOB]`."
        )
    return name, words, options


def _variables() -> dict[str, str]:
    """Returns the variables to pass on to the job. Ray shows them, so none may hold a secret."""
    variables = {}
    if workspace := os.environ.get("DECONFOUND_WORKSPACE"):
        is_remote = storage.is_remote(workspace)
        variables["DECONFOUND_WORKSPACE"] = workspace if is_remote else os.path.abspath(workspace)
    if uri := os.environ.get("MLFLOW_TRACKING_URI"):
        if uri != without_credentials(uri):
            raise InputError(
                "MLFLOW_TRACKING_URI holds credentials, which Ray would show with the job. Unset "
                "it here, and set it on the cluster."
            )
        # This machine's own address is a tunnel's mouth, and means something else on the cluster.
        is_here = urlsplit(uri).hostname in ("localhost", "127.0.0.1", "::1")
        variables |= {USERS_ADDRESS: uri} if uri.startswith("http") else {}
        variables |= {} if is_here and uri.startswith("http") else {"MLFLOW_TRACKING_URI": uri}
    return variables


def _add_module(module: str | None, folder: str) -> None:
    """Copies a user's module that is one file to the job. A package must be installed there."""
    if module and "." not in module:
        spec = importlib.util.find_spec(module)
        if spec and spec.origin and not spec.submodule_search_locations:
            shutil.copy(spec.origin, folder)
