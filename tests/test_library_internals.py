"""Each private or unstable name that we use stands in one file, and is still there."""

import inspect
import re
import sqlite3
from contextlib import closing

import pytest
import torch

from deconfound.runtime.ray import internals
from deconfound.runtime.ray.cluster import connect
from tests.jobs import ROOT

HOMES = {
    r"ray\._private|ray\.autoscaler|ray\.train\.v2": "runtime/ray/internals.py",
    r"ops\.mkldnn": "kernels.py",
    r"sqlite3": "runtime/tracking_store.py",
}


@pytest.mark.parametrize(("pattern", "home"), HOMES.items())
def test_one_file_holds_each_librarys_internals(pattern, home):
    package = ROOT / "platform/deconfound"
    users = [file for file in package.rglob("*.py") if re.search(pattern, file.read_text())]
    assert users == [package / home]


def test_ray_has_not_moved_its_internals():
    with connect():
        from ray._private import services

        assert "ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(services)
        assert internals.autoscaler_nodes() is not None and internals.unmet_demand() == ""
        assert callable(internals.data_parallel_trainer().fit)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN here")
def test_torch_still_has_onednns_linear_layer():
    x, weight = torch.rand(3, 4), torch.rand(5, 4)
    product = torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")
    torch.testing.assert_close(product, x @ weight.T)


def test_mlflow_still_keeps_artifact_folders_in_the_columns_that_we_mend(empty_store):
    with closing(sqlite3.connect(empty_store)) as database:
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
            assert column in [row[1] for row in database.execute(f"PRAGMA table_info({table})")]


def test_tests_import_neither_benchmarks_nor_each_other():
    pattern = re.compile(r"^\s*(from|import) (benchmarks|tests\S*\.test_)", re.MULTILINE)
    assert not [file for file in ROOT.glob("tests/**/*.py") if pattern.search(file.read_text())]
