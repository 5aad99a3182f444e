import os
import shutil
from pathlib import Path

import pytest

from deconfound.environment import QUIET_LIBRARIES

os.environ.update(QUIET_LIBRARIES)
if "PYTEST_XDIST_WORKER" in os.environ:  # several of them share the cores
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """Every test has its own, and sees none of the developer's servers."""
    for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DECONFOUND_WORKSPACE", str(tmp_path / "workspace"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HOME", HF_HOME)
    return tmp_path / "workspace"


HF_HOME = os.environ.get("HF_HOME") or os.path.join(
    os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache")), "huggingface"
)


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    from deconfound.runtime.tracking_store import open_store
    from deconfound.runtime.workspace import Workspace

    folder = tmp_path_factory.mktemp("store")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        open_store(Workspace.open(folder))
    return folder / "mlflow.db"


@pytest.fixture
def store(workspace, empty_store):
    """A client of the workspace's MLflow store, which is copied since creating one is slow."""
    from deconfound.runtime.tracking_store import open_store
    from deconfound.runtime.workspace import Workspace

    workspace.mkdir(exist_ok=True)
    shutil.copy(empty_store, workspace)
    return open_store(Workspace.open(workspace))


@pytest.fixture
def without_java(tmp_path, monkeypatch):
    """METEOR is then left out, which saves seconds. Ray still needs a shell."""
    (folder := tmp_path / "bin").mkdir()
    for shell in ("bash", "sh"):
        (folder / shell).symlink_to(shutil.which(shell))
    monkeypatch.setenv("PATH", str(folder))


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("DECONFOUND_TEST_DATA")):
        pytest.skip("DECONFOUND_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """`tiny(family)` is the folder of a small model of that family with random weights."""
    from testbed import tiny_models

    root = tmp_path_factory.mktemp("models")

    def folder(family):
        if not (root / family).exists():
            tiny_models.write(family, root / family)
        return str(root / family)

    return folder


@pytest.fixture
def without_ray(monkeypatch):
    """`run`, `extract` and `predict` do their stages in this process."""
    from deconfound.runtime.engine import Engine
    from deconfound.runtime.ray.engine import RayEngine

    for name in ("train", "_compute", "for_small_work"):
        monkeypatch.setattr(RayEngine, name, getattr(Engine, name))
