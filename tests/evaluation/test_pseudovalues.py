import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu

from deconfound.data.events import Event
from deconfound.data.formats.visualcomet import Generation
from deconfound.evaluation.captions import score_generations
from deconfound.evaluation.pseudovalues import of_mean
from deconfound.evaluation.statistics import Bootstrap


def test_those_of_a_plain_mean_are_its_values():
    np.testing.assert_allclose(of_mean([[1.0], [4.0], [2.5]]), [1.0, 4.0, 2.5])


def corpus(rng, images):
    """Two events an image, whose sentences are alike in how good they are."""
    events, written = [], []
    for i, quality in enumerate(rng.random(images).repeat(2)):
        words = [f"w{n}" for n in rng.integers(50, size=rng.integers(3, 9))]
        events.append(Event("val", i, "text", image=f"{i // 2}", after=(" ".join(words),)))
        kept = [word if rng.random() < quality else "x" for word in words[1:]]
        written.append(Generation(i, "after", (" ".join(kept),)))
    return events, written


def test_bleu_is_cocos_and_its_interval_covers_the_truth(without_java):
    rng = np.random.default_rng(0)
    events, written = corpus(rng, 5000)
    pairs = [
        dict(enumerate(map(list, side)))
        for side in ([e.after for e in events], [g.sentences for g in written])
    ]
    truth = Bleu(2).compute_score(*pairs, verbose=0)[0][1]
    assert score_generations(written, events).metrics["bleu2"] == pytest.approx(truth)
    covered = []
    for _ in range(150):
        events, written = corpus(rng, 30)
        values = np.array(score_generations(written, events).by_event["bleu2"])
        found = Bootstrap([event.group for event in events]).estimate(values)
        covered.append(found.low <= truth <= found.high)
    assert 0.9 <= np.mean(covered) <= 0.99
