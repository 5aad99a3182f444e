"""`doctor`, on one embedded cluster. tests/runtime/ray/test_cluster.py has the unusable GPU."""

import re
import shutil

import pytest

import deconfound
from deconfound import hub
from deconfound.runtime import health
from deconfound.runtime.ray.cluster import connect
from tests.ddnet.tiny import tiny_job
from tests.jobs import LOGGING_SCORER, ROOT, cli, clips_job, logits_job, runs, write_job


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT))
        patch.setenv("SCORER_SECONDS", "0.1")
        with connect():
            yield


def report_on(job, overrides=()):
    diagnosis = deconfound.doctor(job, overrides, quiet=True)
    assert diagnosis.can_run, str(diagnosis)
    return str(diagnosis)


def test_an_unwritable_workspace_fails_with_its_remedy(tmp_path):
    (tmp_path / "file").touch()
    output = cli("doctor", env={"DECONFOUND_WORKSPACE": str(tmp_path / "file/inside")}, status=1)
    assert re.search("failed +Cannot write .* Set DECONFOUND_WORKSPACE", output)


def test_a_node_that_lacks_a_model_or_the_room_for_one_fails(tmp_path):
    (absent,) = health.check_models([hub.Pinned(str(tmp_path / "model"), "", {})])
    assert absent.status == "failed" and "a folder that nodes share" in absent.text
    free = shutil.disk_usage(tmp_path).free
    found = [health.check_disk("it", str(tmp_path / "new"), "X", n) for n in (free - 1e9, 2 * free)]
    assert [check.status for check in found] == ["warning", "failed"]


@pytest.mark.slow
@pytest.mark.usefixtures("cluster")
class TestOnRay:
    def test_a_sound_job_passes_with_an_estimate_and_leaves_nothing(
        self, tmp_path, tiny, store, workspace
    ):
        report = report_on(clips_job(tmp_path, LOGGING_SCORER, tiny("bert"), clips=1500 // 5))
        assert "every stage, training included" in report and "peak memory was" in report
        count, unit = re.search(r"whole job would take about (\d+) (s|minutes)", report).groups()
        # The scorer sleeps 0.1 s for each clip, and the sample has under a tenth of them.
        assert 30 <= int(count) * (1 if unit == "s" else 60) <= 600
        assert not runs(store) and not (workspace / "scores").exists()

    def test_tuning_folds_ddnet_and_a_job_that_only_extracts_pass(self, tmp_path, tiny, store):
        job = clips_job(tmp_path / "clips", tiny("video_llava"), tiny("bert"), clips=16)
        tuning = ["scorer.lora={rank: 2}", "evaluate.conditions=[other_context]"]
        assert "training included" in report_on(job, tuning)
        assert "through extraction" in report_on(job | {"data": {"val": job["data"]["train"]}})
        folded = logits_job(tmp_path, tiny("bert"))
        assert "training included" in report_on(folded, ["data.val=null", "data.folds=5"])
        assert "Java" in report_on(tiny_job(tmp_path / "ddnet"))

    def test_what_a_run_would_trip_on_is_caught(self, tmp_path, tiny, store, monkeypatch):
        job = clips_job(tmp_path, LOGGING_SCORER, tiny("bert"))

        def failure(*overrides):
            (only,) = deconfound.doctor(job, overrides, quiet=True).failures
            return only

        (tmp_path / "empty").mkdir()
        assert "has no config.json" in failure(f"calibrator.encoder={tmp_path}/empty")
        assert "can never start" in failure("train.gpus=64")
        assert "loss is not finite" in failure("calibrator.head_learning_rate=1e37")
        with monkeypatch.context() as patch:
            patch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:9")
            assert "no server answers" in failure()
        (tmp_path / "clips/000.mp4").write_bytes(b"not a video")
        assert "000.mp4" in failure("data.max_missing=0")
        assert re.search(
            r"warning .*000\.mp4", report_on(write_job(tmp_path, job), ["data.max_missing=0.5"])
        )
