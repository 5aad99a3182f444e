"""What can be shown of the GPU's handling without one. `make test-gpu` has the rest."""

import pytest
import torch

from deconfound import storage
from deconfound.errors import DeconfoundError
from deconfound.runtime import gpu
from deconfound.runtime.engine import Engine
from deconfound.runtime.settings import TrainSettings
from deconfound.runtime.workspace import Workspace
from tests.jobs import LOGGING_SCORER, clips_job, planned


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU works")
def test_a_granted_gpu_that_torch_cannot_use_stops_the_work():
    def device(granted, **settings):
        engine = Engine(Workspace.open(), granted=granted)
        return engine.train(lambda worker: worker.device.type, TrainSettings(**settings))

    assert device(None) == device(0) == device(0.25, gpus=0) == "cpu"
    for granted, settings in ((0.25, {}), (None, {"gpus": 1})):
        with pytest.raises(DeconfoundError, match=r"driver 580 or newer|built without CUDA"):
            device(granted, **settings)


def test_a_working_gpu_is_used_only_if_granted_and_then_needs_no_compiler(monkeypatch):
    from torch.backends import python_native

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(gpu, "why_unusable", lambda: None)
    python_native.triton.enabled = True
    assert gpu.device_for(0) == "cpu" and python_native.triton.enabled
    assert gpu.device_for(1) == gpu.device_for(None) == "cuda" and not python_native.triton.enabled


def test_workers_that_share_a_gpu_do_without_nccl():
    from deconfound.runtime.ray.train import backend_for

    assert [backend_for("cuda", share) for share in (0.5, 1)] == ["gloo", "nccl"]


def test_a_trial_that_tunes_a_large_model_gets_a_whole_gpu(tmp_path, tiny):
    job = clips_job(tmp_path, LOGGING_SCORER, tiny("bert"))
    assert planned(job)[1].job.gpu_share == 0.25
    assert planned(job | {"scorer": {"model": tiny("llava"), "lora": {}}})[1].job.gpu_share == 1


def test_each_bucket_is_asked_in_its_own_region(monkeypatch):
    def region_of(bucket):
        if bucket == "unreachable":
            raise OSError
        return "eu-north-1"

    variables = {"AWS_REGION": "us-west-2", "AWS_EC2_METADATA_DISABLED": "true"}
    for name, value in (
        variables | {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}
    ).items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    monkeypatch.setattr("pyarrow.fs.resolve_s3_region", region_of)
    regions = [storage._store_of(f"s3://{name}/key").region for name in ("abroad", "unreachable")]
    assert regions == ["eu-north-1", "us-west-2"]
