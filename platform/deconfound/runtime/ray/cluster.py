"""Joins the user's Ray cluster, or starts a private one that talks to nothing outside."""

import logging
import os
import secrets
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

import psutil

import deconfound
from deconfound.environment import QUIET_LIBRARIES, environment, unless_set
from deconfound.errors import DeconfoundError, InputError
from deconfound.runtime.ray import internals, watchdog

# Ray reads its token once in a process, so every embedded cluster of this one shares it.
_TOKEN = secrets.token_hex(32)
_OWNER = secrets.token_hex(8)
_MOST_STARTS, _PAUSE_SECONDS = 3, 5.0

KEEPING_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TOP_PAD_": str(64 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}
"""Else glibc returns a layer's memory to the system, and the next layer faults it in again."""

_LEAN_HEAD = {
    # A worker that is started ahead lacks our variables, so it would never be used.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # By default, any other program on the machine takes nearly all of a worker's core.
    "RAY_worker_niceness": "0",
    # These feed the dashboard, which is off.
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_timeline": "0",
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
}


def private_environment() -> dict[str, str]:
    """Returns variables, to be set before Ray is imported, that keep a head on loopback and
    silent.
    """
    return {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _TOKEN,
    } | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})


@contextmanager
def private_home() -> Iterator[str]:
    """Makes a HOME for a head, to keep until it stops.

    Without this file there, the head asks cloud metadata addresses which cloud it is on, even with
    usage statistics off.
    """
    with tempfile.TemporaryDirectory(prefix="deconfound-", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        yield home


def would_embed() -> bool:
    """Says whether `connect` would start a cluster of its own on this machine."""
    return not _is_connected() and (os.environ.get("RAY_ADDRESS") or "local") == "local"


def _is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


@contextmanager
def connect(verbose: bool = False) -> Iterator[bool]:
    """Make Ray usable. Yields whether the cluster is embedded.

    A connection that the caller already has is used and left open.
    """
    if _is_connected():
        yield False
        return
    address = os.environ.get("RAY_ADDRESS") or "local"
    embedded = would_embed()
    for_workers = {"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2", **QUIET_LIBRARIES}
    for_workers |= unless_set(KEEPING_MEMORY)
    with ExitStack() as stack:
        # Ray announces a change to its handling of GPU variables unless this is set.
        stack.enter_context(environment({"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}))
        if not verbose:
            stack.enter_context(environment({"RAY_BACKEND_LOG_LEVEL": "fatal"}))
        if embedded:
            stack.enter_context(environment(private_environment()))
        import ray

        if not verbose:
            stack.enter_context(_silenced())
        starting = nullcontext() if verbose else _without_native_output()
        options = {"log_to_driver": verbose, "logging_level": "info" if verbose else "error"}
        if embedded:
            # The caller may have imported Ray before the variable that sets this.
            internals.stay_on_loopback()
            for_workers["HOME"] = os.path.expanduser("~")
            for_workers["RAY_TRAIN_ENABLE_PREEMPTION_WATCHER"] = "0"  # a process less to start
            home = stack.enter_context(private_home())
            head: set[psutil.Process] = set()
            stack.callback(_stop_embedded, head)
            with (
                environment({"HOME": home, watchdog.MARK: _OWNER} | unless_set(_LEAN_HEAD)),
                starting,
            ):
                head |= _start_embedded({"runtime_env": {"env_vars": for_workers}, **options})
            stack.enter_context(watchdog.watching(head, _OWNER))
        else:
            stack.callback(ray.shutdown)
            with starting:
                _join(address, for_workers, options)
        yield embedded


def _start_embedded(options: Mapping[str, object]) -> set[psutil.Process]:
    """Starts a head and returns its processes.

    Ray gives up after 30 seconds, which a busy machine can exceed.
    """
    import ray

    others = set(psutil.Process().children(recursive=True))
    for tries in range(1, _MOST_STARTS + 1):
        try:
            ray.init("local", include_dashboard=False, **options)
        except Exception as error:  # Ray's time-outs have no type of their own
            failure = error
            _stop_embedded(set(psutil.Process().children(recursive=True)) - others)
            time.sleep(_PAUSE_SECONDS * (tries < _MOST_STARTS))
        else:
            return set(psutil.Process().children(recursive=True)) - others
    cause = str(failure).strip().partition("\n")[0].partition(". ")[0][:200].removesuffix(".")
    raise DeconfoundError(
        f"Ray did not start in {_MOST_STARTS} tries ({cause}). If the machine is busy, run the "
        "same command when it is less so; --verbose shows Ray's account."
    ) from failure


def _stop_embedded(head: set[psutil.Process]) -> None:
    """Stops Ray, and kills what is left, since an actor that is just exiting can hang and outlive
    it.

    After Ctrl-C its parent may be gone already, so workers are found by their environment.
    """
    import ray

    ray.shutdown()
    watchdog.kill_cluster(head, _OWNER)


def _join(address: str, for_workers: dict[str, str], options: Mapping[str, object]) -> None:
    import ray

    if address.startswith("http"):
        raise InputError(
            f"RAY_ADDRESS is a dashboard. Use `deconfound submit --address {address}`."
        )
    runtime_env: dict[str, object] = {"env_vars": for_workers}
    if "RAY_JOB_CONFIG_JSON_ENV_VAR" not in os.environ:  # a submitted job has shipped its code
        runtime_env["py_modules"] = [os.path.dirname(deconfound.__file__)]
    try:
        ray.init(address, runtime_env=runtime_env, **options)
    except ConnectionError as error:
        raise InputError(
            f"RAY_ADDRESS: no Ray cluster answers at {address} ({error}). Correct it, or unset "
            "it to run on this machine."
        ) from None


@contextmanager
def _without_native_output() -> Iterator[None]:
    """Hides what Ray's C++ core writes to the file descriptor as it starts, past Python's
    logging.
    """
    sys.stderr.flush()
    original = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)


@contextmanager
def _silenced() -> Iterator[None]:
    """Hides Ray's logs by a filter, since its libraries set their loggers' levels again as they
    run.
    """

    def not_from_ray(record: logging.LogRecord) -> bool:
        return not record.name.startswith("ray")

    import ray.data
    import ray.train
    import ray.tune  # noqa: F401

    names = ("ray", "ray.data", "ray.train", "ray.tune")
    handlers = [handler for name in names for handler in logging.getLogger(name).handlers]
    console = [handler for handler in handlers if isinstance(handler, logging.StreamHandler)]
    for handler in console:
        handler.addFilter(not_from_ray)
    try:
        yield
    finally:
        for handler in console:
            handler.removeFilter(not_from_ray)
