"""Small DCVC jobs, and ways to run them."""

import io
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import yaml

from deconfound.commands.run import run_plan
from deconfound.data.drawn.clips import write_questions
from deconfound.pipelines.methods import load_job, method_of
from deconfound.runtime.engine import Engine
from deconfound.runtime.tracking import Tracker
from deconfound.runtime.workspace import Workspace
from deconfound.storage import digest
from tests.simulated import write_two_kinds

ROOT = Path(__file__).parents[1]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
LOGGING_SCORER = "tests.jobs:LoggingScorer"


def logits_job(folder, encoder, train=200, val=60):
    return {
        "method": "dcvc",
        "data": write_two_kinds(folder, train, val),
        "calibrator": {"encoder": encoder, "freeze_encoder": True},
        "train": {"epochs": 4, "batch_size": 16, "holdout": 0.25},
        "vcda": {"threshold": 0.5},
    }


def clips_job(folder, scorer, encoder, clips=10):
    return {
        "method": "dcvc",
        "data": {"train": str(write_questions(Path(folder), clips)), "val_fraction": 0.3},
        "scorer": {"model": scorer, "frames": 2},
        "calibrator": {"encoder": encoder, "freeze_encoder": True},
        "train": {"epochs": 2, "batch_size": 8, "holdout": 0.25},
    }


def write_job(folder, job):
    Path(folder, "my-job.yaml").write_text(yaml.safe_dump(job))
    return str(Path(folder, "my-job.yaml"))


def planned(job, overrides=(), training=True):
    """The job's method, its plan and an engine that needs no Ray."""
    settings, workspace = load_job(job, overrides), Workspace.open()
    method = method_of(settings)
    return method, method.prepare(settings, workspace, training), Engine(workspace)


def outcome_of(job, overrides=()):
    method, plan, engine = planned(job, overrides)
    return method.run(plan, engine)


def table_of(outcome):
    """Each row's result on each question."""
    return pq.read_table(io.BytesIO(outcome.files["examples.parquet"]))


def extracted(job, overrides=()):
    method, plan, engine = planned(job, overrides, training=False)
    return method.extract(plan, engine)


def run_here(job, out, overrides=()):
    """As `deconfound.run`, with the stages in this process."""
    _, plan, engine = planned(job, overrides)
    with Tracker(engine.workspace, "deconfound").start("test", "").open() as tracked:
        return run_plan(plan, engine, tracked, out)


def start(*arguments, env=None, **options):
    """The command line as a process of its own."""
    command = [sys.executable, "-m", "deconfound", *map(str, arguments)]
    variables = os.environ | {"PYTHONPATH": str(ROOT)} | (env or {})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # A test run in the background would otherwise pass on that it ignores Ctrl-C.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen(command, env=variables, **pipes | options)
    finally:
        signal.signal(signal.SIGINT, before)


def cli(*arguments, status=0, **options):
    process = start(*arguments, **options)
    output = process.communicate()[0]
    assert process.returncode == status, output
    return output


def wait_for(condition, process=None, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert process is None or process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return found


def read_lines(path):
    return (
        [json.loads(line) for line in Path(path).read_text().splitlines()]
        if Path(path).exists()
        else []
    )


def runs(client, **tags):
    ids = [experiment.experiment_id for experiment in client.search_experiments()]
    found = client.search_runs(ids, order_by=["attributes.start_time ASC"])
    return [run for run in found if all(run.data.tags.get(k) == v for k, v in tags.items())]


def children(client, run_id):
    return runs(client, **{"mlflow.parentRunId": run_id})


class LoggingScorer:
    """A user's scorer. It notes each call in the file SCORER_LOG, and may be slow or die."""

    version = 1

    def __init__(self, device):
        self.device = device

    def logits(self, material, asks):
        seen = (
            [] if material.clip is None else material.clip.frames.mean((0, 1, 2)).round().tolist()
        )
        if log := os.environ.get("SCORER_LOG"):
            ray = sys.modules.get("ray")
            inside = ray and ray.is_initialized() and ray.get_runtime_context()
            call = {"pid": os.getpid(), "inputs": material.inputs, "asks": len(asks)}
            call |= {"node": inside.get_node_id(), "gpus": len(ray.get_gpu_ids())} if inside else {}
            with open(log, "a") as file:
                file.write(json.dumps(call) + "\n")
        time.sleep(float(os.environ.get("SCORER_SECONDS", 0)))
        if material.clip is not None and os.environ.get("SCORER_DIES"):
            os.kill(os.getpid(), signal.SIGKILL)
        seeds = [
            int(digest(seen, material.subtitles, ask.question, ask.options), 16) for ask in asks
        ]
        return [
            np.random.default_rng(s).normal(size=len(a.options))
            for s, a in zip(seeds, asks, strict=True)
        ]
