"""These need no Ray, MLflow or download. `GPU_TEST_DEVICE=cpu` tries the tests themselves."""

import os

import pytest

from deconfound.runtime import gpu


@pytest.fixture(scope="session")
def device():
    return "cpu" if os.environ.get("GPU_TEST_DEVICE") == "cpu" else gpu.device_for(1)


@pytest.fixture(autouse=True)
def without_a_compiler_or_the_hub(monkeypatch, tmp_path):
    """As on a fresh node. Triton would otherwise find kernels that it built earlier."""
    for name, value in {"CC": "/bin/false", "TRITON_CACHE_DIR": tmp_path / "triton"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
