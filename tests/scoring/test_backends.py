"""The scorer contract, from a new back end's side and from a user's class's."""

from dataclasses import dataclass

import numpy as np
import pytest

import deconfound
from deconfound.runtime.engine import Engine
from deconfound.scoring import backends
from deconfound.scoring.scorer import Failure, Score, Scorer

ROWS = [{"question": f"Why {i}?", "options": ["a", "b"], "context": f"text {i}"} for i in range(10)]
asked, away = [], set()


@pytest.fixture(autouse=True)
def forget():
    asked.clear()
    away.clear()


class Remote:
    version, uses_gpu = 1, False

    def __init__(self, device): ...

    def logits(self, material, asks):
        asked.append(material.text)
        if material.text in away:
            raise deconfound.TransientError("timed out")
        return [[0.0, 1.0] for _ in asks]


@dataclass(frozen=True)
class Coin(Scorer):
    revision, media, precision = "1", frozenset(), ""

    @classmethod
    def pin(cls, settings, check):
        return cls(settings) if settings.model == "coin" else None

    def load(self, device, gpus):
        return self

    def encode(self, material, asks):
        return material.text, asks

    def score(self, encoded):
        text, asks = encoded
        asked.append(text)
        outcome = Failure("refused", is_final=True) if text in away else Score(np.log([0.2, 0.8]))
        return [outcome] * len(asks)


def test_a_passing_failure_is_counted_and_tried_again_alone():
    away.add("text 3")
    first = deconfound.score_questions(ROWS, f"{__name__}:Remote", quiet=True)
    assert [i for i, error in enumerate(first.errors) if "timed out" in error] == [3]
    away.clear()
    asked.clear()
    second = deconfound.score_questions(ROWS, f"{__name__}:Remote", quiet=True)
    assert asked == ["text 3"] and not any(second.errors)


def test_a_back_end_is_one_class_and_its_final_failures_are_not_tried_again(monkeypatch):
    monkeypatch.setattr(backends, "BACKENDS", [Coin, *backends.BACKENDS])
    away.add("text 3")
    first = deconfound.score_questions(ROWS, "coin", quiet=True)
    np.testing.assert_allclose(np.exp(first.logp_full[0]), [0.2, 0.8])
    asked.clear()
    second = deconfound.score_questions(ROWS, "coin", quiet=True)
    assert asked == [] and second.errors[3] == "refused"


@pytest.mark.parametrize(("overrides", "gpus"), [([], 0), (["extract.gpus=1"], 1)])
def test_a_scorer_that_needs_no_gpu_takes_none_unasked(monkeypatch, overrides, gpus):
    requested, compute = [], Engine._compute

    def spy(engine, stage, units):
        requested.append(stage.resources.gpus)
        return compute(engine, stage, units)

    monkeypatch.setattr(Engine, "_compute", spy)
    monkeypatch.setattr("deconfound.runtime.gpu.device_for", lambda gpus: "cpu")
    deconfound.score_questions(ROWS, f"{__name__}:Remote", overrides, quiet=True)
    assert requested == [gpus]
