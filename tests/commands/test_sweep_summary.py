"""What a sweep says of its trials."""

import numpy as np

from deconfound.commands.sweep_page import verdict
from deconfound.commands.sweep_summary import Effects
from deconfound.pipelines.methods import load_job
from deconfound.runtime.search_space import Choices, Range
from deconfound.runtime.trials import Attempt, Trial

JOB = load_job({"method": "dcvc", "data": {"train": "questions.jsonl"}})
SPACE = {
    "calibrator.alpha": Range(0.0, 1.0),
    "vcda.prior_scale": Range(0.0, 1.0),
    "vcda.rounds": Choices([0, 1]),
}


def trial(number, losses, status="finished", **setting):
    return Trial(number, setting, [Attempt(s, status, loss, 0, 1) for s, loss in enumerate(losses)])


def trials(count):
    """α alone decides a finished trial's loss. Those with a large scale happen to be stopped."""
    for number, (alpha, scale) in enumerate(np.random.default_rng(0).random((count, 2)).tolist()):
        setting = dict(zip(SPACE, (alpha, scale, number % 2), strict=True))
        loss, status = (9.0, "stopped") if scale > 0.7 else ((alpha - 0.5) ** 2, "finished")
        yield trial(number, [loss], status, **setting)


def test_importance_comes_only_from_trials_in_which_a_key_acted():
    effects = Effects.of(JOB, SPACE, made := list(trials(60)))
    assert (
        effects.importance["calibrator.alpha"] > 0.8 > 0.2 > effects.importance["vcda.prior_scale"]
    )
    acted = [t for t in made if t.status == "finished" and t.setting["vcda.rounds"]]
    assert len(effects.tried["vcda.prior_scale"]) == len(acted)
    assert Effects.of(JOB, SPACE, list(trials(8))).importance == {}


def test_a_lead_is_judged_by_its_pairs_of_seeds():
    best = trial(2, [0.5, 0.7, 0.9])
    assert verdict([trial(1, [0.51, 0.71, 0.911]), best])[2].endswith("more than noise.")
    assert verdict([trial(1, [0.6, 0.62, 0.95]), best])[2].endswith("within noise.")
    assert verdict([trial(1, [0.6]), trial(2, [0.5])])[0].startswith("Trial 2 is the best")
