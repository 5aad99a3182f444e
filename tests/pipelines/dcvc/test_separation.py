"""The prior and the evidence head, through whole runs."""

import json
from dataclasses import asdict

import numpy as np
import pandas
import pytest

import deconfound
from deconfound.data.perturb import perturb
from deconfound.data.questions import Question
from deconfound.errors import InputError
from tests.jobs import logits_job, outcome_of, read_lines, run_here
from tests.simulated import scored_questions, write_rows

pytestmark = pytest.mark.usefixtures("without_ray")


def questions(count, seed, tell=0.0):
    """Each option has a word of its own. A share `tell` of the right ones also says "surely"."""
    rng, made = np.random.default_rng(seed), []
    for i in range(count):
        answer, options = int(rng.integers(4)), [f"w{seed}x{i}x{j}" for j in range(4)]
        options[answer if rng.random() < tell else rng.integers(4)] += " surely"
        made.append(
            Question(f"{seed}-{i}", "", f"{seed}-{i // 3}", "Which?", tuple(options), answer)
        )
    return made


def job_on(folder, tiny, train, val):
    rows = {"train": scored_questions(train, 1, 0), "val": scored_questions(val, 1, 1)}
    data = {split: write_rows(folder / f"{split}.jsonl", own) for split, own in rows.items()}
    return logits_job(folder / "unused", tiny("bert")) | {"data": data}


def test_the_prior_takes_the_shortcut_and_the_evidence_does_not(tmp_path, tiny, store):
    import mlflow.pyfunc

    job = job_on(tmp_path, tiny, questions(600, 0, tell=0.6), questions(600, 1, tell=0.6))
    result = run_here(job, out := tmp_path / "out")
    rows, val = result.rows, read_lines(job["data"]["val"])
    ideal = np.mean([row["ideal"] for row in val])
    assert rows["prior"]["accuracy"] > 0.65 and rows["prior"]["balanced_accuracy"] < 0.32
    assert rows["deconfounded"]["accuracy"] == pytest.approx(ideal, abs=0.04)
    assert rows["dcvc"] == rows["recombined"] | {
        k: v for k, v in rows["dcvc"].items() if "sets/" in k
    }
    assert rows["deconfounded"]["context_gain"] is None  # no context, so no evidence to weigh
    assert "the deconfounded one" in result.finding[-1]

    frame = pandas.DataFrame(val)
    served = mlflow.pyfunc.load_model(str(out / "model")).predict(frame)
    for row, prefix in (("dcvc", ""), ("deconfounded", "deconfounded_")):
        written = read_lines(out / f"{prefix}predictions.jsonl")
        made = deconfound.predict(out, job["data"]["val"], row=row, quiet=True)
        again = list(map(json.loads, made.text.splitlines()))
        expected = [line["probabilities"] for line in written]
        np.testing.assert_allclose([line["probabilities"] for line in again], expected, atol=1e-5)
        np.testing.assert_allclose(list(served[f"{prefix}probabilities"]), expected, atol=1e-5)
        assert [line["answer_set"] for line in again] == [line["answer_set"] for line in written]
        holds = [
            "ABCD".index(a) in w["answer_set"]
            for a, w in zip(frame["answer"], written, strict=True)
        ]
        assert np.mean(holds) == rows[row]["sets/coverage"] > 0.85
        assert not any("far from" in note for note in made.notes)
    narrow = deconfound.predict(out, job["data"]["val"], ["evaluate.coverage=0.3"], quiet=True)
    assert {len(json.loads(line)["answer_set"]) for line in narrow.text.splitlines()} == {1}
    with pytest.raises(InputError, match="--row: a dcvc run gives dcvc or deconfounded"):
        deconfound.predict(out, job["data"]["val"], row="raw")

    other = [r | {"question": "How many wheels has the red bus in the photo?"} for r in val]
    made = deconfound.predict(out, write_rows(tmp_path / "other.jsonl", other), quiet=True)
    assert "These questions lie far from the training data: their wording" in made.notes[-1]


def test_the_prior_learns_nothing_from_answers_that_are_other_questions_distractors(tmp_path, tiny):
    """Within a perturbed split, a word that was wrong elsewhere is right here. Not so outside."""
    train, val = (perturb(questions(450, seed), "riwa", 0) for seed in (0, 1))
    outcome = outcome_of(job_on(tmp_path, tiny, train, val))
    assert outcome.record.metrics["holdout/prior/accuracy"] < 0.5
    assert outcome.rows["recombined"]["nll"] < outcome.rows["temperature"]["nll"]


def test_vcda_reaches_the_evidence_head(tmp_path, tiny):
    from deconfound.pipelines.choices.scores import score
    from deconfound.pipelines.dcvc.run import train_calibrators
    from deconfound.pipelines.dcvc.training import training_for
    from tests.jobs import planned

    _, plan, engine = planned(logits_job(tmp_path, tiny("bert")), ["vcda.rounds=2"])
    train = score(plan.scoring, engine).usable("train")
    (trained,) = train_calibrators([training_for(plan, train, engine.workspace, {})], engine)
    plain, *rounds = trained.separation.fits
    assert plain.virtual_samples == 0 and all(fit.virtual_samples > 20 for fit in rounds)
    assert len({json.dumps(asdict(fit.head)) for fit in trained.separation.fits}) == 3
    assert trained.separation.chosen.holdout["nll"] == min(
        f.holdout["nll"] for f in (plain, *rounds)
    )


def test_the_papers_head_stays_the_model_for_those_who_ask_for_it(tmp_path, tiny):
    job = job_on(tmp_path, tiny, questions(200, 0, tell=0.6), questions(60, 1, tell=0.6))
    held = outcome_of(job, ["calibrator.head=paper"]).record.metrics
    assert held["holdout/recombined/nll"] < held["holdout/dc/nll"]
    assert held["holdout/dcvc/nll"] == min(held["holdout/dc/nll"], held["holdout/dc_vcda/nll"])


def test_two_groups_are_enough_to_train(tmp_path, tiny):
    rows = outcome_of(job_on(tmp_path, tiny, questions(6, 0), questions(6, 1))).rows
    assert rows["dcvc"]["sets/mean_size"] == 4 and np.isfinite(rows["deconfounded"]["nll"])
