import numpy as np

from deconfound.data.questions import Question
from deconfound.evaluation.explorer import explorer_section
from deconfound.evaluation.picks import Picks
from deconfound.evaluation.report import Page, render, without_folders
from deconfound.evaluation.table import cells


def test_paths_lose_their_folders_and_addresses_do_not():
    text = "/home/a b/data/x.csv, /tmp/c/d.mp4: and/or 1/2/3 http://host/v1/x s3://b/k/y"
    shortened = "…/x.csv, …/d.mp4: and/or 1/2/3 http://host/v1/x s3://b/k/y"
    assert without_folders(text, ["/home/a b/data/x.csv"]) == shortened


def test_too_many_questions_are_sampled_to_a_bounded_page():
    text = "<'&'> 什么 " * 20
    questions = [Question(str(i), "val", "g", text, (text, f"{i}"), 0) for i in range(20_000)]
    logp = np.random.default_rng(0).normal(size=(len(questions), 2))
    section = explorer_section(questions, {"model": Picks.of_scores(logp)}, {}, None)
    ids = list(map(int, section.explorer["columns"]["id"]))
    assert section.explorer["total"] == 20_000 > 2 * len(ids) and max(ids) > 19_000
    assert section.explorer["answers"][0]["letters"] == ["AB"[i] for i in logp[ids].argmax(1)]
    page = Page(kind="", title="", facts={}, verdict="", finding=[], chart=None, sections=[section])
    assert len(render(page).encode()) < 6.5e6


def test_an_infinite_loss_is_not_shown_as_unmeasured():
    rows = {"masked": {"accuracy": 0.5, "nll": None}, "absent": {"accuracy": None, "nll": None}}
    assert [line[2] for line in cells(rows)[1:]] == ["infinite", "n/a"]
