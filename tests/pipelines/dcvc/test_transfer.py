"""`transfer`: one job trains on its own data and reports on others."""

import json

import numpy as np
import pytest

import deconfound
from deconfound.errors import InputError
from tests.jobs import (
    LOGGING_SCORER,
    clips_job,
    logits_job,
    outcome_of,
    planned,
    read_lines,
    run_here,
)
from tests.simulated import two_kinds, write_rows


def with_a_fifth_option(row):
    longer = {name: [*row[name], -3.0] for name in ("logits_full", "logits_blind")}
    return row | longer | {"options": [*row["options"], "none"]}


def test_other_data_gets_what_predict_gives_it_and_changes_nothing(
    tmp_path, tiny, store, without_ray
):
    job, out = logits_job(tmp_path, tiny("bert")), tmp_path / "out"
    alone, wider = outcome_of(job), list(map(with_a_fifth_option, two_kinds(80, 2)))
    job["transfer"] = {
        "wider": {"val": write_rows(tmp_path / "wider.jsonl", wider)},
        "repeats": {"train": write_rows(tmp_path / "r.jsonl", two_kinds(7, 0) + two_kinds(20, 3))},
    }
    result = run_here(job, out)
    assert result.rows == alone.rows and result.transfer["repeats"].examples == 20
    assert "repeats: 7 questions with media or text from training are left out." in result.notes
    (far,) = [note for note in result.notes if "far from" in note]
    assert far.startswith("The wider questions") and "wider: 80 examples" in str(result)

    made = deconfound.predict(out, tmp_path / "wider.jsonl", quiet=True)
    written = read_lines(out / "transfer/wider/predictions.jsonl")
    np.testing.assert_allclose(
        [json.loads(line)["probabilities"] for line in made.text.splitlines()],
        [line["probabilities"] for line in written],
        atol=1e-5,
    )
    accuracy = np.mean(
        ["ABCDE"[w["prediction"]] == r["answer"] for w, r in zip(written, wider, strict=True)]
    )
    saved = json.loads((out / "metrics.json").read_text())["transfer"]["wider"]["rows"]
    logged = store.get_run(result.run_id).data.metrics
    assert saved["dcvc"]["accuracy"] == logged["transfer/wider/dcvc/accuracy"] == accuracy
    assert "On wider: 80 examples" in (out / "report.html").read_text()
    run_here(job | {"transfer": {}}, out)
    assert not (out / "transfer/wider/predictions.jsonl").exists()


def test_the_jobs_scorer_scores_other_data_with_the_inputs_that_it_has(tmp_path, tiny):
    job = clips_job(tmp_path / "clips", LOGGING_SCORER, tiny("bert"))
    asked = [
        {k: row[k] for k in ("question", "options", "answer")} | {"context": f"Passage {i}."}
        for i, row in enumerate(two_kinds(12, 0))
    ]
    job["transfer"] = {"passages": {"val": write_rows(tmp_path / "passages.jsonl", asked)}}
    passages = outcome_of(job).transfer["passages"]
    assert passages.examples == 12 and passages.rows["vdd"]["accuracy"] is not None


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (two_kinds(9, 0), "every question was trained on"),
        ([row | {"answer": None} for row in two_kinds(9, 2)], "question 2-0 has no answer"),
        ([row | {"logits_blind": None} for row in two_kinds(9, 2)], "it has no `logits_blind`"),
        ([], ".*other.jsonl"),
    ],
)
def test_other_data_is_checked_before_any_work(tmp_path, tiny, rows, message):
    job = logits_job(tmp_path, tiny("bert"))
    with pytest.raises(InputError, match=f"transfer.other: {message}"):
        planned(job, {"transfer.other.val": write_rows(tmp_path / "other.jsonl", rows)})
