"""The docs' commands work as they are written."""

import csv
import re
import shlex
import subprocess
import sys

import pytest
import yaml

from deconfound.data.drawn.clips import write_questions
from tests.jobs import ROOT, cli, read_lines


def first_block(page, language):
    return re.search(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


@pytest.mark.slow
def test_the_guide_takes_clips_and_a_csv_to_a_report(tmp_path, store):
    rows = read_lines(write_questions(tmp_path, clips=5))
    lines = [
        [r["video"], r["question"], *r["options"], "ABCD"[r["options"].index(r["answer"])]]
        for r in rows
    ]
    for name, part in (
        ("questions.csv", lines[:16]),
        ("more.csv", [line[:-1] for line in lines[16:]]),
    ):
        with open(tmp_path / name, "w", newline="") as file:
            csv.writer(file).writerows([["video", "question", *"ABCD", "answer"], *part])
    job = yaml.safe_load(first_block("docs/own-data.md", "yaml"))
    job["scorer"]["frames"] = 1  # the guide's real models, in less time
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(job))
    for command in first_block("docs/own-data.md", "sh").splitlines():
        cli(*shlex.split(command)[1:], cwd=tmp_path)
    assert "Calibration takes accuracy" in (tmp_path / "results/mine/report.html").read_text()
    assert len(read_lines(tmp_path / "answers.jsonl")) == 4


def test_the_wheel_holds_all_that_a_user_without_a_checkout_needs(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", tmp_path / "site", ROOT], check=True)
    listed = cli("examples", "mine", env={"PYTHONPATH": str(tmp_path / "site")}, cwd=tmp_path)
    assert "mine/jobs/socialiq.yaml" in listed and "mine/cluster.yaml" in listed
    for name in ("shipped/search_spaces/dcvc.yaml", "evaluation/explorer.js", "py.typed"):
        assert (tmp_path / "site/deconfound" / name).is_file()


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                slugs = [
                    re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings
                ]
                assert anchor in slugs, f"{page.name}: {path}#{anchor}"


@pytest.mark.slow
def test_the_demo_runs_and_prints_nothing_from_a_library(tmp_path, store):
    output = cli("demo", "data.limit=32", "scorer.frames=1", "--out", tmp_path / "out")
    assert output.index("The smallest gain that") < output.index("drawn by a program")
    assert "Calibration takes accuracy" in output and (tmp_path / "out/report.html").is_file()
    assert not re.search(r"(?i)warning|nanobind|pid=|\[transformers\]|\.py:\d", output), output
