"""Two real Ray nodes, an MLflow server and an S3 server, all on loopback."""

import io
import json
import os
import re
import shutil
import subprocess
import sys

import pandas
import pytest
import yaml

from tests.conftest import HF_HOME
from tests.jobs import (
    LOGGING_SCORER,
    ROOT,
    children,
    cli,
    clips_job,
    outcome_of,
    read_lines,
    start,
    wait_for,
    write_job,
)
from tests.servers import free_port, mlflow_server, ray_cluster


@pytest.fixture(scope="module")
def tracking(tmp_path_factory, empty_store):
    shutil.copy(empty_store, folder := tmp_path_factory.mktemp("mlflow"))
    with mlflow_server(folder) as served:
        yield served


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("cluster") / "calls.jsonl"


@pytest.fixture(scope="module")
def s3_variables():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    variables = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret"}
    variables |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "AWS_DEFAULT_REGION": "us-east-1"}
    server.start()
    yield variables | {"AWS_EC2_METADATA_DISABLED": "true"}
    server.stop()


@pytest.fixture
def bucket(s3_variables, monkeypatch):
    import boto3

    for name, value in s3_variables.items():
        monkeypatch.setenv(name, value)
    return boto3.resource("s3").create_bucket(Bucket="study")


@pytest.fixture(scope="module")
def cluster(log, s3_variables):
    variables = {"SCORER_LOG": str(log), "SCORER_SECONDS": "0.3", "HF_HOME": HF_HOME}
    variables |= s3_variables | {"REAL_GPUS_WHILE": str(log.with_name("real-gpus"))}
    with ray_cluster(log.parent, variables) as started:
        yield started


@pytest.fixture
def client(cluster, tracking, log):
    """The variables of someone who submits to the cluster."""
    log.unlink(missing_ok=True)
    return cluster.client_variables | {"MLFLOW_TRACKING_URI": tracking[0]}


def assert_as_embedded(job, predictions, folder, monkeypatch):
    monkeypatch.setenv("DECONFOUND_WORKSPACE", str(folder / "alone"))
    expected = map(json.loads, outcome_of(job).files["predictions.jsonl"].splitlines())
    for row, alone in zip(map(json.loads, predictions.splitlines()), expected, strict=True):
        assert row == alone | {"probabilities": pytest.approx(alone["probabilities"], abs=1e-4)}


@pytest.mark.slow
def test_a_submitted_run_and_sweep(tmp_path, tiny, cluster, client, tracking, log, monkeypatch):
    job = clips_job(tmp_path / "clips", LOGGING_SCORER, tiny("bert"), clips=24)
    file, submit = write_job(tmp_path, job), ["submit", "--address", cluster.dashboard]
    output = cli(*submit, "run", file, "train.workers=2", "--out", "out", env=client, cwd=tmp_path)
    run_id = json.loads((tmp_path / "out/metrics.json").read_text())["run_id"]
    assert f"{tracking[0]}/#/experiments/1/runs/{run_id}" in output
    assert "Training on 2 worker(s), each with 1 core(s) and 1 GPU(s)" in output
    calls = read_lines(log)
    assert len({call["node"] for call in calls}) == 2 and {call["gpus"] for call in calls} == {1}
    assert len(children(tracking[1], run_id)) == 1 and "packaging.py" not in output

    space = ROOT / "search_spaces/dcvc_noise.yaml"
    cli(*submit, "sweep", file, space, "--grid", "--out", tmp_path / "sweep", env=client)
    assert len(pandas.read_csv(tmp_path / "sweep/trials.csv")) == 3 and read_lines(log) == calls
    for name, settings in (("out", job), ("sweep", tmp_path / "sweep/best.yaml")):
        assert_as_embedded(
            settings, (tmp_path / name / "predictions.jsonl").read_text(), tmp_path, monkeypatch
        )


WHERE_WORKERS_RUN = """
import json, ray
from contextlib import closing
from deconfound.runtime.ray.engine import RayEngine
from deconfound.runtime.settings import TrainSettings
from deconfound.runtime.workspace import Workspace

def place(worker):
    return worker.gather((ray.get_runtime_context().get_node_id(), len(ray.get_gpu_ids())))

with closing(RayEngine(Workspace.open())) as engine:
    print(json.dumps(engine.train(place, TrainSettings(workers=2))))
"""


@pytest.mark.slow
def test_training_workers_take_a_gpu_each_and_spread(cluster, client):
    variables = os.environ | client | {"RAY_ADDRESS": cluster.address}
    places = json.loads(
        subprocess.check_output([sys.executable, "-c", WHERE_WORKERS_RUN], env=variables)
    )
    assert len({node for node, _ in places}) == 2 and [gpus for _, gpus in places] == [1, 1]


@pytest.mark.slow
def test_what_cannot_work_stops_at_once(tmp_path, tiny, cluster, client, log):
    file = write_job(tmp_path, clips_job(tmp_path / "clips", LOGGING_SCORER, tiny("bert")))
    submit = ["submit", "--address", cluster.dashboard, "run", file]
    assert "can never start" in cli(*submit, "train.workers=3", env=client, status=2)
    assert "refused the token" in cli(*submit, env=client | {"RAY_AUTH_TOKEN": "wrong"}, status=2)

    # This path leads each process to its own working directory, as a local disk would.
    joined = client | {"RAY_ADDRESS": cluster.address}
    unshared = joined | {"DECONFOUND_WORKSPACE": "/proc/self/cwd/workspace"}
    assert "cannot be seen from node" in cli("run", file, env=unshared, cwd=tmp_path, status=2)

    (truth := log.with_name("real-gpus")).touch()
    try:
        assert "set extract.gpus and train.gpus to 0" in cli(*submit, env=client, status=1)
        diagnosis = cli(*submit[:3], "doctor", env=client, status=1)
    finally:
        truth.unlink()
    assert re.search("failed +torch .*set extract.gpus and train.gpus to 0", diagnosis)
    assert not log.exists()


@pytest.mark.slow
def test_two_jobs_on_s3_score_each_prompt_once(tmp_path, tiny, cluster, client, log, bucket):
    job = clips_job(tmp_path / "clips", LOGGING_SCORER, tiny("bert")) | {"extract": {"gpus": 0}}
    variables = client | {"RAY_ADDRESS": cluster.address, "DECONFOUND_WORKSPACE": "s3://study/two"}
    words = "extract", write_job(tmp_path, job), "extract.workers=1"
    for process in [start(*words, env=variables) for _ in range(2)]:
        output = process.communicate()[0]
        assert process.returncode == 0, output
    shards = [o for o in bucket.objects.filter(Prefix="two/scores") if o.key.endswith(".parquet")]
    keys = pandas.concat(pandas.read_parquet(io.BytesIO(o.get()["Body"].read())) for o in shards)[
        "key"
    ]
    assert len(keys) == keys.nunique() == sum(call["asks"] for call in read_lines(log)) > 40


@pytest.mark.slow
def test_plain_ray_job_submit_outlives_a_node(
    tmp_path, tiny, cluster, client, log, workspace, monkeypatch
):
    """This one is last, since it leaves the cluster with one node."""
    job = clips_job(tmp_path / "clips", LOGGING_SCORER, tiny("bert"), clips=40)
    (folder := tmp_path / "jobs").mkdir()
    write_job(folder, job)
    variables = {
        "DECONFOUND_WORKSPACE": str(workspace),
        "MLFLOW_TRACKING_URI": client["MLFLOW_TRACKING_URI"],
    }
    command = [os.path.join(os.path.dirname(sys.executable), "ray"), "job", "submit"]
    command += ["--address", cluster.dashboard, "--working-dir", folder]
    command += ["--runtime-env-json", json.dumps({"env_vars": variables})]
    command += ["--", "deconfound", "run", "my-job.yaml", "--out", tmp_path / "out"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    process = subprocess.Popen(command, env=os.environ | client, **pipes)
    wait_for(lambda: len({call["node"] for call in read_lines(log)}) == 2, process)
    killed = cluster.ask("kill the second node")["killed"]
    output = process.communicate()[0]
    assert process.returncode == 0 and read_lines(log)[-1]["node"] != killed, output
    assert_as_embedded(job, (tmp_path / "out/predictions.jsonl").read_text(), tmp_path, monkeypatch)


@pytest.mark.slow
def test_workspace_and_videos_on_s3(tmp_path, tiny, tracking, bucket, monkeypatch):
    job = clips_job(tmp_path / "clips", LOGGING_SCORER, tiny("bert"))
    for file in filter(os.path.isfile, (tmp_path / "clips").rglob("*")):
        bucket.upload_file(str(file), str(file.relative_to(tmp_path)))
    remote = {"DECONFOUND_WORKSPACE": "s3://study/workspace", "MLFLOW_TRACKING_URI": tracking[0]}
    words = [write_job(tmp_path, job), "data.train=s3://study/clips/questions.jsonl"]
    space = ROOT / "search_spaces/dcvc_noise.yaml"
    cli("sweep", words[0], space, words[1], "--grid", "--out", "s3://study/out", env=remote)
    job["vcda"] = yaml.safe_load(bucket.Object("out/best.yaml").get()["Body"].read())["vcda"]
    assert "worker(s)" not in cli("run", "s3://study/out/best.yaml", env=remote)
    predictions = bucket.Object("out/predictions.jsonl").get()["Body"].read().decode()
    assert_as_embedded(job, predictions, tmp_path, monkeypatch)
