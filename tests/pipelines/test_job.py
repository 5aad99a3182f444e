import json
import subprocess
import sys

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import deconfound
from deconfound.commands.sweep_space import load_space
from deconfound.errors import InputError
from deconfound.pipelines.job import dump_job
from deconfound.pipelines.methods import load_job
from docs import reference
from tests.jobs import ROOT, cli

TEXT = (
    "method: dcvc\ndata: {val: q.csv}\nscorer: {model: a/b}\ntrain:\n  learning_rate: 1e-4\nvcda:\n"
)
JOB = yaml.safe_load(TEXT)


def test_paths_start_at_the_job_file_and_overrides_at_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/j.yaml").write_text("\ufeff" + TEXT.replace("\n", "\r\n"))
    monkeypatch.chdir(tmp_path)
    job = load_job(
        "jobs/j.yaml", ["data.train=t.csv", "vcda.noise=logistic", "scorer.inputs=[video]"]
    )
    assert (job.data.val, job.data.train) == (str(tmp_path / "jobs/q.csv"), str(tmp_path / "t.csv"))
    assert (job.name, job.train.learning_rate, job.vcda.noise) == ("j", 1e-4, "logistic")
    assert job.scorer.inputs == ["video"] and load_job(yaml.safe_load(dump_job(job))) == job


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("vcda.nosie=gumbel", "unknown key vcda.nosie. Did you mean vcda.noise?"),
        ("alpha=1", "Did you mean calibrator.alpha?"),
        ("vcda.noise=pink", "vcda.noise is 'pink': input should be 'gumbel', 'logistic' or"),
        ("train.epochs=0", "train.epochs is '0': input should be greater"),
        ("calibrator.alpha=nan", "finite"),
        ("data.format=socialiq", "needs data.root"),
        ("method=dcvx", "Set it to dcvc or ddnet"),
        ("method.x=1", "has no keys inside it"),
        ("seed", "Write it as key=value"),
    ],
)
def test_a_wrong_key_or_value_is_one_line(override, message):
    with pytest.raises(InputError) as raised:
        load_job(JOB, [override])
    assert message in str(raised.value) and "\n" not in str(raised.value)


def test_a_repeated_key_is_refused(tmp_path):
    (tmp_path / "j.yaml").write_text(TEXT + "train: {epochs: 2}\n")
    with pytest.raises(InputError, match=r"line 7: .*`train` is given twice"):
        load_job(tmp_path / "j.yaml")


@settings(derandomize=True, deadline=None)
@given(
    st.floats(0, 1e9),
    st.integers(0, 2**31),
    st.text(st.characters(codec="utf-8", max_codepoint=0xFFFF)),
)
def test_an_override_arrives_as_it_was_typed(alpha, seed, text):
    quoted = json.dumps(text)
    job = load_job(
        JOB, [f"calibrator.alpha={alpha!r}", f"seed={seed:03}", f"scorer.instruction={quoted}"]
    )
    assert (job.calibrator.alpha, job.seed, job.scorer.instruction) == (alpha, seed, text)


@pytest.mark.parametrize(
    "text", ["Answer:", "run #2", "a=b", "Reply: A, B or C", "007", "no", "1.10"]
)
def test_unquoted_text_stays_as_typed(text):
    assert load_job(JOB, [f"name={text}"]).name == text


def test_shipped_jobs_and_spaces_are_valid(tmp_path):
    assert deconfound.examples(tmp_path) and not deconfound.examples(tmp_path)
    jobs = {file.stem: load_job(file) for file in (tmp_path / "jobs").iterdir()}
    jobs |= {"dcvc": jobs["socialiq"], "ddnet": jobs["visualcomet"]}
    for space in (tmp_path / "search_spaces").iterdir():
        assert load_space(space, jobs[space.stem.split("_")[0]])


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"vcda.cuont": {"low": 1, "high": 5}}, "Did you mean vcda.count"),
        ({"vcda.count": {"low": 1.5, "high": 5.0}}, "valid integer"),
        ({"vcda.count": {"low": 5, "high": 1}}, "`low` should be smaller"),
        ({"vcda.threshold": {"low": 0.5, "high": 2}}, "vcda.threshold is 2"),
        ({"calibrator.alpha": {"low": 0, "high": 1, "log": True}}, "above 0"),
        ({"vcda.noise": {"choices": ["gumbel", "pink"]}}, "'pink'"),
        ({"vcda.noise": ["gumbel"]}, "Give {choices"),
    ],
)
def test_a_bad_space_is_refused(space, message):
    with pytest.raises(InputError) as raised:
        deconfound.sweep(JOB, space)
    assert message in str(raised.value)


def test_the_command_line_reports_a_fault_without_starting_anything(tmp_path):
    (tmp_path / "j.yaml").write_text(TEXT)
    output = cli("run", tmp_path / "j.yaml", status=2)
    assert output == f"Error: {tmp_path}/q.csv: no such file. Check the path.\n"


def test_reading_a_job_imports_nothing_heavy():
    code = (
        "import sys, deconfound.cli, deconfound.commands.predict, deconfound.commands.sweep;"
        "print({'torch', 'ray', 'mlflow', 'av', 'transformers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_reference_is_current():
    assert (ROOT / "docs/job-file.md").read_text() == reference.page(), "run `make reference`"
