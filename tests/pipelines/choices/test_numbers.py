"""Cases in which a run's numbers, or its words for them, could mislead."""

import json
import shutil

import numpy as np
import pandas
import pytest

import deconfound
from deconfound.commands.sweep_space import load_space
from deconfound.dcvc.examples import Texts, checked_scores
from deconfound.errors import InputError
from deconfound.pipelines.ddnet.plan import cut_holdout
from deconfound.pipelines.methods import load_job
from deconfound.runtime.search_space import distributions
from deconfound.scoring.conditions import requests_under
from tests.ddnet.tiny import tiny_job
from tests.jobs import outcome_of, planned, read_lines, run_here
from tests.media import write_picture
from tests.simulated import write_rows

COLOURS = ["red", "green", "blue"]


class Eye:
    """Names the strongest colour of the last picture, or says whether frames get brighter."""

    version = 1

    def __init__(self, device):
        pass

    def logits(self, material, asks):
        if material.clip:
            return [[0, np.diff(material.clip.frames.mean((1, 2, 3)))[0]]] * len(asks)
        seen = material.images[-1].getpixel((0, 0)) if material.images else (0, 0, 0)
        return [np.array(seen[: len(ask.options)]) / 50 for ask in asks]


EYE = f"{__name__}:Eye"


@pytest.fixture
def job_of(tmp_path, tiny):
    def job_of(rows, **sections):
        return {
            "method": "dcvc",
            "data": {"train": write_rows(tmp_path / "q.jsonl", rows), "val_fraction": 0.5},
            "calibrator": {"encoder": tiny("bert"), "freeze_encoder": True},
            "train": {"epochs": 1},
            "vcda": {"rounds": 0},
        } | sections

    return job_of


def tiles(folder, count=12, turn=0):
    """Rows on pictures that all differ, and whose colours are `turn` places on."""
    rows = []
    for i in range(count):
        colour = (i + turn) % 3
        write_picture(
            folder / f"{i}.png", tuple(200 + i if c == colour else turn for c in range(3))
        )
        rows.append(
            {
                "question": "Colour?",
                "options": COLOURS,
                "answer": COLOURS[colour],
                "image": f"{i}.png",
            }
        )
    return rows


def test_tied_options_share_the_credit(job_of):
    rows = [
        {"question": f"q{i}", "options": ["yes", "no"], "answer": "A"}
        | {"logits_full": [1, 0], "logits_blind": [0, 0]}
        for i in range(12)
    ]
    outcome = outcome_of(job_of(rows))
    assert outcome.rows["blind"]["accuracy"] == outcome.rows["raw"]["context_gain"] == 0.5
    assert (outcome.rows["blind"]["audit/ties"], outcome.rows["raw"]["audit/ties"]) == (1, 0)
    assert "`blind`, the top options of 6 questions are tied" in outcome.notes[0]


def test_other_context_is_averaged_over_draws_of_its_own_seed(job_of, tmp_path):
    job = job_of(tiles(tmp_path), scorer={"model": EYE}, evaluate={"conditions": ["other_context"]})
    outcome = outcome_of(job)
    _, plan, _ = planned(job)
    counts = np.bincount([q.answer for q in plan.scoring.questions if q.split == "val"])
    # Five draws show each of the six pictures every other one.
    exact = (counts * (counts - 1)).sum() / 30
    assert outcome.rows["raw"]["given/other_context"] == pytest.approx(exact)
    assert "video" not in " ".join([*outcome.finding, *outcome.notes])


def test_a_copy_of_a_picture_is_that_picture(job_of, tmp_path):
    rows = tiles(tmp_path)
    for name in ("a.png", "b.png"):
        shutil.copy(tmp_path / "0.png", tmp_path / name)
    val = write_rows(tmp_path / "val.jsonl", [rows[0] | {"image": n} for n in ("a.png", "b.png")])
    job, given = job_of(rows, scorer={"model": EYE}), {"data.val": val, "data.val_fraction": None}
    notes = " ".join(planned(job, given)[1].scoring.notes)
    assert "1 training rows repeat" in notes and "1 videos or images are in both" in notes
    with pytest.raises(InputError, match="copies count as one"):
        planned(job, given | {"evaluate.conditions": ["other_context"]})


def test_copies_of_an_image_stay_on_one_side_of_ddnets_holdout(tmp_path):
    job = tiny_job(tmp_path, 20, 2, 0)
    file, images = tmp_path / "data/train_annots.json", tmp_path / "data/images"
    events = json.loads(file.read_text())
    for i, event in enumerate(list(events)):
        shutil.copy(images / event["img_fn"], images / f"copy{i}.png")
        events.append(event | {"img_fn": f"copy{i}.png"})
    file.write_text(json.dumps(events))
    _, plan, _ = planned(job, ["train.holdout=0.5"])
    sides = cut_holdout(plan.job, plan.splits["train"])
    first, second = ({(images / e.image).read_bytes() for e in side} for side in sides)
    assert not first & second


def test_shuffled_frames_are_never_in_order_nor_all_in_one_order(job_of, tmp_path):
    rows = []
    for i in range(12):
        for frame, level in enumerate([i, 200] if i % 2 else [200, i]):
            write_picture(tmp_path / f"v{i}/{frame}.png", (level,) * 3)
        rows.append(
            {"question": "q", "options": ["darker", "brighter"], "answer": i % 2, "video": f"v{i}"}
        )
    job = job_of(rows, scorer={"model": EYE, "frames": 2}, evaluate={"conditions": ["shuffled"]})
    raw = outcome_of(job).rows["raw"]
    assert (raw["accuracy"], raw["given/shuffled"]) == (1, 0)

    _, plan, _ = planned(job)
    scoring = plan.scoring
    (shown,) = requests_under("shuffled", scoring.questions, scoring.media, plan.job.evaluate)
    assert len({context.shuffle for context, _ in shown}) == 12


@pytest.mark.usefixtures("store", "without_ray")
def test_predict_reads_a_new_tables_own_media_and_skips_the_trained_ones(job_of, tmp_path):
    job = job_of(tiles(tmp_path / "old"), scorer={"model": EYE})
    job["data"]["root"] = str(tmp_path / "old")
    run_here(job, out := tmp_path / "out")
    notes = deconfound.predict(out, job["data"]["train"], quiet=True).notes
    assert "6 of the 12 labelled questions share" in notes[-2] and "on the 6 labelled" in notes[-1]
    new = write_rows(tmp_path / "new/q.jsonl", tiles(tmp_path / "new", turn=1))
    assert deconfound.predict(out, new, quiet=True).notes == [
        "Accuracy on the 12 labelled questions: 100.00"
    ]
    apart = write_rows(tmp_path / "tables/q.jsonl", read_lines(job["data"]["train"]))
    assert "As in training, data.root is" in deconfound.predict(out, apart, quiet=True).notes[0]


@pytest.mark.usefixtures("store")
def test_another_model_is_not_other_data(job_of, tmp_path):
    rows = tiles(tmp_path)
    run_here(job_of(rows, scorer={"model": EYE}), tmp_path / "a")
    run_here(job_of([row | {"logits_full": [1, 2, -3]} for row in rows]), tmp_path / "b")
    assert len(deconfound.compare([tmp_path / "a", tmp_path / "b"]).notes) == 1


def test_a_data_frame_with_its_own_columns_and_blanks(tmp_path):
    pictures = [write_picture(tmp_path / f"{name}.png", name) for name in ("red", "lime")]
    frame = pandas.DataFrame({"Prompt": ["q", "r"], "A": "x", "B": "y", "C": ["z", pandas.NA]})
    frame = frame.assign(D=np.float32("nan"), files=[np.array(pictures), pictures[:1]])
    columns = {"data.columns": {"question": "Prompt", "image": "files"}}
    scores = deconfound.score_questions(frame, EYE, columns, quiet=True)
    assert np.isfinite(scores.logp_full).sum(1).tolist() == [3, 2]
    assert scores.logp_full.argmax(1).tolist() == [1, 0]


def test_arrays_of_scores_are_read_as_a_tables_are():
    texts = Texts(["q", "r"], [["x", "y", "z"], ["x", "y"]])
    full, _ = checked_scores(texts, [[0.5, 0.3, 0.2], [0.9, 0.1, 0]], None)
    np.testing.assert_allclose(np.exp(full), [[0.5, 0.3, 0.2], [0.9, 0.1, 0]])
    assert checked_scores(texts, [[1, 2, -9999], [1, 2]], None)[0][0, 2] > -10
    with pytest.raises(InputError, match="row 1: 3 scores for 2 options"):
        checked_scores(texts, [[1, 2, 3], [1, 2, 3]], None)


def test_a_range_has_its_keys_type(job_of):
    bounds = {"calibrator.alpha": {"low": 0, "high": 1}, "vcda.count": {"low": 1.0, "high": 5.0}}
    kinds = distributions(load_space(bounds, load_job(job_of([]))))
    assert [type(kind).__name__ for kind in kinds.values()] == [
        "FloatDistribution",
        "IntDistribution",
    ]
