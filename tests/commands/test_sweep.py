import pandas
import pytest
import yaml

from deconfound.pipelines.methods import load_job
from tests.ddnet.tiny import tiny_job
from tests.jobs import ROOT, children, cli, logits_job, outcome_of, runs, start, wait_for, write_job
from tests.processes import kill_driver

SPACE = ROOT / "search_spaces/dcvc.yaml"


def write_space(folder, space):
    (folder / "space.yaml").write_text(yaml.safe_dump(space))
    return folder / "space.yaml"


def entries(workspace, kind):
    return len(list(workspace.glob(f"{kind}/*/result.json")))


def test_a_grid_shares_work_and_outlives_a_failed_trial(tmp_path, tiny, store, workspace):
    job, out = logits_job(tmp_path, tiny("bert")), tmp_path / "out"
    space = {
        "vcda.noise": {"choices": ["gumbel", "gaussian"]},
        "calibrator.head_learning_rate": {"choices": [1e-3, 1e37]},
    }
    options = ["--grid", "--seeds", 2, "--score-all", "--out", out]
    output = cli("sweep", write_job(tmp_path, job), write_space(tmp_path, space), *options)
    assert "4 failed" in output and "±" in output

    table = pandas.read_csv(out / "trials.csv")
    assert len(table.drop_duplicates([*space, "seed"])) == len(table) == 8
    finished = table[table["status"] == "finished"]
    assert finished["val/dc_vcda/accuracy"].notna().all() and len(finished) == 4
    # For each seed: a first phase that both noises share, the control, one for each noise, and
    # the prior's network with its three folds.
    assert entries(workspace, "calibrators") == 16 and entries(workspace, "features") == 2
    best = load_job(out / "best.yaml")
    assert best.vcda.noise == finished.groupby("vcda.noise")["objective"].mean().idxmin()
    assert (
        outcome_of(out / "best.yaml").files["predictions.jsonl"]
        == (out / "predictions.jsonl").read_bytes()
    )

    (parent,) = [run for run in runs(store) if run.info.run_name == "my-job sweep"]
    files = {artifact.path for artifact in store.list_artifacts(parent.info.run_id)}
    assert files == {"trials.csv", "best.yaml", "progress.png", "effects.png", "sweep.html"}
    assert (
        parent.data.tags["mlflow.note.content"].startswith("Trial ")
        and parent.inputs.dataset_inputs
    )
    trials = children(store, parent.info.run_id)
    assert sorted(run.info.status for run in trials) == ["FAILED"] * 4 + ["FINISHED"] * 4
    for run in trials:
        assert run.data.params["vcda.noise"] in space["vcda.noise"]["choices"]
        if run.info.status == "FAILED":
            assert "not finite" in run.data.tags["error"]
        else:
            assert [r.info.run_name for r in children(store, run.info.run_id)] == ["VCDA round 1"]


@pytest.mark.slow
def test_a_killed_search_resumes_and_a_finished_one_extends(tmp_path, tiny, store, workspace):
    job, out = logits_job(tmp_path, tiny("bert")), tmp_path / "out"
    job["train"]["epochs"] = 40
    command = ["sweep", write_job(tmp_path, job), SPACE, "--out", out, "--trials"]

    def kept():
        return {path: path.read_bytes() for path in workspace.glob("sweeps/*/trials/*.json")}

    process = start(*command, 12)
    wait_for(lambda: len(kept()) >= 5, process)
    kill_driver(process)
    for count in (12, 15):
        before = kept()
        assert f"Running {count - len(before)} trial(s)" in cli(*command, count)
        table = pandas.read_csv(out / "trials.csv")
        assert (
            before.items() < kept().items()
            and table["calibrator.alpha"].nunique() == len(table) == count
        )
    assert set(table["status"]) == {"finished", "stopped"} and table["vcda.count"].dtype == int
    assert not any(column.startswith("val/") for column in table)
    (parent,) = [run for run in runs(store) if run.info.run_name == "my-job sweep"]
    assert {run.info.run_id for run in children(store, parent.info.run_id)} == set(table["run_id"])
    assert {run.info.status for run in runs(store)} == {"FINISHED", "KILLED"}
    stopped = {run.info.run_id for run in runs(store) if run.info.status == "KILLED"}
    assert stopped == set(table["run_id"][table["status"] == "stopped"])


@pytest.mark.slow
def test_trials_with_several_workers_use_ray_train(tmp_path, tiny, store):
    job, out = logits_job(tmp_path, tiny("bert")), tmp_path / "out"
    job["evaluate"] = {"text_only": False}
    space = write_space(tmp_path, {"calibrator.alpha": {"choices": [0.5]}})
    cli("sweep", write_job(tmp_path, job), space, "train.workers=2", "--grid", "--out", out)
    assert pandas.read_csv(out / "trials.csv")["status"].tolist() == ["finished"]


@pytest.mark.slow
@pytest.mark.usefixtures("without_java")
def test_a_sweep_over_n_builds_dictionaries_and_bias_models_once(tmp_path, store, workspace):
    space = write_space(tmp_path, {"ddnet.confounders": {"choices": [2, 3, 5]}})
    cli("sweep", write_job(tmp_path, tiny_job(tmp_path)), space, "--grid")
    assert entries(workspace, "confounders") == entries(workspace, "bias-scores") == 3  # modalities
    assert (entries(workspace, "routes"), entries(workspace, "ddnet")) == (1, 3)
