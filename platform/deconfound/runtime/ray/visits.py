"""Runs one function on a node of a given kind, or in one worker's place."""

from collections.abc import Callable
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from deconfound.errors import DeconfoundError, portable
from deconfound.runtime.ray.capacity import Node

_A_LOOK = 0.01
"""The share of a GPU that makes it visible."""


def on_kind[T](kind: Node, function: Callable[[], T]) -> T:
    """Runs it on a live node of this size, or else on one that the autoscaler starts for it."""
    for node in ray.nodes():
        if node["Alive"] and Node.of(node["Resources"]) == kind:
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            return as_worker(function, 0, _A_LOOK * bool(kind.gpus), scheduling_strategy=there)
    return as_worker(function, kind.cpus, kind.gpus)


def as_worker[T](function: Callable[[], T], cpus: int, gpus: float, **options: Any) -> T:
    """Runs it in a new process with these resources. Raises DeconfoundError if it fails."""

    def call() -> T | DeconfoundError:
        try:
            return function()
        except Exception as error:
            return portable(error)

    task = ray.remote(num_cpus=cpus, num_gpus=gpus, max_calls=1, max_retries=0, **options)(call)
    try:
        outcome = ray.get(task.remote())
    except ray.exceptions.RayError as error:
        raise DeconfoundError(
            f"The worker died ({type(error).__name__}), most often for lack of memory. Use a "
            "smaller model or a larger node, or see Ray's account with --verbose."
        ) from error
    if isinstance(outcome, DeconfoundError):
        raise outcome
    return outcome
