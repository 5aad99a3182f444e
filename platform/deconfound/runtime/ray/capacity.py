"""Fits a stage's workers to what the cluster has, or can scale up to."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from deconfound.errors import InputError
from deconfound.runtime.ray.internals import autoscaler_nodes
from deconfound.runtime.settings import Resources

_CPUS_PER_GPU_WORKER = 8


@dataclass(frozen=True)
class Node:
    """One machine's cores and GPUs."""

    cpus: int
    gpus: int

    @classmethod
    def of(cls, resources: Mapping[str, float]) -> Node:
        """Reads a node's size from Ray's resources."""
        return cls(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))

    def holds(self, cpus: int, gpus: float) -> int:
        """Returns how many workers of this size fit."""
        if not gpus:
            return self.cpus // cpus
        # A share of a GPU cannot be pieced together from what is left of several.
        by_gpu = self.gpus * math.floor(1 / gpus + 1e-9) if gpus < 1 else int(self.gpus // gpus)
        return min(self.cpus // cpus, by_gpu)


@dataclass(frozen=True)
class Allocation:
    """A number of workers, with the cores and GPUs of each."""

    workers: int
    cpus: int
    gpus: float

    def __str__(self) -> str:
        gpus = f" and {self.gpus:g} GPU(s)" if self.gpus else ""
        return f"{self.workers} worker(s), each with {self.cpus} core(s){gpus}"


@dataclass(frozen=True)
class Capacity:
    """A cluster at its largest."""

    nodes: list[Node]
    is_known: bool = True
    """False if more nodes may come than these, so that a request is made and waited for."""

    @classmethod
    def of_cluster(cls) -> Capacity:
        """Returns the autoscaler's limits if they can be read, and else the live nodes."""
        import ray

        limits = autoscaler_nodes()
        live = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        larger = max(limits or [], live, key=lambda own: sum(node.get("CPU", 0) for node in own))
        nodes = list(map(Node.of, larger))
        # A head alone is waiting for its workers.
        return cls(nodes, limits is not None and any(node.cpus for node in nodes))

    @property
    def has_gpus(self) -> bool:
        """Says whether any of its nodes has a GPU."""
        return any(node.gpus for node in self.nodes)

    def allocate(self, request: Resources, section: str, most: int) -> Allocation:
        """Fills in what `request` leaves out, with at most `most` workers.

        Raises InputError, naming the job's `section`, if the nodes can never hold them.
        """
        nodes, least = self.nodes, request.cpus or 1
        if request.gpus is None and not any(node.cpus for node in nodes):
            raise InputError(
                f"The cluster has no worker yet, and does not say which kinds it can add. Set "
                f"{section}.gpus, to 1 or 0, and the job will wait for such a node."
            )
        gpus = float(self.has_gpus) if request.gpus is None else request.gpus

        def room(cpus: int) -> int:
            return sum(node.holds(cpus, gpus) for node in nodes)

        fitting = room(least) if gpus or request.cpus else sum(node.cpus > 0 for node in nodes)
        workers = request.workers or max(fitting, 1)
        if room(least) < workers and self.is_known:
            raise InputError(
                f"{section}: {workers} worker(s) with {least} CPU(s) and {gpus:g} "
                f"GPU(s) each can never start on {len(nodes)} node(s) with "
                f"{sum(n.cpus for n in nodes)} CPU(s) and {sum(n.gpus for n in nodes)} GPU(s) in "
                f"all. Lower {section}.workers, {section}.cpus or {section}.gpus."
            )
        workers = min(workers, most)
        largest = _CPUS_PER_GPU_WORKER if gpus else max((node.cpus for node in nodes), default=0)
        cpus = request.cpus or next((c for c in range(largest, 0, -1) if room(c) >= workers), 1)
        return Allocation(workers, cpus, gpus)
