import json

import numpy as np
import pytest

import deconfound
from deconfound.errors import InputError
from deconfound.pipelines.methods import load_job
from tests.jobs import outcome_of, planned, table_of
from tests.systems.jobs import sound_job, system


@pytest.mark.parametrize("medium", ["video", "audio"])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_t5_multimodal_learns_what_only_a_medium_tells(tmp_path, tiny, medium, is_shuffled):
    job = sound_job(tmp_path, tiny, [medium], medium * is_shuffled)
    row = outcome_of(job | {"t5_multimodal": system(tiny, "t5", "vit")}).rows["t5_multimodal"]
    if is_shuffled:
        assert row["accuracy"] < 0.75 and row["context_gain/low"] <= 0
    else:
        assert row["accuracy"] > 0.9 and row["context_gain/low"] > 0


def test_t5_multimodal_reads_no_validation_label(tmp_path, tiny):
    job = sound_job(tmp_path, tiny, ["video"], clips=18)
    job["t5_multimodal"] = system(tiny, "t5", "vit", epochs=1)
    rows = [json.loads(line) for line in (tmp_path / "questions.jsonl").read_text().splitlines()]
    job["data"] = {split: str(tmp_path / f"{split}.jsonl") for split in ("train", "val")}
    (tmp_path / "train.jsonl").write_text("\n".join(map(json.dumps, rows[:12])))
    chances = []
    for answer in ("blue", "red"):
        (tmp_path / "val.jsonl").write_text(
            "\n".join(json.dumps(r | {"answer": answer}) for r in rows[12:])
        )
        chances.append(np.exp(-table_of(outcome_of(job))["t5_multimodal/nll"].to_numpy()))
    assert sum(chances) == pytest.approx([1] * 6)


def test_a_sweep_of_its_keys_minimises_its_own_loss(tmp_path, tiny):
    job = sound_job(tmp_path, tiny, ["video"], clips=18) | {
        "t5_multimodal": system(tiny, "t5", "vit", epochs=1)
    }
    swept = load_job(job).for_sweep(["t5_multimodal.learning_rate", "seed"])
    method, plan, engine = planned(swept.model_dump())
    fitted = method.fit(plan, engine)
    assert {point.phase for point in fitted.record.points} == {"t5_multimodal"}
    assert fitted.objective == min(point.metrics["holdout_loss"] for point in fitted.record.points)
    space = {"t5_multimodal.spans": {"choices": [1, 2]}, "calibrator.alpha": {"choices": [0, 1]}}
    with pytest.raises(InputError, match="one objective"):
        deconfound.sweep(job, space)
