"""cluster.yaml's own node types under Ray's real autoscaler, with its nodes on loopback."""

import json
import re
import shutil
import time
from contextlib import suppress

import psutil
import pytest
import requests
import yaml

from tests.conftest import HF_HOME
from tests.jobs import LOGGING_SCORER, ROOT, clips_job, read_lines, start, wait_for, write_job
from tests.servers import autoscaling_cluster, is_loopback, mlflow_server, recording_proxy


def workers(cluster):
    """Counts the live nodes that have a GPU, or gives None while the dashboard is not up."""
    headers = {"Authorization": f"Bearer {cluster.client_variables['RAY_AUTH_TOKEN']}"}
    with suppress(requests.RequestException, KeyError):
        reply = requests.get(f"{cluster.dashboard}/api/v0/nodes", headers=headers, timeout=30)
        nodes = reply.json()["data"]["result"]["result"]
        return sum(n["state"] == "ALIVE" and "GPU" in n["resources_total"] for n in nodes)
    return None


def addresses(process):
    """Those that the process and its descendants listen on or talk to."""
    found = set()
    for member in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            found |= {(c.raddr or c.laddr).ip for c in member.net_connections("tcp")}
    return found


@pytest.mark.slow
def test_a_job_scales_the_cluster_up_from_no_workers_and_it_scales_down(
    tmp_path, tiny, empty_store
):
    config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    config |= {"max_workers": 2, "idle_timeout_minutes": 0.2}
    config["available_node_types"]["gpu"]["max_workers"] = 2
    job = write_job(tmp_path, clips_job(tmp_path / "clips", LOGGING_SCORER, tiny("bert")))
    shutil.copy(empty_store, tmp_path)
    with recording_proxy() as (proxy, requested), mlflow_server(tmp_path) as (mlflow, client):
        variables = proxy | {
            "SCORER_LOG": str(tmp_path / "calls.jsonl"),
            "HF_HOME": HF_HOME,
            "MLFLOW_TRACKING_URI": mlflow,
            "RAY_DATA_EXECUTION_NO_PROGRESS_TIMEOUT_S": "1",  # far less than a node takes to start
        }
        with autoscaling_cluster(tmp_path, config, variables) as cluster:
            wait_for(lambda: time.sleep(1) or workers(cluster) == 0, cluster.process)
            # The submitter's address of MLflow is a tunnel's, at which nothing answers here.
            own = cluster.client_variables | {"MLFLOW_TRACKING_URI": "http://localhost:9"}
            words = ["--address", cluster.dashboard, "run", job, "--out", tmp_path / "out"]
            process, most, seen = start("submit", *words, env=own), 0, set()
            while process.poll() is None:
                most, seen = max(most, workers(cluster) or 0), seen | addresses(cluster.process)
                time.sleep(2)
            output = process.communicate()[0]
            assert process.returncode == 0, output
            wait_for(lambda: time.sleep(2) or workers(cluster) == 0, cluster.process)
        run_id = json.loads((tmp_path / "out/metrics.json").read_text())["run_id"]
        assert client.get_run(run_id).info.status == "FINISHED"
    assert most == 2 and "on 2 worker(s), each with 8 core(s) and 1 GPU(s)" in output
    assert {call["gpus"] for call in read_lines(tmp_path / "calls.jsonl")} == {1}
    assert re.search(f"MLflow run: http://localhost:9/#/experiments/.*{run_id}", output)
    assert not requested and seen and all(map(is_loopback, seen)), (requested, seen)
