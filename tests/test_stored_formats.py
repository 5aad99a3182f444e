"""What an earlier release stored must open unchanged.

`python -m tests.test_stored_formats` writes the sample for a new format. Never rewrite an old one.
"""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import deconfound
from deconfound.errors import InputError
from deconfound.runtime import loop
from deconfound.runtime.engine import Engine
from deconfound.runtime.trials import load_trials
from deconfound.runtime.workspace import Entry
from deconfound.versions import CALIBRATOR, DDNET, OUTPUT_FOLDER, WORKSPACE
from tests.jobs import outcome_of, read_lines

SAMPLES = Path(__file__).parent / "stored"
NEWEST = ".".join(str(kind.version) for kind in (WORKSPACE, OUTPUT_FOLDER, CALIBRATOR, DDNET))
QUESTION = ["What color is the sun?"], [["red", "yellow"]], [[0.2, 0.5]], [[0.1, 0.9]]
EVENT = [{"event": "1 holds a cup", "place": "in a kitchen"}]


@pytest.fixture(params=sorted(path.name for path in SAMPLES.glob("format-*.tar.xz")))
def sample(request, tmp_path, monkeypatch):
    shutil.unpack_archive(SAMPLES / request.param, tmp_path / "sample")
    monkeypatch.setenv("DECONFOUND_WORKSPACE", str(tmp_path / "sample/workspace"))
    monkeypatch.setenv("PATH", "")  # the samples were made without Java
    return tmp_path / "sample"


def test_there_is_a_sample_of_the_current_format():
    assert (SAMPLES / f"format-{NEWEST}.tar.xz").is_file()


@pytest.mark.parametrize("method", ["dcvc", "ddnet"])
def test_a_stored_workspace_serves_its_job_with_no_work_done_again(sample, monkeypatch, method):
    def again(*_, phase="", **__):
        pytest.fail(f"stored work was not found {phase}")

    def only_the_prior(*arguments, phase, fit=loop.fit, **named):
        return (fit if phase.startswith("prior") else again)(*arguments, phase=phase, **named)

    stored = json.loads((sample / method / "out/metrics.json").read_text())["rows"]
    monkeypatch.setattr(Engine, "_compute", again)
    if method == "dcvc" and "prior" not in stored:
        monkeypatch.setattr(loop, "fit", only_the_prior)
        del stored["dcvc"]  # which may now be evidence plus prior
    else:
        monkeypatch.setattr(Engine, "train", again)
    rows = outcome_of(sample / method / "my-job.yaml").rows
    for row in stored.keys() & {"dc", "dc_vcda", "deconfounded", method}:
        for metric in {"accuracy", "nll", "bleu2", "cider", "acc50"} & stored[row].keys():
            assert rows[row][metric] == pytest.approx(stored[row][metric])
    assert deconfound.compare([sample / method / "out"]).examples > 0


def test_stored_models_load_through_mlflow_and_predict(sample, without_ray):
    import mlflow.pyfunc
    import pandas

    (expected,) = read_lines(sample / "answers.json")
    calibrator, ddnet = (
        mlflow.pyfunc.load_model(str(sample / method / "out/model")) for method in ("dcvc", "ddnet")
    )
    columns = ("question", "options", "logits_full", "logits_blind")
    found = calibrator.predict(pandas.DataFrame(dict(zip(columns, QUESTION, strict=True))))
    np.testing.assert_allclose(list(found["probabilities"]), expected["dcvc"], atol=1e-5)
    assert ddnet.predict(pandas.DataFrame(EVENT)).to_dict("records") == expected["ddnet"]
    file, images = sample / "ddnet/data/val_annots.json", sample / "ddnet/data/images"
    moved = {"data.images": images, "regions.model": sample / "ddnet/resnet"}
    written = deconfound.predict(sample / "ddnet/out", file, moved)
    assert written.text == (sample / "ddnet/out/generations.json").read_text()


def answers(sample):
    calibrator, ddnet = (
        deconfound.load_model(sample / method / "out") for method in ("dcvc", "ddnet")
    )
    rows = ["dcvc", "deconfounded"] if calibrator.evidence else ["dcvc"]
    found = {row: calibrator.predict(*QUESTION, row=row).tolist() for row in rows}
    return found | {"ddnet": ddnet.generate(EVENT)}


def test_stored_models_and_trials_open(sample):
    found, (expected,) = answers(sample), read_lines(sample / "answers.json")
    for row in expected.keys() - {"ddnet"}:
        np.testing.assert_allclose(found[row], expected[row], atol=1e-5)
    assert found["ddnet"] == expected["ddnet"]
    assert [trial.objective for trial in load_trials(Entry(str(sample / "sweep")))] == [0.5]


def test_a_calibrator_of_format_1_says_how_to_get_what_it_lacks(tmp_path):
    shutil.unpack_archive(SAMPLES / "format-1.tar.xz", tmp_path)
    with pytest.raises(InputError, match=r"no row `deconfounded`.*run its job again"):
        deconfound.load_model(tmp_path / "dcvc/out").predict(*QUESTION, row="deconfounded")


@pytest.mark.parametrize(
    "file", ["dcvc/out/run.json", "dcvc/out/model/calibrator.json", "ddnet/out/model/ddnet.json"]
)
def test_a_newer_format_is_refused_by_name(sample, file):
    (sample / file).write_text(json.dumps(json.loads((sample / file).read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="format 99"):
        answers(sample)


def write_sample(folder):
    from deconfound.commands import outputs
    from deconfound.runtime.trials import Attempt, Trial, save_trial
    from testbed import tiny_models
    from tests.ddnet.tiny import tiny_job
    from tests.jobs import clips_job, planned

    os.environ |= {"DECONFOUND_WORKSPACE": str(folder / "workspace"), "PATH": ""}
    scorer, encoder = (
        tiny_models.write(name, folder / "dcvc" / name) for name in ("video_llava", "bert")
    )
    jobs = {
        # With this many clips the holdout chooses evidence plus prior, which has the most to save.
        "dcvc": clips_job(folder / "dcvc", scorer, encoder, clips=8) | {"vcda": {"threshold": 0}},
        "ddnet": tiny_job(folder / "ddnet", train=20, val=3, test=0),
    }
    for name, job in jobs.items():
        (file := folder / name / "my-job.yaml").write_text(
            yaml.safe_dump(job).replace(f"{folder / name}/", "")
        )
        method, plan, engine = planned(file)
        outputs.write(
            str(folder / name / "out"), outputs.assemble(plan, method.run(plan, engine), "0" * 32)
        )
    assert (folder / "dcvc/out/model/prior.safetensors").is_file()
    save_trial(
        Entry(str(folder / "sweep")), Trial(1, {"seed": 0}, [Attempt(0, "finished", 0.5, 0, 1)])
    )
    (folder / "answers.json").write_text(json.dumps(answers(folder)))
    pages, wheels = folder.glob("*/out/report.html"), folder.glob("*/out/model/wheels/*")
    for bulky in [*pages, *wheels, folder / "workspace/digests.json"]:
        bulky.unlink()
    shutil.make_archive(str(SAMPLES / f"format-{NEWEST}"), "xztar", folder)


if __name__ == "__main__":
    import tempfile

    with tempfile.TemporaryDirectory() as scratch:
        write_sample(Path(scratch))
