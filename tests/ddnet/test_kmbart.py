import json

import numpy as np
import pytest

import deconfound
from deconfound.data.drawn.events import scenes, write_scenes
from deconfound.errors import InputError
from testbed.drawn_models import write_bart
from tests.ddnet.tiny import tiny_job
from tests.jobs import outcome_of

pytestmark = pytest.mark.usefixtures("without_java")


def kmbart_job(folder, is_shuffled=False, captions=160, **kmbart):
    """Only the captions for pretraining, and the validation events, have anyone hiding things."""
    job, data = tiny_job(folder, 1, 1, 0), folder / "data"
    drawn = {split: scenes(400, split, 0, use="unrelated") for split in ("train", "val", "more")}
    write_scenes(data, "train", [s for s in drawn["train"] if s.activity != "hiding"][:30], 0)
    write_scenes(data, "val", [s for s in drawn["val"] if s.activity == "hiding"][:8], 0)
    write_scenes(data, "more", more := drawn["more"][:captions], 0)
    records = json.loads((file := data / "more_annots.json").read_text())
    order = np.random.default_rng(0).permutation(len(more)) if is_shuffled else range(len(more))
    labels = [
        {relation: records[i][relation] for relation in ("before", "intent", "after")}
        | {"attributes": [[3, more[i].colour]], "relations": [[1, 3, str(more[i].actor == 1)]]}
        for i in order
    ]
    file.write_text(json.dumps([a | b for a, b in zip(records, labels, strict=True)]))
    job["ddnet"] |= {
        "backbone": write_bart(folder / "bart"),
        "routing": "none",
        "lengths": {"place": 0},
    }
    job["train"] = {"epochs": 1, "batch_size": 8, "learning_rate": 1e-3}
    job["evaluate"] = {"ranked_events": 0}
    budget = {
        "captions": str(file),
        "threshold": None,
        "epochs": 12,
        "batch_size": 8,
        "learning_rate": 1e-2,
    }
    return job | {"kmbart": budget | kmbart}


def pretraining_losses(outcome):
    return [point.metrics for point in outcome.record.points if point.phase == "pretraining"]


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_kmbart_learns_what_only_its_pretraining_tells(tmp_path, is_shuffled):
    outcome = outcome_of(kmbart_job(tmp_path, is_shuffled))
    verbs = {"before": "steal", "intent": "keep", "after": "return"}
    entries = json.loads(outcome.files["generations.json"])
    right = np.mean([verbs[e["inference_relation"]] in e["generations"][0] for e in entries])
    first, *_, last = pretraining_losses(outcome)
    assert right < 0.7 if is_shuffled else right > 0.9
    for task in ("ap", "rp"):
        assert (last[f"holdout_{task}_loss"] < 0.7 * first[f"holdout_{task}_loss"]) != is_shuffled
    for task in ("mlm", "mrm"):
        assert last[f"holdout_{task}_loss"] < 0.7 * first[f"holdout_{task}_loss"]


def test_kmbarts_filter_drops_what_the_baseline_finds_unlikely(tmp_path):
    job = kmbart_job(tmp_path, captions=20, threshold=3.5, epochs=1, tasks=["kcg"])
    job["train"] = {"epochs": 10, "batch_size": 8, "learning_rate": 1e-2}
    records = json.loads((tmp_path / "data/more_annots.json").read_text())
    mixed = {
        "before": ["nearby while busy stands in", "buy the ball by the stove"],
        "intent": [],
        "after": [],
    }
    records = [record | mixed for record in records]
    records.append(json.loads((tmp_path / "data/val_annots.json").read_text())[0])
    (tmp_path / "data/more_annots.json").write_text(json.dumps(records))
    notes = outcome_of(job).notes
    assert "KM-BART's filter kept 20 of 40 commonsense sentences." in notes
    assert any(note.startswith("1 captions of holdout, validation") for note in notes)


def test_kmbart_takes_sentences_from_a_generator_and_goes_with_the_intervention(
    tmp_path, workspace
):
    job = kmbart_job(tmp_path, captions=1, epochs=1)
    job["kmbart"] |= {
        "captions": None,
        "generator": "google/flan-t5-small",
        "prompt": "{relation} of: {caption}",
    }
    outcome = outcome_of(job, {"ddnet.routing": "learned", "evaluate.baseline": True})
    assert (
        len(list(workspace.glob("pretrained/*"))) == len(list(workspace.glob("commonsense/*"))) == 1
    )
    assert (
        "confounders/event" in outcome.record.metrics
        and "confounders/place" not in outcome.record.metrics
    )
    assert pretraining_losses(outcome)[0]["holdout_kcg_loss"] > 0
    for name, contents in outcome.files.items():
        (tmp_path / "out" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "out" / name).write_bytes(contents)
    events = [{"event": "1 is busy mending something", "place": p} for p in ("in a garden", "")]
    first, second = deconfound.load_model(tmp_path / "out/model").generate(events)
    assert first == second


def test_kmbart_refuses_a_causal_backbone_and_malformed_labels(tmp_path):
    job = kmbart_job(tmp_path, captions=20)
    with pytest.raises(InputError, match="needs an encoder-decoder model"):
        outcome_of(job, {"ddnet.backbone": str(tmp_path / "backbone")})
    file = tmp_path / "data/more_annots.json"
    file.write_text(file.read_text().replace('"attributes": [[3, ', '"attributes": [["box", '))
    with pytest.raises(InputError, match=r"more_annots\.json, event 0: give `attributes`"):
        outcome_of(job)
