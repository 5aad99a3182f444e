"""Each of the paper's equations on a worked example."""

from math import e, log

import numpy as np
import pytest
import torch

from deconfound.dcvc.encoder import StoredFeatures
from deconfound.dcvc.examples import Examples, Texts
from deconfound.dcvc.heads import GatedHead, PaperHead, cross_entropy, text_spread
from deconfound.dcvc.objective import Calibration
from deconfound.dcvc.settings import CalibratorSettings
from deconfound.dcvc.terms import head_input
from deconfound.dcvc.vcda import Virtual

H = torch.tensor([[[1.0, 2.0], [3.0, 0.0], [9.0, 9.0]]])
MASK = torch.tensor([[True, True, False]])


def assign(parameter, values):
    parameter.data = torch.tensor(values).float()


def test_equation_2_weights_each_option_by_both_distributions():
    head = PaperHead(2)
    assign(head.classifier.weight, [[1, -1, 2, 0.5]])
    assign(head.classifier.bias, [0.25])
    scores = head(H, MASK)[0].scores(torch.tensor([[0.8, 0.2, 0]]), torch.tensor([[0.4, 0.6, 0]]))
    # [0.8, 1.6, 0.4, 0.8]·W + b and [0.6, 0, 1.8, 0]·W + b
    assert scores[0, :2].tolist() == pytest.approx([0.65, 4.45])


def test_the_paper_head_reads_probabilities_at_its_temperature():
    logp = np.array([[log(0.75), log(0.25), -np.inf]])
    settings = CalibratorSettings(head="paper", temperature=0.5)
    np.testing.assert_allclose(head_input(logp, settings), [[0.9, 0.1, 0]])


def test_equation_3_ignores_options_that_do_not_exist():
    loss = cross_entropy(torch.tensor([[1.0, 0.0, 50.0]]), MASK, torch.tensor([1]))
    assert loss.item() == pytest.approx(log(1 + e))


def test_equation_4_is_the_variance_of_the_text_scores():
    assert text_spread(torch.tensor([[1.0, 5.0, 99.0]]), MASK).item() == pytest.approx(4)


def test_the_gated_head_starts_as_the_raw_model():
    full, blind = torch.randn(2, 1, 3)
    assert torch.equal(GatedHead(2)(H, MASK)[0].scores(full, blind), full)


def test_the_gated_head_on_a_worked_example():
    head = GatedHead(2)
    assign(head.gate_weight, [[0.5, 0.0], [0.0, 0.25]])  # the mean feature is [2, 1]
    assign(head.text_weight, [1.0, 0.0])
    head.letter.data[1] = 0.5
    terms, text = head(H, MASK)
    scores = terms.scores(torch.tensor([[-1.0, -2.0, 0]]), torch.tensor([[-4.0, -8.0, 0]]))
    assert text[0, :2].tolist() == [-1, 1]
    assert scores[0, :2].tolist() == [2 * -1 + 0.25 * 4 - 1, 2 * -2 + 0.25 * 8 + 1 + 0.5]


def test_equation_5_and_virtual_samples_as_examples_of_their_own():
    rng, cpu = np.random.default_rng(0), torch.device("cpu")
    table, (full, blind) = rng.normal(size=(12, 5)).astype("f"), rng.normal(size=(2, 7, 3))
    origins, labels = np.array([0, 0, 2]), np.array([0, 1, 2, 0, 1, 2, 0])
    texts = Texts(["q"] * 4, [["a", "b", "c"]] * 4)
    examples = Examples(texts, full[:4], blind[:4], labels[:4], np.arange(4) == 3)
    virtual = Virtual(origins, labels[4:], full[4:], blind[4:], np.ones(3), weight=0.5)
    features = StoredFeatures(table, np.arange(12).reshape(4, 3), cpu)
    task = Calibration(features, examples, virtual, CalibratorSettings(alpha=0.3), 0, cpu)
    for parameter in task.model.parameters():
        torch.nn.init.normal_(parameter)

    expected = 0.0
    for row, question, weight in [
        (0, 0, 1),
        (1, 1, 1),
        (2, 2, 1),
        (4, 0, 0.5),
        (5, 0, 0.5),
        (6, 2, 0.5),
    ]:
        terms, text, _ = task.model(np.array([question]))
        scores = terms.scores(torch.tensor(full[row]), torch.tensor(blind[row]))[0]
        expected += weight * (-scores.log_softmax(0)[labels[row]] + 0.3 * text.var(correction=0))
    assert task.loss(np.array([2, 0, 1])).item() == pytest.approx(expected.item(), rel=1e-5)
    assert task.weights.tolist() == [2, 1, 1.5]
