"""Runs a training function on Ray Train's workers."""

import os
import tempfile
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import ray
import ray.train
from ray import cloudpickle
from ray.train.backend import Backend, BackendConfig
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from deconfound.errors import DeconfoundError, portable
from deconfound.runtime import gpu
from deconfound.runtime.ray.capacity import Allocation
from deconfound.runtime.ray.internals import data_parallel_trainer
from deconfound.runtime.ray.mailbox import Mailbox
from deconfound.runtime.records import Event, Step
from deconfound.runtime.visibility import Probe

if TYPE_CHECKING:
    from deconfound.runtime.worker import Worker

_RESTARTS = 2
_STEP_SECONDS = 0.25
# Long, because the other workers wait while the first waits for an entry that another job holds.
_PEER_TIMEOUT = timedelta(hours=24)


class _SharedGpus(Backend):
    share_cuda_visible_devices = True  # NCCL needs a node's workers to see each other's GPUs


@dataclass
class _OwnProcessGroup(BackendConfig):
    """Ray's torch backend opens a port on every interface, even for one worker. See `_meet`."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedGpus


@dataclass(frozen=True)
class _Finished:
    value: Any


def train[T](
    function: Callable[[Worker], T],
    allocation: Allocation,
    probe: Probe,
    listener: Callable[[Event], None],
    embedded: bool,
) -> T:
    """Workers that die are started again, and go on from their phase's checkpoint."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    mailbox = ray.remote(num_cpus=0, scheduling_strategy=here)(Mailbox).remote()
    with tempfile.TemporaryDirectory(prefix="deconfound-", ignore_cleanup_errors=True) as scratch:
        trainer = data_parallel_trainer()(
            _work,
            train_loop_config={
                "function": ray.put(function),
                "mailbox": mailbox,
                "probe": probe,
                "threads": allocation.cpus,
                "gpus": allocation.gpus,
                "meeting_folder": scratch if embedded else None,
            },
            backend_config=_OwnProcessGroup(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=allocation.workers,
                use_gpu=allocation.gpus > 0,
                resources_per_worker={"CPU": allocation.cpus}
                | ({"GPU": allocation.gpus} if allocation.gpus else {}),
            ),
            # Checkpoints are in the workspace, by phase, so Ray's own run folder is scratch.
            run_config=ray.train.RunConfig(
                storage_path=scratch, failure_config=ray.train.FailureConfig(_RESTARTS)
            ),
        )
        outcomes = _fit(trainer, mailbox, listener)
    for outcome in outcomes:
        if isinstance(outcome, _Finished):
            return outcome.value
    # A peer's "connection closed" comes after the failure that caused it.
    raise next(outcome for outcome in outcomes if isinstance(outcome, DeconfoundError))


def _fit(trainer: Any, mailbox: Any, listener: Callable[[Event], None]) -> list[Any]:
    """Passes on events until training ends, and gives the results and errors in order."""
    outcomes: list[Any] = []
    failures: list[DeconfoundError] = []

    def fit() -> None:
        try:
            trainer.fit()
        except Exception as error:
            failures.append(DeconfoundError(f"Ray Train gave up: {error}"))

    # On the main thread Ray Train would take over Ctrl-C for good, and exit with success.
    fitting = threading.Thread(target=fit, daemon=True)
    fitting.start()
    is_running = True
    while is_running:
        fitting.join(_STEP_SECONDS)
        is_running = fitting.is_alive()
        for message in map(cloudpickle.loads, ray.get(mailbox.take.remote())):
            if isinstance(message, _Finished | DeconfoundError):
                outcomes.append(message)
            else:
                listener(message)
    ray.kill(mailbox)
    return outcomes + failures


def _work(config: dict[str, Any]) -> None:
    import torch

    from deconfound.runtime.worker import Worker

    context, mailbox = ray.train.get_context(), config["mailbox"]
    rank, count = context.get_world_rank(), context.get_world_size()
    sent = 0.0

    def post(message: Any) -> Any:
        return mailbox.put.remote(cloudpickle.dumps(message))

    def send(event: Event) -> None:
        nonlocal sent
        if isinstance(event, Step) and event.done < event.total:
            if time.monotonic() - sent < _STEP_SECONDS:
                return
            sent = time.monotonic()
        post(event)

    try:
        config["probe"].check()
        torch.set_num_threads(config["threads"])
        device = torch.device(gpu.device_for(config["gpus"]))
        if device.type == "cuda":
            from ray.train.torch import get_device

            device = get_device()
            torch.cuda.set_device(device)
        if count > 1:
            _meet(rank, count, backend_for(device.type, config["gpus"]), config["meeting_folder"])
        value = ray.get(config["function"])(Worker(device, send, rank, count))
    except Exception as error:
        ray.get(post(portable(error)))
        if count > 1:  # only a failure makes Ray stop the peers, who may be waiting for this one
            raise
    else:
        if rank == 0:
            ray.get(post(_Finished(value)))
        if count > 1:
            torch.distributed.destroy_process_group()


def backend_for(device_type: str, gpus: float) -> str:
    """Names the library through which workers talk. NCCL refuses two of them on one GPU."""
    return "nccl" if device_type == "cuda" and gpus >= 1 else "gloo"


def _meet(rank: int, count: int, backend: str, folder: str | None) -> None:
    """Form the process group: through a file on one machine, through a port on a cluster."""
    import torch.distributed as dist
    from ray.train.collective import broadcast_from_rank_zero

    if folder:
        path = broadcast_from_rank_zero(os.path.join(folder, uuid.uuid4().hex))
        store: dist.Store = dist.FileStore(path, count)
    elif rank == 0:
        store = server = _listen(count)
        broadcast_from_rank_zero((server.host, server.port))
    else:
        host, port = broadcast_from_rank_zero(None)
        store = dist.TCPStore(host, port, count)
    dist.init_process_group(
        backend, store=store, rank=rank, world_size=count, timeout=_PEER_TIMEOUT
    )


def _listen(count: int) -> Any:
    """Starts a rendezvous store on this node's cluster address alone."""
    import socket

    import torch.distributed as dist

    host = ray.util.get_node_ip_address()
    listener = socket.create_server((host, 0))
    port = listener.getsockname()[1]
    return dist.TCPStore(
        host,
        port,
        count,
        is_master=True,
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
    )
