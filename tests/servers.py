"""Real servers on loopback. `python -m tests.servers` is the process that holds a Ray cluster."""

import ipaddress
import json
import os
import socket
import socketserver
import subprocess
import sys
import threading
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import yaml

from deconfound.runtime import ui
from deconfound.runtime.ray.cluster import private_environment, private_home

ROOT = Path(__file__).parents[1]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def mlflow_server(folder, port=None):
    """Yields its address and a client."""
    from mlflow import MlflowClient

    artifacts = ("--artifacts-destination", f"{folder}/served")
    with ui.serve(f"sqlite:///{folder}/mlflow.db", port or free_port(), *artifacts) as (address, _):
        yield address, MlflowClient(address)


@contextmanager
def recording_proxy():
    """Yields variables that send every HTTP request to a recorder, and what it has recorded."""
    requests = []

    class Recorder(socketserver.StreamRequestHandler):
        def handle(self):
            requests.append(self.rfile.readline().decode().strip())
            self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_address[1]}"
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{address}/control")
        assert requests.pop() == "GET /control HTTP/1.1"
        variables = {
            "http_proxy": address,
            "https_proxy": address,
            "no_proxy": "127.0.0.1,localhost",
        }
        try:
            yield variables | {name.upper(): value for name, value in variables.items()}, requests
        finally:
            server.shutdown()


def is_loopback(address):
    parsed = ipaddress.ip_address(address)
    return (getattr(parsed, "ipv4_mapped", None) or parsed).is_loopback


@dataclass
class RayCluster:
    process: subprocess.Popen
    address: str
    dashboard: str
    client_variables: dict

    def ask(self, command):
        print(command, file=self.process.stdin, flush=True)
        return _reply(self.process)


def _reply(process):
    return json.loads(next(line for line in process.stdout if line.startswith("{")))


def _node_variables(home):
    """As private as the embedded cluster. Its GPUs pass for working, unless told otherwise."""
    return private_environment() | {
        "HOME": home,
        "RAY_TMPDIR": home,
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests/pretend_gpus")]),
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
    }


@contextmanager
def ray_cluster(folder, variables):
    """Two nodes, each with one core and one pretend GPU."""
    with (
        private_home() as home,
        subprocess.Popen(
            [sys.executable, "-m", "tests.servers"],
            env=os.environ | _node_variables(home) | variables,
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process,
    ):
        client = private_environment() | {"RAY_TMPDIR": home}
        yield RayCluster(process, **_reply(process), client_variables=client)


@contextmanager
def autoscaling_cluster(folder, config, variables):
    """A head with Ray's own autoscaler, started as `ray up` does. Its nodes are local processes."""
    from ray.autoscaler._private.fake_multi_node import node_provider as fake

    port, dashboard = free_port(), free_port()
    kinds = dict(config["available_node_types"])
    head = kinds[fake.FAKE_HEAD_NODE_TYPE] = kinds.pop(config["head_node_type"]) | {
        "max_workers": 0
    }
    provider = {"type": "external", "module": f"{fake.__name__}.FakeMultiNodeProvider"}
    provider |= {"gcs_address": f"127.0.0.1:{port}", "head_node_id": fake.FAKE_HEAD_NODE_ID}
    switches = ("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check")
    provider |= dict.fromkeys((*switches, "launch_multiple"), True)
    # Nothing that sets up a machine is kept, so none of its commands can run here.
    kept = {key: config[key] for key in ("cluster_name", "max_workers", "idle_timeout_minutes")}
    steps = (
        "initialization",
        "setup",
        "head_setup",
        "worker_setup",
        "head_start_ray",
        "worker_start_ray",
    )
    kept |= {f"{step}_commands": [] for step in steps} | {"auth": {}, "docker": {}}
    kept |= {"file_mounts": {}, "cluster_synced_files": [], "file_mounts_sync_continuously": False}
    kept |= {"available_node_types": kinds, "head_node_type": fake.FAKE_HEAD_NODE_TYPE}
    (file := Path(folder, "launcher.yaml")).write_text(
        yaml.safe_dump(kept | {"provider": provider})
    )
    command = [
        "ray",
        "start",
        "--head",
        "--block",
        f"--autoscaling-config={file}",
        f"--port={port}",
    ]
    command += [f"--num-cpus={head['resources']['CPU']}", f"--dashboard-port={dashboard}"]
    command += [f"--dashboard-agent-listen-port={free_port()}"]
    command += [f"--ray-client-server-port={free_port()}"]
    own = {
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "RAY_CLOUD_INSTANCE_ID": fake.FAKE_HEAD_NODE_ID,
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(200 << 20),
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
    }
    with private_home() as home, open(Path(folder, "head.log"), "w") as log:
        environment = os.environ | _node_variables(home) | own | variables
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        try:
            client = private_environment() | {"RAY_TMPDIR": home}
            yield RayCluster(process, f"127.0.0.1:{port}", f"http://127.0.0.1:{dashboard}", client)
        finally:
            with suppress(psutil.NoSuchProcess):
                for member in [*psutil.Process(process.pid).children(recursive=True), process]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
            process.wait()


def _hold_cluster():
    from ray.cluster_utils import Cluster

    size, port = {"num_cpus": 1, "num_gpus": 1, "object_store_memory": 200 << 20}, free_port()
    head = {"include_dashboard": True, "dashboard_port": port}
    head["dashboard_agent_listen_port"] = free_port()  # another test's Ray may have the usual one
    head["_system_config"] = {"health_check_period_ms": 1000}  # a dead node is noticed sooner
    cluster = Cluster(True, head_node_args=size | head)
    try:
        second = cluster.add_node(**size, dashboard_agent_listen_port=free_port())
        print(
            json.dumps({"address": cluster.address, "dashboard": f"http://127.0.0.1:{port}"}),
            flush=True,
        )
        for _ in sys.stdin:
            cluster.remove_node(second, allow_graceful=False)  # SIGKILL
            print(json.dumps({"killed": second.node_id}), flush=True)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    _hold_cluster()
