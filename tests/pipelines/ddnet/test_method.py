import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest

from deconfound.commands import outputs
from deconfound.data.events import RELATIONS
from deconfound.ddnet.objective import SentenceObjective
from deconfound.ddnet.regions import RegionExtractor
from deconfound.errors import InputError
from deconfound.evaluation import captions_files
from deconfound.pipelines.ddnet import check as ddnet_check
from deconfound.pipelines.ddnet import method as ddnet
from deconfound.pipelines.ddnet import predict as ddnet_predict
from deconfound.pipelines.ddnet.bias import BiasStage
from deconfound.pipelines.method import PredictionRequest
from deconfound.pipelines.methods import load_job
from deconfound.runtime.engine import Engine
from deconfound.runtime.records import Point, Step
from deconfound.runtime.workspace import Workspace
from tests.ddnet.tiny import tiny_job


class Bench:
    """A tiny job with its own copy of the data, run without Ray."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.job, self.events = folder, tiny_job(folder), []
        self.job["train"] |= {"epochs": 3, "batch_size": 4}
        self.images = folder / "data" / "images"
        self.use("workspace")

    def use(self, workspace: str) -> None:
        self.engine = Engine(Workspace.open(self.folder / workspace), self.events.append)

    def plan(self, *overrides):
        self.events.clear()
        return ddnet.prepare(load_job(self.job, overrides), self.engine.workspace)

    def run(self, *overrides):
        return ddnet.run(self.plan(*overrides), self.engine)

    def fit(self, *overrides):
        return ddnet.fit(self.plan(*overrides), self.engine)

    def save(self, name, *overrides) -> str:
        plan = self.plan(*overrides)
        outputs.write(
            str(self.folder / name), outputs.assemble(plan, ddnet.run(plan, self.engine), "id")
        )
        return str(self.folder / name)

    def edit(self, file, change) -> None:
        path = self.folder / "data" / file
        contents = json.loads(path.read_text())
        change(contents)
        path.write_text(json.dumps(contents))

    @property
    def trained(self) -> set[str]:
        return {event.phase for event in self.events if isinstance(event, Point)}


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda _: None)  # METEOR's Java takes seconds to start
    return Bench(tmp_path)


def test_a_run_gives_metrics_generations_tables_and_a_report_and_a_second_does_nothing(bench):
    out = Path(bench.save("out", "evaluate.baseline=true", "ddnet.confounders=4"))
    assert bench.trained == {"bias_image", "bias_event", "bias_place", "baseline", "ddnet"}
    outcome = bench.run("evaluate.baseline=true", "ddnet.confounders=4")
    assert not [event for event in bench.events if isinstance(event, Point | Step)]

    assert list(outcome.rows) == ["baseline", "ddnet"] and outcome.examples == 12
    assert {"cider", "unique", "novel", "acc50", "intent/bleu2", "after/acc50"} < set(
        outcome.rows["ddnet"]
    )
    assert outcome.rows["ddnet"]["bleu2"] > 0.2
    for file, events in {"generations.json": 12, "test_generations.json": 3}.items():
        entries = json.loads((out / file).read_text())
        assert [(e["event_idx"], e["inference_relation"]) for e in entries] == [
            (index, relation) for index in range(events) for relation in RELATIONS
        ]
    metrics = outcome.record.metrics
    for routes in ("reference", "train", "val"):
        shares = [value for name, value in metrics.items() if name.startswith(f"routes/{routes}/")]
        assert len(shares) == 3 and sum(shares) == pytest.approx(1)
    table = (out / "confounders/image.csv").read_text().splitlines()
    assert table[1] == "1,person,72" and len(table) == 5 and metrics["confounders/image"] == 4
    assert "data:image/jpeg" in (out / "report.html").read_text()


@pytest.mark.parametrize(("routing", "strategy"), [("reference", "beam"), ("weighted", "nucleus")])
def test_changing_the_validation_sentences_changes_no_generation(bench, routing, strategy):
    overrides = (f"ddnet.routing={routing}", f"decoding.strategy={strategy}")
    first = bench.run(*overrides)

    def rewrite(records):
        for record in records:
            record |= {"before": ["meet 3 and 9 " * 20], "intent": [], "after": ["test the kite"]}

    bench.edit("val_annots.json", rewrite)
    bench.use("another workspace")
    second = bench.run(*overrides)
    assert "ddnet" in bench.trained
    assert second.files["generations.json"] == first.files["generations.json"]
    assert len({tuple(e["generations"]) for e in json.loads(first.files["generations.json"])}) > 1
    assert second.rows["ddnet"]["bleu2"] != first.rows["ddnet"]["bleu2"]


def test_a_change_of_n_or_routing_trains_the_generator_alone(bench):
    losses = {bench.fit("train.epochs=1").objective}
    for change in (
        "confounders=2",
        "routing=reference",
        "routing=weighted",
        "routing=random",
        "routing=place",
        "routing=none",
    ):
        losses.add(bench.fit("train.epochs=1", f"ddnet.{change}").objective)
        assert bench.trained == {"ddnet"}
        assert not [
            event for event in bench.events if "dictionary" in str(event) or "region" in str(event)
        ]
    assert len(losses) == 7


def test_only_training_under_reference_routing_uses_routes_from_references(bench, monkeypatch):
    given, original = [], SentenceObjective.__init__

    def spy(self, model, training, holdout, *routes):
        given.append(routes)
        original(self, model, training, holdout, *routes)

    monkeypatch.setattr(SentenceObjective, "__init__", spy)
    for routing in ("learned", "reference"):
        bench.fit("train.epochs=1", f"ddnet.routing={routing}")
    (learned, learned_holdout), (reference, reference_holdout) = given[-2:]
    plan = bench.plan()
    usable = ddnet.usable_events(plan, bench.engine, ["train"])["train"]
    stored = BiasStage.of(
        ddnet.DdnetTraining.locate(plan, usable, bench.engine.workspace)
    ).read_routes()
    np.testing.assert_array_equal(np.concatenate(reference).argmax(1), stored["scores"].argmax(1))
    np.testing.assert_array_equal(reference_holdout, learned_holdout)
    assert not np.array_equal(reference, learned)
    assert 0 < stored["unseen"].sum() < len(stored["unseen"])


def test_an_image_is_read_once_however_many_events_it_has(bench, monkeypatch):
    bench.edit(
        "train_annots.json",
        lambda records: records.extend([r | {"event": "2 waits"} for r in records]),
    )
    loaded, original = [], RegionExtractor.load
    monkeypatch.setattr(
        RegionExtractor, "load", lambda *own: loaded.append(own[1]) or original(*own)
    )
    table, _ = ddnet.DDNET.extract(bench.plan(), bench.engine)
    bench.fit("ddnet.routing=none", "train.epochs=1")
    assert len(loaded) == len(table) == 55
    assert table["names"][0].as_py()[:2] == ["person", "person"]


def test_bad_input_is_named_counted_and_held_to_the_limit(bench):
    (bench.images / "train-0.png").unlink()
    (bench.images / "train-1.png").write_bytes(b"not a picture")
    (bench.images / "val-2.json").unlink()
    bench.edit("images/train-3.json", lambda own: own["boxes"].__setitem__(2, [500, 0, 600, 9]))
    bench.edit("train_annots.json", lambda own: own[4]["after"].append("greet 7"))
    bench.edit("train_annots.json", lambda own: own[5]["after"].append("go and " * 30))
    outcome = bench.run("ddnet.routing=image")
    checked = ddnet_check.check(load_job(bench.job), bench.engine.workspace).lines
    for text in map("\n".join, (outcome.notes, checked)):
        for expected in (
            "Left out 2 train events",
            "train-0.png: no such file",
            "train-1.png: not an image",
            "val-2.json: no such file",
            "event 3: train-3.png: box 3 has no area inside the image",
            "event 4: train-4.png has no box 7",
            "has 60 tokens",
        ):
            assert expected in text
    assert outcome.examples == 11 and len(outcome.files["faults.csv"].splitlines()) == 7
    assert 2 not in {entry["event_idx"] for entry in json.loads(outcome.files["generations.json"])}

    with pytest.raises(InputError, match="5 of 40 train events are left out or mended"):
        bench.run("data.max_missing=0.1")
    with pytest.raises(InputError, match=r"1 of 12 val events cannot be used.*val-2.json"):
        bench.plan("data.max_missing=0.05")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["data.images=null", "ddnet.routing=image"], "have no image"),
        (["ddnet.lengths.event=300"], "has 256 positions"),
        (["data.limit=1"], "Cannot cut a holdout"),
        (["data.features=.", "regions.detector=any"], "remove it or regions.detector"),
    ],
)
def test_a_job_that_cannot_work_stops_before_any_stage(bench, overrides, message):
    with pytest.raises(InputError, match=message):
        bench.plan(*overrides)


def test_an_annotation_cannot_point_outside_the_images(bench):
    bench.edit("val_annots.json", lambda own: own[1].update(img_fn="../../elsewhere.png"))
    with pytest.raises(InputError, match=r"val event 1: .* is not inside data.images"):
        bench.plan()


def test_published_features_stand_in_for_the_images(bench):
    rng = np.random.default_rng(0)
    for image in bench.images.glob("*.png"):
        record = {"image_features": rng.random(5), "object_features": rng.random((3, 5))}
        (bench.folder / f"{image.stem}.pkl").write_bytes(pickle.dumps(record))
        image.unlink()
    outcome = bench.run(f"data.features={bench.folder}", "ddnet.routing=image")
    assert json.loads(outcome.files["model/ddnet.json"])["feature_width"] == 5
    assert outcome.examples == 12


def test_events_with_no_image_or_place_train_no_bias_model(bench):
    for split in ("train", "val"):
        bench.edit(f"{split}_annots.json", lambda own: [record.pop("place") for record in own])
    outcome = bench.run("data.images=null")
    assert bench.trained == {"ddnet"} and outcome.record.metrics["routes/val/event"] == 1
    assert [name for name in outcome.files if "confounders/" in name] == ["confounders/event.csv"]


def test_some_events_may_lack_an_image_or_a_place(bench):
    def thin(records):
        for record in records[::3]:
            del record["img_fn"], record["metadata_fn"]
        for record in records[1::3]:
            record["place"] = ""

    for split in ("train", "val"):
        bench.edit(f"{split}_annots.json", thin)
    outcome = bench.run("train.holdout=0.25")
    assert outcome.examples == 12 and "4 val events have no `img_fn`" in "\n".join(outcome.notes)


@pytest.mark.parametrize("family", ["bart", "t5"])
def test_an_encoder_decoder_learns_is_saved_and_generates(bench, family):
    from transformers import AutoConfig, AutoModelForSeq2SeqLM

    from tests.ddnet.families import CONFIGS

    backbone = bench.job["ddnet"]["backbone"]
    config = AutoConfig.for_model(
        family, vocab_size=80, eos_token_id=1, pad_token_id=0, **CONFIGS[family]
    )
    AutoModelForSeq2SeqLM.from_config(config).save_pretrained(backbone)
    outcome = bench.run("ddnet.routing=random", "train.epochs=6")
    first, *_ = (point.metrics["holdout_loss"] for point in outcome.record.points)
    assert outcome.record.metrics["holdout_loss"] < first / 2
    assert outcome.rows["ddnet"]["bleu2"] > 0.1


def test_a_saved_model_stands_alone_and_writes_what_the_run_wrote(bench):
    out = bench.save("out", "decoding.strategy=nucleus")
    for name in ("backbone", "encoder", "workspace"):
        shutil.rmtree(bench.folder / name)
    bench.use("empty workspace")
    job, file = load_job(f"{out}/job.yaml"), bench.folder / "data" / "val_annots.json"
    request = PredictionRequest(f"{out}/model", {}, str(file), "visualcomet", {})
    made = ddnet_predict.predict(job, request, bench.engine)
    assert (made.text, made.count) == (Path(out, "generations.json").read_text(), 36)
    with pytest.raises(InputError, match="trained on region features from"):
        resized = load_job(f"{out}/job.yaml", ["regions.size=64"])
        ddnet_predict.predict(resized, request, bench.engine)

    greedy = load_job(f"{out}/job.yaml", ["decoding.strategy=greedy"])
    expected = json.loads(ddnet_predict.predict(greedy, request, bench.engine).text)
    records = [
        {"event": r["event"], "place": r["place"], "img_fn": str(bench.images / r["img_fn"])}
        for r in json.loads(file.read_text())
    ]
    model = ddnet_predict.load_model(f"{out}/model")
    written = model.generate(records, strategy="greedy")
    assert [own[r] for own in written for r in RELATIONS] == [e["generations"] for e in expected]
    frame = ddnet_predict.predict_frame(model, pandas.DataFrame([records[0], {"event": "1 waits"}]))
    assert frame.map(len).to_dict("list") == {relation: [5, 5] for relation in RELATIONS}
    with pytest.raises(InputError, match=r"event 0: .*gone.png: no such file"):
        model.generate([{"event": "1 waits", "img_fn": str(bench.images / "gone.png")}])


def test_runs_are_compared_on_the_events_that_they_share(bench):
    whole = bench.save("whole", "ddnet.routing=none")
    part = bench.save("part", "ddnet.routing=none", "data.evaluation_limit=5")
    count, (first, second) = captions_files.measure_shared([whole, part])
    stored = json.loads(Path(part, "metrics.json").read_text())["rows"]["ddnet"]
    assert count == 5 and first["ddnet"]["cider"] == second["ddnet"]["cider"] == stored["cider"]
    assert captions_files.measure_shared([whole, whole])[0] == 12
