"""DDNet's intervals, context gains, audit and tags."""

import json

import numpy as np
import pytest

import deconfound
from deconfound.data.events import Event
from deconfound.ddnet import verdict
from deconfound.ddnet.swaps import with_another
from deconfound.errors import InputError
from tests.ddnet.tiny import tiny_job
from tests.jobs import outcome_of, run_here

pytestmark = pytest.mark.usefixtures("without_java")


def rewrite(file, change):
    file.write_text(json.dumps([change(record) for record in json.loads(file.read_text())]))


@pytest.mark.usefixtures("store", "without_ray")
def test_an_audit_finds_which_inputs_a_generator_uses(tmp_path):
    job = tiny_job(tmp_path, train=200, val=90, test=0)
    rooms = np.random.default_rng(0).choice(["in a kitchen", "in a garden"], 300).tolist()
    for split in ("train", "val"):  # only the event's verb is left to predict
        rewrite(
            tmp_path / f"data/{split}_annots.json",
            lambda r: (
                r
                | {
                    "place": rooms.pop(),
                    "before": [r["before"][0].split()[0]],
                    "intent": [],
                    "after": [],
                }
            ),
        )
    changes = {"train.epochs": 12, "ddnet.routing": "none"}
    result = run_here(job, tmp_path / "out", changes)
    assert "`deconfound audit RUN`" in result.finding[-1]
    audit = deconfound.audit(result.out, out=tmp_path / "audit", quiet=True)
    row = audit.rows["ddnet"]
    assert audit.uses_context and audit.verdict[0] == "The model uses its context."
    assert audit.verdict[2].startswith("It uses its text") and "It uses its" not in audit.verdict[3]
    assert row["context_gain/event/cider/low"] > 0 and abs(row["context_gain/place/nll"]) < 0.05
    assert row["cider/low"] <= row["cider"] == result.rows["ddnet"]["cider"] <= row["cider/high"]
    assert "Context gain" in (tmp_path / "audit/report.html").read_text() and "nll" in str(audit)
    assert deconfound.audit(result.run_id, quiet=True).rows == audit.rows
    with pytest.raises(InputError, match="holds a run"):
        deconfound.audit(result.out, out=result.out)
    with pytest.raises(InputError, match="holds no trained model"):
        deconfound.audit(audit.out)


def test_each_metric_is_tested_against_the_baseline(tmp_path):
    outcome = outcome_of(
        tiny_job(tmp_path), {"evaluate.baseline": True, "evaluate.context_gain": True}
    )
    baseline, row = outcome.rows["baseline"], outcome.rows["ddnet"]
    for metric in ("bleu2", "cider", "unique", "novel", "acc50", "nll"):
        lead = f"vs_baseline/{metric}"
        assert row[lead] == pytest.approx(row[metric] - baseline[metric])
        assert row[f"{lead}/low"] - 1e-9 <= row[lead] <= row[f"{lead}/high"] + 1e-9
    assert "context_gain/image/nll/p" in baseline and outcome.finding[0].startswith(
        "The intervention"
    )


@pytest.mark.parametrize(
    ("low", "high", "said"),
    [(0.1, 0.3, "It uses"), (-0.01, 0.01, "It does not use"), (-0.1, 0.3, "Whether it uses")],
)
def test_the_verdict_on_an_input_follows_its_interval(low, high, said):
    name = "context_gain/image/nll"
    row = {name: (low + high) / 2, f"{name}/low": low, f"{name}/high": high}
    assert verdict.on_context(row, groups=500)[1].startswith(f"{said} its image")


def test_a_swapped_input_differs_and_comes_from_another_image():
    events = [
        Event("val", i, f"text {i}", f"place {i % 2}" * (i > 0), f"{i // 2}.jpg") for i in range(12)
    ]
    for event, swapped in zip(events, with_another(events, "event", 0), strict=True):
        assert (
            int(swapped.text.split()[1]) // 2 != event.index // 2 and swapped.image == event.image
        )
    assert [e.place for e in with_another(events, "place", 0)][:3] == ["", "place 0", "place 1"]
    assert with_another(events[:2], "image", 0) is None


@pytest.mark.parametrize(("has_people", "tags"), [(False, None), (True, False), (True, None)])
def test_numbers_are_tags_only_where_there_are_people(tmp_path, has_people, tags):
    job = tiny_job(tmp_path, test=0)
    for file in [] if has_people else tmp_path.glob("data/images/*.json"):
        file.write_text(file.read_text().replace('"person"', '"dog"'))
    rewrite(tmp_path / "data/train_annots.json", lambda r: r | {"event": f"7 dogs {r['event']}"})
    changes = {"ddnet.tags": tags, "ddnet.routing": "none", "data.max_missing": 1}
    outcome, are_tags = outcome_of(job, changes), has_people and tags is None
    assert ("faults.csv" in outcome.files) == are_tags  # there is no box 7
    assert deconfound.check(job, changes | {"data.max_missing": 0}).can_run != are_tags
    for name, contents in outcome.files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(contents)
    vocabulary = deconfound.load_model(tmp_path / "model").trained.generator.vocabulary
    assert (vocabulary.token(7) in vocabulary.encode(["7 dogs"])[0]) == are_tags
