"""DDNet with pretrained models, and on Ray."""

import json
from itertools import islice
from pathlib import Path

import av
import pytest

import deconfound
from deconfound.data.drawn.events import draw_events
from deconfound.pipelines.ddnet import method as ddnet
from deconfound.pipelines.ddnet.predict import predict
from deconfound.pipelines.job import changed
from deconfound.pipelines.method import PredictionRequest
from deconfound.pipelines.methods import load_job
from deconfound.runtime.engine import Engine
from deconfound.runtime.workspace import Workspace
from testbed.planted_routes import planted_shares, study_job
from tests.ddnet.tiny import tiny_job

pytestmark = pytest.mark.slow

# Frames of the clip in which a person is in view.
FRAMES = {"train": (80, 100, 140, 330, 370), "val": (180, 410)}
SENTENCES = {
    "before": ["walk into the room"],
    "intent": ["look at the table"],
    "after": ["leave the room"],
}


def test_real_frames_go_through_detection_training_and_generation(real_data, tmp_path):
    with av.open(real_data / "clips" / "one-by-one-person-detection.mp4") as clip:
        for number, frame in enumerate(islice(clip.decode(video=0), 420)):
            if any(number in numbers for numbers in FRAMES.values()):
                frame.to_image().save(tmp_path / f"{number}.jpg")
    for split, numbers in FRAMES.items():
        inputs = {"event": "1 stands by a table", "place": "in an office"}
        records = [{"img_fn": f"{number}.jpg", **inputs, **SENTENCES} for number in numbers]
        (tmp_path / f"{split}_annots.json").write_text(json.dumps(records))
    job = {
        "method": "ddnet",
        "data": {"root": str(tmp_path), "images": str(tmp_path), "max_missing": 0},
        "regions": {"detector": "facebook/detr-resnet-50", "size": 300},
        "bias": {"layers": 1, "width": 32, "epochs": 2},
        "ddnet": {"backbone": "distilbert/distilgpt2"},
        "train": {"epochs": 4, "batch_size": 1, "learning_rate": 3e-4},
    }
    engine = Engine(Workspace.open())
    plan = ddnet.prepare(load_job(job), engine.workspace)
    table, _ = ddnet.DDNET.extract(plan, engine)
    outcome = ddnet.run(plan, engine)

    for row in table.to_pylist():
        assert row["names"][0] == "person"
        assert len(row["features"]) == 2048 * (1 + len(row["names"]))
    for entry in json.loads(outcome.files["generations.json"]):
        assert entry["generations"] == SENTENCES[entry["inference_relation"]]


def test_the_bias_scores_find_the_planted_modality_and_use_the_regions(tmp_path):
    draw_events(tmp_path / "data", train=800, val=10)
    shorter = ["train.epochs=1", "train.batch_size=64", "bias.epochs=6"]
    job = changed(study_job(tmp_path, "learned", seed=0), shorter)
    engine = Engine(Workspace.open())
    found = planted_shares(ddnet.prepare(job, engine.workspace), engine)
    assert found["equation 3, on events unseen by the bias models"] > 0.6, found
    assert found["equation 3, where the cue is in the image"] > 0.5, found


def test_two_workers_on_ray_train_and_generate_and_log_to_mlflow(tmp_path, store):
    job = tiny_job(tmp_path)
    workers = ["train.workers=2", "extract.workers=2", "train.accumulation=2"]
    result = deconfound.run(job, workers, out=tmp_path / "out", quiet=True)

    logged = store.get_run(result.run_id).data.metrics
    assert logged["val/ddnet/bleu2"] == result.rows["ddnet"]["bleu2"]
    assert sum(
        logged[f"routes/reference/{m}"] for m in ("image", "event", "place")
    ) == pytest.approx(1)
    assert len(store.list_artifacts(result.run_id, "confounders")) == 3
    curve = store.get_metric_history(result.run_id, "by_epoch/ddnet/holdout_loss")
    assert logged["holdout_loss"] < max(point.value for point in curve)

    # The same model writes the same sentences in this process, with no Ray.
    engine = Engine(Workspace.open(tmp_path / "elsewhere"))
    file = str(tmp_path / "data" / "val_annots.json")
    request = PredictionRequest(f"{result.out}/model", {}, file, "visualcomet", {})
    text = predict(load_job(job), request, engine).text
    assert text == Path(result.out, "generations.json").read_text()
