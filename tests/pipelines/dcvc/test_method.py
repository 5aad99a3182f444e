"""Whole DCVC runs, with the stages in this process."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas
import pyarrow.parquet as pq
import pytest

import deconfound
from deconfound.errors import InputError
from deconfound.runtime.engine import Engine
from tests.jobs import (
    LOGGING_SCORER,
    MINILM,
    children,
    clips_job,
    logits_job,
    outcome_of,
    planned,
    read_lines,
    run_here,
    runs,
)
from tests.media import write_subtitles, write_video
from tests.questions import write_socialiq
from tests.simulated import two_kinds, write_rows, write_two_kinds

DEFAULT_FROZEN = {"method": "dcvc", "calibrator": {"encoder": MINILM, "freeze_encoder": True}}


def test_it_keeps_a_prior_that_helps_and_drops_one_that_misleads(tmp_path):
    """The paper's central claim, under default settings."""
    rows = outcome_of(DEFAULT_FROZEN | {"data": write_two_kinds(tmp_path, 3000, 3000)}).rows
    val = two_kinds(3000, 1)
    labels = np.array(["ABCD".index(row["answer"]) for row in val])
    full, blind = (np.array([row[key] for row in val]) for key in ("logits_full", "logits_blind"))
    fixed = max(((full - a * blind).argmax(1) == labels).mean() for a in np.linspace(-1, 2, 61))
    ideal = (np.array([row["ideal"] for row in val]) == labels).mean()
    assert rows["dcvc"]["accuracy"] > max(fixed, ideal - 0.03)


def test_on_mmbench_it_lowers_the_nll_and_keeps_the_accuracy(real_data):
    data = {split: str(real_data / f"mmbench/{split}.jsonl") for split in ("train", "val")}
    outcome = outcome_of(DEFAULT_FROZEN | {"data": data})
    raw, dcvc = outcome.rows["raw"], outcome.rows["dcvc"]
    assert raw["accuracy"] == 946 / 1299 and dcvc["nll"] < raw["nll"] and dcvc["vs_raw/high"] >= 0
    assert dcvc["sets/coverage/low"] <= 0.9 <= dcvc["sets/coverage/high"]
    assert outcome.rows["vdd"]["accuracy"] is None and "prior is unknown" in outcome.notes[-1]


@pytest.mark.parametrize("frozen", [True, False])
def test_predictions_follow_the_seed_and_not_the_validation_labels(
    tmp_path, tiny, monkeypatch, frozen
):
    job = logits_job(tmp_path, tiny("bert"), train=80, val=20)
    val = read_lines(job["data"]["val"])

    def predictions(name, rows, seed=0):
        monkeypatch.setenv("DECONFOUND_WORKSPACE", str(tmp_path / name))  # nothing is reused
        write_rows(job["data"]["val"], rows)
        return outcome_of(job, {"seed": seed, "calibrator.freeze_encoder": frozen}).files[
            "predictions.jsonl"
        ]

    first = predictions("first", val)
    assert predictions("relabelled", [row | {"answer": "D"} for row in val]) == first
    assert predictions("unlabelled", [row | {"answer": None} for row in val]) == first
    assert predictions("reseeded", val, seed=1) != first


def test_validation_rows_are_never_trained_on(tmp_path, tiny):
    job = logits_job(tmp_path, tiny("bert"))
    write_rows(job["data"]["train"], two_kinds(200, 0) + two_kinds(10, 1))
    _, plan, _ = planned(job)
    assert (
        len(plan.scoring.questions) == 260
        and "10 training rows repeat a validation row" in plan.scoring.notes[0]
    )


def test_what_mlflow_and_the_output_folder_hold(tmp_path, tiny, store):
    job, out = logits_job(tmp_path, tiny("bert")), tmp_path / "out"
    write_rows(job["data"]["val"], [row | {"category": "<b>why?</b>"} for row in two_kinds(60, 1)])
    result = run_here(job, out, ["vcda.rounds=2", f"data.test={job['data']['val']}"])
    metrics = json.loads((out / "metrics.json").read_text())
    assert metrics == {"run_id": result.run_id, "examples": 60, "rows": result.rows}
    predictions = read_lines(out / "predictions.jsonl")
    right = [
        p["prediction"] == "ABCD".index(r["answer"])
        for p, r in zip(predictions, two_kinds(60, 1), strict=True)
    ]
    assert np.mean(right) == result.rows["dcvc"]["accuracy"]
    assert [p["prediction"] for p in read_lines(out / "test_predictions.jsonl")] == [
        p["prediction"] for p in predictions
    ]
    report = (out / "report.html").read_text()
    assert "why?" in report and "<b>why?" not in report and "://" not in report
    assert str(tmp_path) not in report

    run = store.get_run(result.run_id)
    assert (
        run.info.status == "FINISHED"
        and run.data.metrics["val/dcvc/nll"] == result.rows["dcvc"]["nll"]
    )
    assert {
        "vcda.noise",
        "train.learning_rate",
        "fingerprint",
        "revision.encoder",
        "version.torch",
    } <= set(run.data.params)
    assert sorted(
        m.step for m in store.get_metric_history(result.run_id, "by_epoch/round_2/holdout_loss")
    ) == [0, 1, 2, 3, 4]
    assert {"report.html", "model", "job.yaml"} <= {
        a.path for a in store.list_artifacts(result.run_id)
    }
    first, second = children(store, result.run_id)
    assert second.data.metrics["holdout_nll_before"] == first.data.metrics["holdout_nll_after"]
    losses = [
        first.data.metrics["holdout_nll_before"],
        *(r.data.metrics["holdout_nll_after"] for r in (first, second)),
    ]
    losses.append(run.data.metrics["holdout/recombined/nll"])
    assert run.data.metrics["holdout/dcvc/nll"] == min(losses)
    folder = Path(store.download_artifacts(first.info.run_id, "", str(tmp_path)))
    kept = len(pq.read_table(folder / "kept_samples.parquet"))
    assert (
        0
        < kept
        == first.data.metrics["kept"]
        == pandas.read_csv(folder / "flip_table.csv")["kept"].sum()
    )
    assert (folder / "filter_confidence.png").read_bytes().startswith(b"\x89PNG")

    run_here(job, out)
    assert not (out / "test_predictions.jsonl").exists()


def test_a_repeated_run_does_no_work_even_in_a_moved_workspace(
    tmp_path, tiny, store, workspace, monkeypatch
):
    job = clips_job(tmp_path / "clips", tiny("smolvlm"), tiny("bert"))
    first = run_here(job, None)
    moved = shutil.move(workspace, tmp_path / "moved")
    for name in ("_compute", "train"):
        monkeypatch.setattr(f"deconfound.runtime.ray.engine.RayEngine.{name}", pytest.fail)
    monkeypatch.setenv("DECONFOUND_WORKSPACE", str(moved))
    (moved / "mlflow.db").touch()
    second = deconfound.run(job, quiet=True)
    assert second.rows == first.rows and not workspace.exists()
    shutil.rmtree(moved / "runs")
    assert deconfound.compare([first.run_id, second.run_id]).examples == first.examples


def test_a_changed_label_trains_again_and_a_changed_noise_keeps_the_first_phase(
    tmp_path, tiny, workspace
):
    job = logits_job(tmp_path, tiny("bert"))

    def fitted(*overrides):
        method, plan, engine = planned(job, overrides)
        method.fit(plan, engine)
        return [len(list((workspace / kind).iterdir())) for kind in ("features", "calibrators")]

    assert fitted() == [1, 2] and fitted("vcda.noise=logistic") == [1, 3]
    rows = two_kinds(200, 0)
    write_rows(
        job["data"]["train"],
        [rows[0] | {"answer": "A" if rows[0]["answer"] != "A" else "B"}, *rows[1:]],
    )
    assert fitted() == [1, 5]


def test_outputs_never_replace_a_users_file(tmp_path, tiny):
    job = logits_job(tmp_path, tiny("bert"))
    (tmp_path / "job.yaml").write_text("mine")
    with pytest.raises(InputError, match=r"has its own job\.yaml"):
        deconfound.run(job, out=tmp_path)
    with pytest.raises(InputError, match="one of the job's inputs"):
        deconfound.extract(job, out=job["data"]["val"])


def test_a_failed_run_is_marked_with_its_cause(tmp_path, tiny, store):
    with pytest.raises(deconfound.DeconfoundError, match="not finite"):
        run_here(logits_job(tmp_path, tiny("bert")), None, ["calibrator.head_learning_rate=1e37"])
    (run,) = runs(store)
    assert run.info.status == "FAILED" and "not finite" in run.data.tags["error"]


def subtitled_clips(folder, tiny, scorer):
    job = clips_job(folder, scorer, tiny("bert"))
    for clip in range(10):
        write_subtitles(folder / f"subtitles/{clip:03}.vtt", "the sky " * (clip + 1))
    job["data"]["subtitles"] = str(folder / "subtitles")
    return job


def test_every_row_and_condition(tmp_path, tiny):
    job = subtitled_clips(tmp_path, tiny, tiny("video_llava"))
    conditions = ["video", "subtitles", "other_context", "shuffled"]
    job["evaluate"] = {
        "conditions": conditions,
        "pride": True,
        "paper_head": True,
        "reader": tiny("t5"),
    }
    (tmp_path / "clips/000.mp4").write_bytes(b"")
    outcome = outcome_of(job)
    assert list(outcome.rows) == [
        *("raw", "blind", "temperature", "vdd", "vdd_contrastive", "batch_calibration", "pride"),
        *("text_only", "reader", "paper", "dc", "dc_vcda"),
        *("prior", "deconfounded", "recombined", "dcvc"),
    ]
    raw = outcome.rows["raw"]
    assert raw["context_gain"] == pytest.approx(raw["accuracy"] - raw["given/other_context"])
    assert raw["given/blind"] == outcome.rows["blind"]["accuracy"]
    assert all(f"given/{condition}" in outcome.rows["dcvc"] for condition in conditions)
    assert outcome.rows["text_only"]["context_gain"] == 0
    assert len(pandas.read_csv(io.BytesIO(outcome.files["left_out.csv"]))) == 4


def test_lora_tunes_the_scorer_on_questions_that_the_calibrator_never_sees(tmp_path, tiny, store):
    job = clips_job(tmp_path / "clips", tiny("video_llava"), tiny("bert"), clips=16)
    write_rows(
        job["data"]["train"], [row | {"answer": "B"} for row in read_lines(job["data"]["train"])]
    )
    job["scorer"]["lora"] = {"rank": 4, "epochs": 3, "learning_rate": 0.01}
    method, plan, engine = planned(job)
    tuning = {question.group for question in plan.scoring.questions if question.split == "lora"}
    tuned, _ = method.extract(plan, engine)
    assert len(tuning) == 6 and not tuning & set(tuned["group"].to_pylist()) and len(tuned) == 40
    result = run_here(job, tmp_path / "out")
    assert result.rows["raw"]["nll"] < outcome_of(job, ["scorer.lora=null"]).rows["raw"]["nll"]
    assert_predict_repeats_the_run(tmp_path / "out", job["data"]["train"])


@pytest.fixture(autouse=True)
def predict_here(monkeypatch):
    def engine(workspace, listener, verbose):
        return Engine(workspace, listener)

    monkeypatch.setattr("deconfound.commands.predict.RayEngine", engine)


def assert_predict_repeats_the_run(out, data):
    made = deconfound.predict(out, data, quiet=True)
    by_id = {row["id"]: row["probabilities"] for row in map(json.loads, made.text.splitlines())}
    for row in read_lines(out / "predictions.jsonl"):
        np.testing.assert_allclose(by_id[row["id"]], row["probabilities"], atol=1e-5)


@pytest.mark.parametrize(
    "changes", [[], ["calibrator.freeze_encoder=false", "calibrator.head=paper"]]
)
def test_a_saved_calibrator_gives_the_runs_answers_wherever_it_is_loaded(
    tmp_path, tiny, store, changes
):
    import mlflow.pyfunc

    encoder = shutil.copytree(tiny("bert"), tmp_path / "encoder")
    job, out = logits_job(tmp_path, str(encoder), train=80, val=20), tmp_path / "out"
    result = run_here(job, out, changes)
    expected = [row["probabilities"] for row in read_lines(out / "predictions.jsonl")]
    train, val = (
        pandas.read_json(job["data"][split], lines=True, precise_float=True)
        for split in ("train", "val")
    )
    columns = [val[name] for name in ("question", "options", "logits_full", "logits_blind")]

    settings = {key: job[key] for key in ("calibrator", "train", "vcda")}
    settings |= dict(change.split("=") for change in changes)
    answers = train["answer"].map("ABCD".index)
    fitted = deconfound.fit_calibrator(
        train["question"], train["options"], answers, train["logits_full"], train["logits_blind"],
        groups=[f"0-{i}" for i in range(80)], overrides=settings, quiet=True,
    )  # fmt: skip
    np.testing.assert_allclose(fitted.predict(*columns), expected, atol=1e-5)

    shutil.rmtree(encoder)
    assert_predict_repeats_the_run(out, job["data"]["val"])
    np.testing.assert_allclose(
        deconfound.load_model(result.run_id).predict(*columns), expected, atol=1e-5
    )
    mlflow.set_tracking_uri(store.tracking_uri)
    try:
        model = mlflow.pyfunc.load_model(f"runs:/{result.run_id}/model")
    finally:
        mlflow.set_tracking_uri(None)
    np.testing.assert_allclose(model.predict(val)["probabilities"].tolist(), expected, atol=1e-5)


def test_a_submission_answers_every_question(tmp_path, tiny, store):
    data = write_socialiq(tmp_path, videos=6)
    for i, name in enumerate(f"-{split}{v}" for split in ("train", "val") for v in range(6)):
        write_video(tmp_path / f"video/{name}.mp4", 4 + i)
        write_subtitles(tmp_path / f"transcript/{name}.vtt", name)
    job = logits_job(tmp_path, tiny("bert")) | {"data": data, "scorer": {"model": LOGGING_SCORER}}
    run_here(job, tmp_path / "out")
    (tmp_path / "video/-val0.mp4").unlink()
    (tmp_path / "video/-val1.mp4").write_bytes(b"broken")
    rows = [
        {k: v for k, v in row.items() if k != "answer_idx"}
        for row in read_lines(tmp_path / "qa/qa_val.json")
    ]
    test = write_rows(tmp_path / "qa/qa_test.json", rows)
    made = deconfound.predict(
        tmp_path / "out", test, out=tmp_path / "s.json", format="socialiq", quiet=True
    )
    submitted, run = read_lines(tmp_path / "s.json"), read_lines(tmp_path / "out/predictions.jsonl")
    answers = [row.pop("answer_idx") for row in submitted]
    assert submitted == rows and answers[6:] == [row["prediction"] for row in run[6:]]
    assert "6 questions were answered without their media:" in made.notes
    with pytest.raises(InputError, match="3 of 18 questions"):
        deconfound.predict(tmp_path / "out", test, quiet=True)


def test_the_official_test_file_gives_a_whole_submission(tmp_path, tiny, store, real_data):
    root = real_data / "socialiq2"
    job = logits_job(tmp_path, tiny("bert"))
    job["data"] = {"format": "socialiq", "root": str(root), "limit": 100}
    job["scorer"] = {"model": LOGGING_SCORER, "inputs": ["subtitles"]}
    run_here(job, tmp_path / "out")
    test = root / "qa/qa_test.json"
    made = deconfound.predict(tmp_path / "out", test, format="socialiq", quiet=True)
    submitted = [json.loads(line) for line in made.text.splitlines()]
    assert {row.pop("answer_idx") for row in submitted} == {0, 1, 2, 3}
    assert submitted == read_lines(test) and made.count == 1715


def test_compare_uses_shared_examples_and_averages_seeds(tmp_path, tiny, store):
    job = logits_job(tmp_path, tiny("bert")) | {"name": "sim"}
    results = [run_here(job, tmp_path / f"seed{seed}", {"seed": seed}) for seed in (0, 1)]
    same = deconfound.compare([tmp_path / "seed0", results[1].run_id], rows=["dcvc"])
    mean = 50 * sum(result.rows["dcvc"]["accuracy"] for result in results)
    assert same.table[-1][0] == "sim, mean of 2 seeds" and same.table[-1][2].startswith(
        f"{mean:.2f} ±"
    )
    assert len(same.notes) == 1 and same.render("latex").startswith(r"\begin{tabular}")

    fewer = run_here(job, tmp_path / "fewer", ["data.limit=40"])
    mixed = deconfound.compare([tmp_path / "seed0", tmp_path / "fewer"], rows=["raw"])
    assert mixed.examples == 40 and "data differ" in mixed.notes[1]
    assert mixed.table[1][2].startswith(f"{100 * fewer.rows['raw']['accuracy']:.2f} [")
