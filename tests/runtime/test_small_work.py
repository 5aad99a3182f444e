"""Work that is too small to wait for Ray."""

import pytest

from deconfound.runtime.engine import Engine
from deconfound.runtime.ray.engine import RayEngine
from deconfound.runtime.settings import Resources
from deconfound.runtime.workspace import Workspace
from tests.jobs import cli, logits_job, outcome_of, runs, write_job


def test_a_small_run_imports_no_ray_and_is_tracked(tmp_path, tiny, store):
    job = logits_job(tmp_path, tiny("bert"))
    output = cli("run", write_job(tmp_path, job), env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert " torch\n" in output and " ray\n" not in output
    (run,) = (run for run in runs(store) if "mlflow.parentRunId" not in run.data.tags)
    assert run.info.status == "FINISHED" and store.get_metric_history(
        run.info.run_id, "by_epoch/dc/holdout_loss"
    )
    assert run.data.metrics["val/dcvc/nll"] == outcome_of(job).rows["dcvc"]["nll"]


@pytest.mark.parametrize("sizes", [{"workers": 2}, {"cpus": 1}, {"gpus": 1}])
def test_a_job_that_sizes_its_workers_gets_them(sizes):
    engine = RayEngine(Workspace.open())
    assert type(engine.for_small_work(Resources())) is Engine
    assert engine.for_small_work(Resources(**sizes)) is engine


def test_on_a_cluster_nothing_trains_on_the_head(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1")
    engine = RayEngine(Workspace.open())
    assert engine.for_small_work(Resources()) is engine
