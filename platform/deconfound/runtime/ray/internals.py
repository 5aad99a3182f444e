"""Every private or unstable name of Ray's that we use. A test fails if a release moves one."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import yaml

_UNLIMITED_NODES = 1000
_HEAD = "node:__internal_head__"


def stay_on_loopback() -> None:
    """Keeps a new head on loopback, even if Ray was imported before its variable was set."""
    from ray._private import ray_constants

    ray_constants.ENABLE_RAY_CLUSTER = False


def autoscaler_nodes() -> list[Mapping[str, float]] | None:
    """Returns the resources of each node that the autoscaler may start, or None if unknown.

    Ray has a place for these limits, but neither the launcher's autoscaler nor KubeRay's fills it.
    """
    import ray
    from ray._private.state import state

    if (config := state.get_cluster_config()) and config.node_group_configs:
        return [
            group.resources
            for group in config.node_group_configs
            for _ in range(_UNLIMITED_NODES if group.max_count < 0 else group.max_count)
        ]
    context = ray.get_runtime_context()
    (head,) = (node for node in ray.nodes() if node["Alive"] and _HEAD in node["Resources"])
    if head["NodeID"] == context.get_node_id():
        return _nodes_by_head(context.gcs_address)
    on_head = ray.remote(num_cpus=0, resources={_HEAD: 0.001}, max_calls=1)(_nodes_by_head)
    return ray.get(on_head.remote(context.gcs_address))


def _nodes_by_head(gcs_address: str) -> list[Mapping[str, float]] | None:
    """Reads the file that this machine's autoscaler was started with. Without one, it adds none.

    KubeRay's runs out of sight, in a container of its own.
    """
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        options = {name: value for name, _, value in (word.partition("=") for word in words)}
        is_ours = options.get("--gcs-address", "").endswith(f":{gcs_address.rpartition(':')[2]}")
        if is_ours and any(word.endswith("monitor.py") and "autoscaler" in word for word in words):
            if not (file := options.get("--autoscaling-config")):
                return []
            with suppress(OSError):
                return nodes_of_config(yaml.safe_load(Path(file).expanduser().read_bytes()))
    return kuberays_nodes()


def kuberays_nodes() -> list[Mapping[str, float]] | None:
    """Asks Kubernetes for this pod's RayCluster, as its autoscaler does. None if it cannot."""
    if "RAY_CLUSTER_NAMESPACE" not in os.environ:
        return None
    with suppress(Exception):  # such as a service account that may not read it
        from ray.autoscaler._private.kuberay.autoscaling_config import AutoscalingConfigProducer

        name, namespace = os.environ["RAY_CLUSTER_NAME"], os.environ["RAY_CLUSTER_NAMESPACE"]
        return nodes_of_config(AutoscalingConfigProducer(name, namespace)())
    return None


def nodes_of_config(config: Mapping[str, Any]) -> list[Mapping[str, float]] | None:
    """Returns the largest cluster that a launcher's file allows, or None if a type has no size."""
    kinds, most = config.get("available_node_types", {}), config.get("max_workers", 2)
    workers = []
    for name, kind in kinds.items():
        default = 0 if name == config.get("head_node_type") else most
        workers += [kind.get("resources", {})] * min(kind.get("max_workers", default), most)
    if not kinds or not all("CPU" in worker for worker in workers):
        return None
    workers.sort(key=lambda worker: (worker.get("GPU", 0), worker["CPU"]), reverse=True)
    return [kinds[config["head_node_type"]].get("resources", {}), *workers[:most]]


def unmet_demand() -> str:
    """Returns the requests that the cluster has not placed yet, in words; "" if there are none."""
    import ray
    from ray.autoscaler.v2.sdk import get_cluster_status

    demands = get_cluster_status(ray.get_runtime_context().gcs_address).resource_demands
    waiting = demands.ray_task_actor_demand + demands.placement_group_demand
    bundles = [bundle for demand in waiting for bundle in demand.bundles_by_count]
    return ", ".join(f"{bundle.count} x {bundle.bundle}" for bundle in bundles if bundle.bundle)


def data_parallel_trainer() -> Any:
    """Returns the class of Ray Train's trainer that takes a back end of our own."""
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    return DataParallelTrainer
