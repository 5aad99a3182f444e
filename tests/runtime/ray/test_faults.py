"""Real processes are killed, and the same command must end with the same result."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import pyarrow.parquet as pq
import pytest
import torch

from tests.ddnet.tiny import tiny_job
from tests.jobs import (
    LOGGING_SCORER,
    ROOT,
    cli,
    clips_job,
    logits_job,
    outcome_of,
    read_lines,
    runs,
    start,
    wait_for,
    write_job,
)
from tests.processes import family, is_alive, kill_all, kill_driver, workers
from tests.servers import free_port, mlflow_server

pytestmark = pytest.mark.slow


def stored_keys(workspace, kind):
    files = workspace.glob(f"{kind}/*/*.parquet")
    return [key for file in files for key in pq.read_table(file)["key"].to_pylist()]


def undisturbed(job, folder, monkeypatch):
    threads = torch.get_num_threads()
    with monkeypatch.context() as patch:
        patch.setenv("DECONFOUND_WORKSPACE", str(folder / "undisturbed"))
        torch.set_num_threads(1)
        try:
            return outcome_of(job)
        finally:
            torch.set_num_threads(threads)


def checkpoints(workspace):
    return {path.parent for path in workspace.glob("*/*/checkpoint.pt")}


def test_dcvc_survives_a_kill_in_every_stage(tmp_path, tiny, store, workspace, monkeypatch):
    job = clips_job(tmp_path / "clips", LOGGING_SCORER, tiny("bert"), clips=32)
    job["calibrator"]["freeze_encoder"] = False
    job["train"] |= {"epochs": 8, "cpus": 1, "checkpoint_seconds": 0}
    job |= {"vcda": {"threshold": 0}, "evaluate": {"text_only": False}}
    expected = undisturbed(job, tmp_path, monkeypatch)
    command, log = ["run", write_job(tmp_path, job), "--out", tmp_path / "out"], tmp_path / "log"
    slow = {"SCORER_LOG": str(log), "SCORER_SECONDS": "0.4"}

    process = start(*command, "extract.workers=2", env=slow)
    wait_for(lambda: stored_keys(workspace, "scores"), process)
    os.kill(victim := read_lines(log)[-1]["pid"], signal.SIGKILL)
    before = len(stored_keys(workspace, "scores"))
    wait_for(lambda: len(stored_keys(workspace, "scores")) > before + 32, process)
    assert read_lines(log)[-1]["pid"] != victim
    kill_driver(process)
    done = len(set(stored_keys(workspace, "scores")))
    log.unlink()

    process = start(*command, "extract.workers=1", env=slow | {"SCORER_SECONDS": "0"})
    (first_phase,) = wait_for(lambda: checkpoints(workspace), process)
    keys = set(stored_keys(workspace, "scores"))
    assert sum(call["asks"] for call in read_lines(log)) == len(keys) - done > 0
    (trainer,) = workers(process, "RayTrainWorker")
    trainer.kill()
    wait_for(lambda: checkpoints(workspace) - {first_phase}, process)
    kill_driver(process)
    finished_at = (first_phase / "result.json").stat().st_mtime_ns

    assert "Scoring" not in cli(*command, "extract.workers=2")
    assert (first_phase / "result.json").stat().st_mtime_ns == finished_at
    assert (tmp_path / "out/predictions.jsonl").read_bytes() == expected.files["predictions.jsonl"]
    statuses = [run.info.status for run in runs(store) if run.info.run_name == "my-job"]
    assert statuses == ["KILLED", "KILLED", "FINISHED"]


@pytest.mark.usefixtures("without_java")
def test_ddnet_survives_a_kill_in_every_stage(tmp_path, store, workspace, monkeypatch):
    job = tiny_job(tmp_path, train=160, val=200, test=0)
    job["train"] |= {"cpus": 1, "checkpoint_seconds": 0, "epochs": 10}
    job["bias"]["epochs"] = 5  # each phase lasts long enough to be caught
    job["extract"] = {"cpus": 1, "workers": 1}
    expected = undisturbed(job, tmp_path, monkeypatch)
    command = ["run", write_job(tmp_path, job), "--out", tmp_path / "out"]

    def training(kind):
        return any(folder.parent.name == kind for folder in checkpoints(workspace))

    for has_begun in (
        lambda: stored_keys(workspace, "regions"),
        lambda: training("bias-scores"),
        lambda: training("ddnet"),
        lambda: stored_keys(workspace, "generations"),
    ):
        process = start(*command)
        wait_for(has_begun, process)
        kill_all(process)
    cli(*command)
    assert (tmp_path / "out/generations.json").read_bytes() == expected.files["generations.json"]
    for kind in ("regions", "generations"):
        assert len(keys := stored_keys(workspace, kind)) == len(set(keys))


def test_a_finished_phase_outlives_a_killed_driver_and_its_processes_do_not(
    tmp_path, tiny, store, workspace
):
    job = logits_job(tmp_path, tiny("bert"))
    job["train"] |= {"epochs": 60, "cpus": 1}
    command = ["run", write_job(tmp_path, job), "--out", tmp_path / "out"]
    process = start(*command)
    (result,) = wait_for(lambda: list(workspace.glob("calibrators/*/result.json")), process)
    assert workers(process, "RayTrainWorker")
    kill_driver(process)  # which fails if any of its processes stays alive
    assert not list(workspace.glob("trainings/*/result.json"))
    written = {file: file.stat().st_mtime_ns for file in result.parent.glob("[!.]*")}

    output = cli(*command)
    assert "Training text_only" in output and "Training dc:" not in output
    assert written == {file: file.stat().st_mtime_ns for file in written}


def test_a_shard_that_always_kills_its_worker_ends_the_job(tmp_path, tiny, workspace):
    job = write_job(tmp_path, clips_job(tmp_path / "clips", LOGGING_SCORER, tiny("bert"), clips=4))
    output = cli("extract", job, status=1, env={"SCORER_DIES": "1"})
    assert re.search(r"workers died 3 times on the same shard.*\.mp4", output)
    assert not list(workspace.glob("scores/*/starts-*"))


def test_a_full_disk_is_a_short_error_and_the_rerun_is_right(
    tmp_path, tiny, store, workspace, monkeypatch
):
    private = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    mount = f"mount -t tmpfs -o size=64m none {workspace}"
    if not shutil.which("unshare") or subprocess.run([*private, mount]).returncode:
        pytest.skip("cannot mount a small disk here")
    job = logits_job(tmp_path, tiny("bert"))
    job["train"]["cpus"] = 1
    expected = undisturbed(job, tmp_path, monkeypatch)
    run = f"{sys.executable} -m deconfound run {write_job(tmp_path, job)} --out out"
    script = f"""
        cp {workspace}/mlflow.db .; {mount}; cp mlflow.db {workspace}
        cat /dev/zero > {workspace}/.filler || true
        for freed in 24 120; do
            truncate --size -${{freed}}K {workspace}/.filler
            {run} > $freed.log 2>&1 || true
        done
        rm {workspace}/.filler
        {run}
    """
    subprocess.run([*private, script], cwd=tmp_path, check=True)
    for log in ((tmp_path / f"{freed}.log").read_text() for freed in (24, 120)):
        assert re.search("Error: .*(No space left|disk is full)", log) and "Traceback" not in log
    assert (tmp_path / "out/predictions.jsonl").read_bytes() == expected.files["predictions.jsonl"]


@pytest.mark.parametrize("stage", ["extraction", "training", "sweep"])
def test_ctrl_c_ends_everything_within_ten_seconds(tmp_path, tiny, store, workspace, stage):
    job, log = logits_job(tmp_path, tiny("bert")), tmp_path / "log"
    if stage == "extraction":
        job = clips_job(tmp_path / "clips", LOGGING_SCORER, tiny("bert"))
    job["train"] |= {"epochs": 100_000, "checkpoint_seconds": 1}
    command = ["run", write_job(tmp_path, job)]
    if stage == "sweep":
        command = ["sweep", command[1], ROOT / "search_spaces/dcvc.yaml"]
    variables = {"SCORER_LOG": str(log), "SCORER_SECONDS": "100"}
    process = start(*command, env=variables, start_new_session=True)
    wait_for(lambda: read_lines(log) or checkpoints(workspace), process)
    members, pressed = family(process), time.monotonic()
    os.killpg(process.pid, signal.SIGINT)  # as a terminal sends it
    output = process.communicate(timeout=10)[0]
    wait_for(lambda: not any(map(is_alive, members)), seconds=10 - (time.monotonic() - pressed))
    assert process.returncode == 130 and "Traceback" not in output
    assert [run.info.status for run in runs(store)] == ["KILLED"]


def test_two_jobs_create_and_share_one_workspace(tmp_path, tiny, workspace):
    file, log = (
        write_job(tmp_path, clips_job(tmp_path / "c", LOGGING_SCORER, tiny("bert"))),
        tmp_path / "log",
    )
    outs = [tmp_path / name for name in "ab"]
    for process in [start("run", file, "--out", out, env={"SCORER_LOG": str(log)}) for out in outs]:
        output = process.communicate()[0]
        assert process.returncode == 0, output
    assert len({(out / "predictions.jsonl").read_text() for out in outs}) == 1
    assert sum(call["asks"] for call in read_lines(log)) == len(stored_keys(workspace, "scores"))


def test_training_goes_on_while_the_mlflow_server_is_away(tmp_path, tiny, store, workspace):
    job, port = logits_job(tmp_path, tiny("bert")), free_port()
    job["train"] |= {"epochs": 30, "cpus": 1}
    with mlflow_server(workspace, port) as (address, _):
        command = ["run", write_job(tmp_path, job), "--out", tmp_path / "out"]
        process = start(*command, env={"MLFLOW_TRACKING_URI": address})
        wait_for(lambda: list(workspace.glob(".probe-*")), process)
    assert not list(workspace.glob("calibrators/*/result.json"))
    wait_for((tmp_path / "out/report.html").exists, process)
    with mlflow_server(workspace, port) as (_, client):
        output = process.communicate()[0]
        assert process.returncode == 0, output
        run_id = json.loads((tmp_path / "out/metrics.json").read_text())["run_id"]
        assert client.get_run(run_id).info.status == "FINISHED"
        assert {
            m.step for m in client.get_metric_history(run_id, "by_epoch/dc/holdout_loss")
        } == set(range(31))
