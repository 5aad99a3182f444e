"""Checks that a node sees the driver's workspace, and not one of its own."""

import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

from deconfound import storage
from deconfound.errors import InputError
from deconfound.runtime.workspace import Workspace


@dataclass(frozen=True)
class Probe:
    """A file that the driver has just written to the workspace."""

    workspace: str
    name: str

    def check(self) -> None:
        """Raises InputError unless this node sees the driver's workspace."""
        if not storage.is_file(storage.join(self.workspace, self.name)):
            raise InputError(
                f"The workspace {self.workspace} cannot be seen from node {socket.gethostname()}. "
                "Set DECONFOUND_WORKSPACE to a folder that all nodes share, or to an s3:// address."
            )


@contextmanager
def probe(workspace: Workspace) -> Iterator[Probe]:
    """Keeps a probe file in the workspace during the block."""
    made = Probe(workspace.location, f".probe-{uuid.uuid4().hex}")
    storage.write_bytes(storage.join(made.workspace, made.name), b"")
    try:
        yield made
    finally:
        storage.remove(storage.join(made.workspace, made.name))


def check_nodes(workspace_probe: Probe) -> None:
    """Raises InputError unless every live node sees the workspace. None of them needs MLflow."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
    if len(nodes) == 1:
        return
    task = ray.remote(num_cpus=0, max_calls=1)(_problem_here)
    on_nodes = [
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False))
        for node in nodes
    ]
    problems = ray.get([here.remote(workspace_probe) for here in on_nodes])
    for problem in filter(None, problems):
        raise InputError(problem)


def _problem_here(workspace_probe: Probe) -> str | None:
    try:
        workspace_probe.check()
    except InputError as error:
        return str(error)
    return None


def server_answers(uri: str) -> bool:
    """Says whether an MLflow server replies at `uri`."""
    import requests

    try:
        requests.get(f"{uri.rstrip('/')}/health", timeout=10)
    except requests.RequestException:
        return False
    return True


def without_credentials(uri: str) -> str:
    """Returns an address without its user name, password and query."""
    parts = urlsplit(uri)
    if not parts.netloc:
        return uri
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()
