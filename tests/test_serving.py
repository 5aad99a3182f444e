"""A saved model is a whole MLflow model."""

import json
import os
import signal
import subprocess
import sys
import zipfile
from contextlib import suppress

import numpy as np
import pandas
import pytest
import requests

import deconfound
from tests.ddnet.tiny import tiny_job
from tests.jobs import logits_job, read_lines, run_here, wait_for
from tests.servers import free_port

pytestmark = pytest.mark.usefixtures("store", "without_java")
COLUMNS = ["question", "options", "logits_full", "logits_blind"]


@pytest.mark.parametrize("method", ["dcvc", "ddnet"])
def test_it_has_a_signature_an_example_and_an_environment(tmp_path, tiny, store, method):
    import mlflow

    job = logits_job(tmp_path, tiny("bert")) if method == "dcvc" else tiny_job(tmp_path)
    result, folder = run_here(job, tmp_path / "out"), tmp_path / "out/model"
    model = mlflow.pyfunc.load_model(str(folder))
    answers = model.predict(model.input_example)
    assert list(answers) == model.metadata.get_output_schema().input_names()
    *_, wheel = (folder / "requirements.txt").read_text().split()
    assert "deconfound/pipelines/pyfunc.py" in zipfile.ZipFile(folder / wheel).namelist()
    source = f"{store.get_run(result.run_id).info.artifact_uri}/model"
    store.create_registered_model("mine")
    assert store.create_model_version("mine", source, result.run_id).status == "READY"
    if method == "dcvc":  # as people's frames are: whole numbers, arrays, tuples, other columns
        row = {"question": "Why?", "options": ("a", "b"), "logits_full": [1, 0], "id": 3}
        rows = [row, row | {"logits_full": np.float32([1, 0])}]
        first, second = model.predict(pandas.DataFrame(rows).assign(logits_blind=[[0, 0]] * 2))[
            "probabilities"
        ]
        assert first == pytest.approx(second)


@pytest.mark.slow
def test_a_served_calibrator_answers_as_predict_does(tmp_path, tiny):
    job = logits_job(tmp_path, tiny("bert"))
    result, port = run_here(job, tmp_path / "out"), free_port()
    expected = [
        json.loads(line)
        for line in deconfound.predict(result.out, job["data"]["val"]).text.splitlines()
    ]
    command = ["mlflow", "models", "serve", "-m", f"{result.out}/model", "--env-manager", "local"]
    variables = os.environ | {
        "PATH": f"{os.path.dirname(sys.executable)}:/usr/bin:/bin",
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }
    server = subprocess.Popen(
        [*command, "-h", "127.0.0.1", "-p", str(port)], env=variables, start_new_session=True
    )

    def is_up():
        with suppress(requests.ConnectionError):
            return requests.get(f"http://127.0.0.1:{port}/ping", timeout=60).ok

    try:
        wait_for(is_up, server)
        records = [{name: row[name] for name in COLUMNS} for row in read_lines(job["data"]["val"])]
        reply = requests.post(
            f"http://127.0.0.1:{port}/invocations", json={"dataframe_records": records}, timeout=60
        )
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()
    for found, own in zip(reply.json()["predictions"], expected, strict=True):
        assert found["prediction"] == own["prediction"]
        assert found["probabilities"] == pytest.approx(own["probabilities"], abs=1e-6)
