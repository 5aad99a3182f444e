"""The files that set up a cluster."""

import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import pytest
import requests
import yaml

from deconfound.commands import submit
from deconfound.runtime import ui
from deconfound.runtime.ray.capacity import Node
from deconfound.runtime.ray.internals import kuberays_nodes, nodes_of_config
from tests.jobs import ROOT
from tests.servers import free_port

TEXT = (ROOT / "cluster.yaml").read_text()
CONFIG, KUBERAY = yaml.safe_load(TEXT), yaml.safe_load((ROOT / "kuberay.yaml").read_text())


def test_cluster_yaml_is_valid_closed_to_the_world_and_leaves_one_disk():
    from ray.autoscaler._private.util import prepare_config, validate_config

    validate_config(prepared := prepare_config(yaml.safe_load(TEXT)))
    assert nodes_of_config(prepared) == [{"CPU": 0}] + [{"CPU": 8, "GPU": 1}] * 8
    # Ray's schema lets a mistyped provider key through.
    assert CONFIG["provider"] == {
        "type": "aws",
        "region": "us-west-2",
        "use_internal_ips": True,
        "cache_stopped_nodes": False,
    }
    machines = {name: kind["node_config"] for name, kind in CONFIG["available_node_types"].items()}
    assert all(machine["SecurityGroupIds"] for machine in machines.values())
    disks = {name: machine["BlockDeviceMappings"][0]["Ebs"] for name, machine in machines.items()}
    assert [name for name, disk in disks.items() if not disk["DeleteOnTermination"]] == ["head"]
    assert "0.0.0.0" not in TEXT and "RAY_AUTH_MODE=token" in TEXT


def test_the_hub_token_reaches_nodes_as_a_file_and_no_command_or_job(monkeypatch):
    assert "~/.cache/huggingface/token" in CONFIG["file_mounts"] and "HF_TOKEN" not in TEXT
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    assert "hf_secret" not in str(submit._variables())


def test_every_node_installs_the_versions_that_make_wheel_lists(tmp_path):
    recipe = subprocess.check_output(
        ["make", "-n", "-o", ".venv/ready", "wheel"], cwd=ROOT, text=True
    )
    (tmp_path / "dist").mkdir()
    (tmp_path / ".venv").symlink_to(Path(sys.prefix))
    for line in re.findall(r".* > dist/.*", recipe):
        subprocess.run(line, shell=True, cwd=tmp_path, check=True)
    pins = (tmp_path / "dist/constraints.txt").read_text().split()
    assert f"ray=={version('ray')}" in pins and all(
        re.fullmatch(r"[\w.-]+==[\w.!]+", p) for p in pins
    )
    assert re.fullmatch(r"3\.\d+\.\d+\n", (tmp_path / "dist/python-version").read_text())
    for text in (TEXT, (ROOT / "Dockerfile").read_text()):
        assert (
            re.search(r"--constraint \S*dist/constraints.txt", text)
            and "dist/python-version" in text
        )


@pytest.mark.slow
def test_mlflow_answers_a_tunnel_on_any_local_port_and_no_other_name(tmp_path, empty_store):
    hosts = re.search(r'--allowed-hosts "(.*?)"', " ".join(CONFIG["head_start_ray_commands"]))[1]
    store = f"sqlite:///{shutil.copy(empty_store, tmp_path)}"
    with ui.serve(store, free_port(), "--allowed-hosts", hosts) as (address, _):
        url = f"{address}/api/2.0/mlflow/experiments/search?max_results=1"
        found = {
            host: requests.get(url, headers={"Host": host}, timeout=30).status_code
            for host in ("localhost:5001", "127.0.0.1:15000", "rebound.example:5000")
        }
    assert list(found.values()) == [200, 200, 403]


def closed(schema):
    """Kubernetes drops unknown keys silently, so here they are errors."""
    if not isinstance(schema, dict):
        return schema
    inner = {k: closed(v) for k, v in schema.items()}
    has_keys = schema.get("type") == "object" and "properties" in schema
    return inner | ({"additionalProperties": False} if has_keys else {})


@pytest.mark.skipif("KUBERAY_CRD" not in os.environ, reason="KUBERAY_CRD names no schema file")
def test_kuberay_yaml_fits_kuberays_schema():
    """The file is ray-operator/config/crd/bases/ray.io_rayclusters.yaml in KubeRay's repository."""
    import jsonschema

    versions = yaml.safe_load(Path(os.environ["KUBERAY_CRD"]).read_text())["spec"]["versions"]
    (schema,) = (v["schema"]["openAPIV3Schema"] for v in versions if v["name"] == "v1")
    jsonschema.validate(KUBERAY, closed(schema))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(
            KUBERAY | {"spec": KUBERAY["spec"] | {"authOption": {}}}, closed(schema)
        )


def test_a_job_on_kuberay_learns_how_far_the_cluster_can_grow(monkeypatch):
    """Ray's own reader takes the manifest, from a stand-in for Kubernetes' API."""
    stored = KUBERAY | {"metadata": KUBERAY["metadata"] | {"namespace": "lab"}}
    api = SimpleNamespace(get={"rayclusters/deconfound": stored}.__getitem__)
    client = "ray.autoscaler._private.kuberay.node_provider.KubernetesHttpApiClient"
    monkeypatch.setattr(client, lambda namespace: api)
    assert kuberays_nodes() is None
    monkeypatch.setenv("RAY_CLUSTER_NAME", "deconfound")
    monkeypatch.setenv("RAY_CLUSTER_NAMESPACE", "lab")
    assert list(map(Node.of, kuberays_nodes())) == [Node(0, 0)] + [Node(7, 1)] * 8
    assert KUBERAY["spec"]["authOptions"] == {"mode": "token"}
