"""Extraction: what is scored, what is left out, and what is done again."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import deconfound
from deconfound.errors import InputError
from tests.jobs import LOGGING_SCORER, extracted, read_lines
from tests.media import damaged_videos, write_sound, write_subtitles, write_video
from tests.simulated import write_rows


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """A function that gives the scorer's calls since it was last asked."""
    log = tmp_path / "calls.jsonl"
    monkeypatch.setenv("SCORER_LOG", str(log))

    def take():
        found = read_lines(log)
        log.unlink(missing_ok=True)
        return [(call["inputs"], call["asks"]) for call in found]

    return take


def rows_for(folder, videos=3):
    for v in range(videos):
        write_video(folder / f"{v}.mp4", 10 + 10 * v)
        write_subtitles(folder / f"{v}.vtt", f"talk {v}")
    return [
        {"question": f"q{v}{i}", "options": ["x", "y", "z"][: 2 + i], "answer": "A"}
        | {"video": f"{v}.mp4", "subtitles": f"{v}.vtt"}
        for i in range(2)
        for v in range(videos)
    ]


def job_for(folder, rows, **scorer):
    data = {"val": write_rows(folder / "q.jsonl", rows)}
    return {"method": "dcvc", "data": data, "scorer": {"model": LOGGING_SCORER, **scorer}}


def test_a_video_is_scored_once_and_rows_keep_their_order(tmp_path, calls):
    table, notes = extracted(job_for(tmp_path, rows_for(tmp_path)))
    assert sorted(calls()) == [([], 2), ([], 4), *[(["video", "subtitles"], 2)] * 3] and not notes
    assert table["id"].to_pylist() == [f"val-{i}" for i in range(6)]
    assert [len(row) for row in table["logp_full"].to_pylist()] == [2, 2, 2, 3, 3, 3]
    assert np.exp(table["logp_blind"][5].as_py()).sum() == pytest.approx(1)


def test_exactly_the_affected_work_is_done_again(tmp_path, calls, workspace, monkeypatch):
    (data := tmp_path / "data").mkdir()
    rows = rows_for(data)
    first, _ = extracted(job_for(data, rows))
    calls()
    rows[0]["answer"] = "B"
    relabelled, _ = extracted(job_for(data, rows), ["calibrator.alpha=2"])
    assert relabelled.drop_columns("answer") == first.drop_columns("answer") and calls() == []
    first = relabelled

    data = data.rename(tmp_path / "moved")
    monkeypatch.setenv(
        "DECONFOUND_WORKSPACE", shutil.move(workspace, str(tmp_path / "moved workspace"))
    )
    assert extracted(job_for(data, rows))[0] == first and calls() == []

    for change in (
        lambda: write_video(data / "1.mp4", 25),
        lambda: write_subtitles(data / "2.vtt", "new"),
    ):
        change()
        extracted(job_for(data, rows))
        assert calls() == [(["video", "subtitles"], 2)]
    rows[0]["question"] = "new"
    extracted(job_for(data, rows))
    assert calls() == [(["video", "subtitles"], 1), ([], 1)]
    extracted(job_for(data, rows, frames=2))
    assert calls() == [(["video", "subtitles"], 2)] * 3
    extracted(job_for(data, rows, instruction="Pick one."))
    assert len(calls()) == 5


def test_changed_weights_are_scored_again(tmp_path, tiny):
    import safetensors.torch

    model = shutil.copytree(tiny("llama"), tmp_path / "model")
    job = job_for(tmp_path, rows_for(tmp_path), model=str(model))
    before, _ = extracted(job)
    weights = safetensors.torch.load((model / "model.safetensors").read_bytes())
    safetensors.torch.save_file({k: 2 * v for k, v in weights.items()}, model / "model.safetensors")
    assert before["inputs"][0].as_py() == ["subtitles"]
    assert extracted(job)[0]["logp_full"] != before["logp_full"]


@pytest.mark.parametrize("damage", [lambda b: b[:-40], lambda b: b[:60] + bytes(40) + b[100:]])
def test_a_damaged_shard_is_computed_again(tmp_path, calls, workspace, damage):
    job = job_for(tmp_path, rows_for(tmp_path))
    first, _ = extracted(job)
    calls()
    (shard,) = workspace.glob("scores/*/*.parquet")
    shard.write_bytes(damage(shard.read_bytes()))
    assert extracted(job)[0] == first and len(calls()) == 5


def test_bad_videos_are_named_and_the_good_ones_scored(tmp_path, calls):
    bad = [*damaged_videos(tmp_path), str(tmp_path / "gone.mp4")]
    rows = rows_for(tmp_path) + [
        {"question": "q", "options": ["x", "y"], "video": file} for file in bad
    ]
    Path(tmp_path, "0.vtt").unlink()
    table, notes = extracted(job_for(tmp_path, rows), ["data.max_missing=0.5"])
    assert [error.split(":")[0] for error in table["error"].to_pylist()] == [""] * 6 + bad
    assert [row is None for row in table["logp_full"].to_pylist()] == [False] * 6 + [True] * 6
    assert (
        "Left out 6 questions:" in notes
        and "2 questions have no subtitles and were scored without." in notes
    )
    with pytest.raises(
        InputError, match="6 of 12 questions cannot be used, above the limit of 15%"
    ):
        extracted(job_for(tmp_path, rows))

    findings = deconfound.check(job_for(tmp_path, rows))
    assert not findings.can_run and all(file in str(findings) for file in bad)


def test_too_many_missing_files_stop_the_job_before_a_model_loads(tmp_path, calls):
    job = job_for(tmp_path, rows_for(tmp_path))
    (tmp_path / "1.mp4").unlink()
    with pytest.raises(InputError, match=r"2 of 6 questions .*1\.mp4: no such file"):
        deconfound.extract(job)
    assert calls() == []


def test_nothing_is_scored_blind_unasked(tmp_path, tiny):
    rows = [{"question": "q", "options": ["x", "y"], "video": write_video(tmp_path / "v.mp4")}]
    for scorer, message in (
        ({"model": tiny("llama")}, "every score would be blind"),
        ({"model": tiny("llama"), "inputs": ["video"]}, "does not take video"),
        ({"model": tiny("llama"), "inputs": ["subtitles"]}, "none was found"),
        ({"model": str(tmp_path)}, "has no config.json"),
    ):
        with pytest.raises(InputError, match=message):
            extracted(job_for(tmp_path, rows, **scorer))


def test_sound_comes_from_its_file_or_from_the_video(tmp_path):
    rows = [
        {"audio": write_sound(tmp_path / "a.wav")},
        {"video": write_video(tmp_path / "loud.mp4", tone=True)},
        {"video": write_video(tmp_path / "silent.mp4")},
    ]
    rows = [row | {"question": "q", "options": ["x", "y"]} for row in rows]
    table, notes = extracted(job_for(tmp_path, rows, inputs=["audio"]))
    assert table["inputs"].to_pylist() == [["audio"], ["audio"], []]
    assert "1 questions have no audio and were scored without." in notes


def test_whisper_hears_only_the_clips_without_subtitles(tmp_path, workspace):
    import pyarrow.parquet as pq

    rows = rows_for(tmp_path)[:3]
    for v in (0, 1):
        write_video(tmp_path / f"{v}.mp4", 10 + v, tone=True)
    for v in (1, 2):
        (tmp_path / f"{v}.vtt").unlink()
    table, _ = extracted(
        job_for(tmp_path, rows, inputs=["subtitles"], transcriber="openai/whisper-tiny")
    )
    heard = pq.read_table(next(workspace.glob("transcripts/*/*.parquet")))["text"].to_pylist()
    assert len(heard) == 2 and heard[0] and not heard[1]  # Whisper has a word even for a tone
    assert table["inputs"].to_pylist() == [["subtitles"], ["subtitles"], []]


def test_check_lists_each_fault_with_what_a_run_does(tmp_path):
    rows = [row | {"id": "same", "options": ["x", "x"]} for row in rows_for(tmp_path)]
    job = job_for(tmp_path, rows[:2])
    job["data"]["train"] = write_rows(tmp_path / "train.jsonl", rows)
    text = str(deconfound.check(job))
    for expected in (
        "train: 6 questions in 3 groups; answers: A 100%",
        "5 repeat an id",
        "6 repeat an option",
        "2 videos or images are in both train and val",
        "2 val questions are also asked in train",
        "Nothing here would stop a run.",
    ):
        assert expected in text


def test_scoring_in_a_notebook(tmp_path, tiny):
    rows = [
        row | {"video": str(tmp_path / row["video"]), "subtitles": ""}
        for row in rows_for(tmp_path, 4)
    ]
    rows[0]["video"] = "gone.mp4"
    scores = deconfound.score_questions(rows, tiny("smolvlm"), {"scorer.frames": 2}, quiet=True)
    assert np.isnan(scores.logp_full[0]).all() and "gone.mp4" in scores.errors[0]
    np.testing.assert_allclose(np.exp(scores.logp_full[1:]).sum(1), 1)
    assert not np.allclose(scores.logp_full[1:], scores.logp_blind[1:])
