"""`data.folds`: every question of one file is answered by models that never saw its group."""

import json

import pytest

import deconfound
from deconfound.data.folds import cut_folds
from deconfound.data.questions import Question
from deconfound.errors import InputError
from tests.jobs import logits_job, outcome_of, planned, read_lines
from tests.simulated import two_kinds, write_rows

ROWS = [row | {"group": f"g{i // 3}"} for i, row in enumerate(two_kinds(90, 0))]


def folded(folder, tiny, rows=ROWS):
    data = {"train": write_rows(folder / "all.jsonl", rows), "folds": 3}
    return logits_job(folder, tiny("bert")) | {"data": data}


def answers(outcome):
    files = ("predictions.jsonl", "deconfounded_predictions.jsonl")
    return list(zip(*(outcome.files[name].splitlines() for name in files), strict=True))


def test_a_label_reaches_every_fold_but_its_own(tmp_path, tiny, workspace):
    outcome = outcome_of(job := folded(tmp_path, tiny))
    assert [json.loads(line)["id"] for line, _ in answers(outcome)] == [row["id"] for row in ROWS]
    assert outcome.examples == 90 and "model/calibrator.json" in outcome.files
    assert len(list((workspace / "features").iterdir())) == 1

    own = cut_folds(planned(job)[1].scoring.questions, 3, 0.25, 0)[0].is_answered.tolist()
    relabelled = [r | {"answer": "D"} if is_own else r for r, is_own in zip(ROWS, own, strict=True)]
    after = answers(outcome_of(folded(tmp_path, tiny, relabelled)))
    assert [old == new for old, new in zip(answers(outcome), after, strict=True)] == own


def test_folds_keep_groups_and_copies_whole():
    questions = [
        Question(str(i), "val", f"g{i // 2}", f"q{i % 35}", ("a", "b"), 0) for i in range(40)
    ]
    folds = cut_folds(questions, 4, 0.2, 0)
    assert sum(fold.is_answered.astype(int) for fold in folds).tolist() == [1] * 40
    for fold in folds:
        assert fold.is_holdout.any() and not (fold.is_answered & fold.is_holdout).any()
        assert (fold.is_answered[::2] == fold.is_answered[1::2]).all()
        assert (fold.is_answered[:5] == fold.is_answered[35:]).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("data.folds=31", "30 group.s. cannot fill 31 folds"),
        ("data.val_fraction=0.2", "`folds` does not go with `val_fraction`"),
        ("data.perturb=riwa", "`folds` does not go with `perturb`"),
        ("data.val={}/val.jsonl", "data.folds divides a single labelled split"),
        ("scorer={{model: x, lora: {{}}}}", "does not go with scorer.lora"),
    ],
)
def test_what_folds_cannot_do_is_refused(tmp_path, tiny, change, message):
    with pytest.raises(InputError, match=message):
        planned(folded(tmp_path, tiny), [change.format(tmp_path)])


def test_a_sweep_may_not_choose_settings_on_questions_that_it_reports(tmp_path, tiny):
    with pytest.raises(InputError, match="none is left to choose settings on"):
        deconfound.sweep(folded(tmp_path, tiny), {"seed": {"choices": [0, 1]}}, quiet=True)


@pytest.mark.slow
def test_folds_run_side_by_side_on_ray_and_give_the_same_answers(
    tmp_path, tiny, store, monkeypatch
):
    from tests.jobs import cli, write_job

    job = folded(tmp_path, tiny)
    output = cli("run", write_job(tmp_path, job), "--out", tmp_path / "out")
    assert "Training on 1 worker" not in output and "Training on" in output
    monkeypatch.setenv("DECONFOUND_WORKSPACE", str(tmp_path / "other"))
    expected = [json.loads(line) for line, _ in answers(outcome_of(job))]
    for found, line in zip(read_lines(tmp_path / "out/predictions.jsonl"), expected, strict=True):
        assert found["probabilities"] == pytest.approx(line["probabilities"], abs=1e-3)
    made = deconfound.predict(tmp_path / "out", job["data"]["train"], quiet=True)
    assert "90 of the 90 labelled questions share" in " ".join(made.notes)
