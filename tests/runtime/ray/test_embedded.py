"""The command line on the embedded Ray cluster."""

import json
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest

from tests.jobs import ROOT, children, cli, clips_job, outcome_of, read_lines, start, write_job
from tests.servers import is_loopback, recording_proxy


def listeners_until_exit(process):
    found = set()
    while process.poll() is None:
        with suppress(psutil.Error):
            for member in psutil.Process(process.pid).children(recursive=True):
                found |= {c.laddr.ip for c in member.net_connections() if c.status == "LISTEN"}
        time.sleep(1)
    return found


def test_a_job_on_two_workers_is_private_quiet_and_right(tmp_path, tiny, store, monkeypatch):
    job = clips_job(tmp_path / "clips", tiny("video_llava"), tiny("bert"))
    file, out = write_job(tmp_path, job), tmp_path / "out"
    (home := tmp_path / "home").mkdir()
    two = ["extract.workers=2", "train.workers=2"]
    with recording_proxy() as (variables, requests):
        # Left to itself, Ray would now report its usage every second.
        eager = {"RAY_USAGE_STATS_ENABLED": "1", "RAY_USAGE_STATS_REPORT_INTERVAL_S": "1"}
        eager["RAY_USAGE_STATS_REPORT_URL"] = variables["http_proxy"]
        process = start(
            "run", file, *two, "--out", out, env=variables | eager | {"HOME": str(home)}
        )
        listeners = listeners_until_exit(process)
    output = process.communicate()[0]
    assert process.returncode == 0, output
    assert requests == [] and listeners and all(map(is_loopback, listeners))
    assert "on 2 worker(s)" in output and "dcvc " in output
    assert not any(noise in output for noise in ("INFO", "WARNING", "Warning", "pid=", ".cc:"))
    run_id = json.loads((out / "metrics.json").read_text())["run_id"]
    assert [run.info.run_name for run in children(store, run_id)] == ["VCDA round 1"]

    again = cli("run", file, *two, "--out", out)
    assert "worker(s)" not in again  # neither a scorer nor Ray is started
    cli("extract", file, "--out", tmp_path / "scores.parquet")
    assert pq.read_table(tmp_path / "scores.parquet")["error"].to_pylist() == [""] * 40

    monkeypatch.setenv("DECONFOUND_WORKSPACE", str(tmp_path / "plain"))
    alone = map(json.loads, outcome_of(job).files["predictions.jsonl"].splitlines())
    for row, expected in zip(read_lines(out / "predictions.jsonl"), alone, strict=True):
        np.testing.assert_allclose(row["probabilities"], expected["probabilities"], atol=1e-3)


TWO_CLUSTERS_IN_TURN = """
import time, ray, deconfound
from contextlib import closing
from deconfound.runtime.ray.engine import RayEngine
from deconfound.runtime.settings import TrainSettings
from deconfound.runtime.workspace import Workspace

def one_raises(worker):
    if worker.rank == 1:
        raise KeyError("the real cause")
    worker.gather(None)

def fewer_examples(worker):
    return worker.map(lambda batch: batch + 1, [41])

for function in (one_raises, fewer_examples):
    with closing(RayEngine(Workspace.open())) as engine:
        try:
            print(engine.train(function, TrainSettings(workers=2)), ray.util.get_node_ip_address())
        except deconfound.DeconfoundError as error:
            print(error)
"""


@pytest.mark.slow
def test_workers_never_hang_and_ray_may_have_been_imported_first():
    command = [sys.executable, "-c", TWO_CLUSTERS_IN_TURN]
    output = subprocess.check_output(command, cwd=ROOT, text=True, timeout=400)
    assert output.splitlines() == [
        "A worker failed with KeyError: 'the real cause'",
        "[42] 127.0.0.1",
    ]


def test_a_worker_that_hangs_as_it_exits_does_not_outlive_the_cluster():
    program = """
import atexit, os, time
from deconfound.runtime.ray.cluster import connect

with connect():
    import ray

    class Actor:
        def pid(self):
            atexit.register(time.sleep, 120)
            return os.getpid()

    actor = ray.remote(Actor).remote()
    print(ray.get(actor.pid.remote()))
    del actor
    time.sleep(0.5)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    with suppress(psutil.NoSuchProcess):
        worker = psutil.Process(int(done.stdout))
        psutil.wait_procs([worker], timeout=3)
        status = worker.status()
        worker.kill()
        assert status == psutil.STATUS_ZOMBIE


SLOW_START = """
import sys, psutil, ray, deconfound
from ray._private.node import Node
from deconfound.runtime.ray import cluster

failures, start = int(sys.argv[1]), Node.start_ray_processes

def start_too_slowly(node):
    global failures
    start(node)
    if (failures := failures - 1) >= 0:
        raise Exception("The current node timed out during startup. This could happen because")

Node.start_ray_processes, cluster._PAUSE_SECONDS = start_too_slowly, 0
try:
    with cluster.connect():
        print(ray.get(ray.remote(lambda: "started").remote()))
except deconfound.DeconfoundError as error:
    print(error)
print([p.name() for p in psutil.wait_procs(psutil.Process().children(True), timeout=10)[1]])
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("failures", "message"),
    [(1, "started"), (9, "Ray did not start in 3 tries (The current node timed out during")],
)
def test_a_slow_start_is_tried_again_and_then_is_one_line(failures, message):
    command = [sys.executable, "-c", SLOW_START, str(failures)]
    output = subprocess.check_output(command, text=True, stderr=subprocess.STDOUT, timeout=300)
    outcome, left = output.splitlines()
    assert outcome.startswith(message) and left == "[]"
