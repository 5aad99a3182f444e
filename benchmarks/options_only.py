"""DeSIQ's check of Social-IQ 2.0: T5-small trained on the options alone, with no question.

It is tested on validation as it is, and under each of DeSIQ's four perturbations.
"""

import argparse
import json

import numpy as np

from deconfound import hub
from deconfound.data.perturb import perturb
from deconfound.data.question_sets import read_splits
from deconfound.data.question_settings import QuestionData
from deconfound.data.splits import set_aside
from deconfound.dcvc.examples import Examples, Texts
from deconfound.dcvc.settings import CalibratorSettings
from deconfound.evaluation.choices import Truth
from deconfound.evaluation.statistics import Bootstrap
from deconfound.pipelines.dcvc.phases import Phases
from deconfound.pipelines.dcvc.training import Recipe, read_terms
from deconfound.runtime.engine import Engine
from deconfound.runtime.progress import Display
from deconfound.runtime.settings import TrainSettings
from deconfound.runtime.workspace import Workspace

ENCODER = "google-t5/t5-small"
PUBLISHED = {"none": 63.35, "riwi": 59.66, "riwa": 24.72, "rawi": 23.72, "rawa": 62.36}


def options_of(questions: list) -> Texts:
    return Texts([""] * len(questions), [question.options for question in questions])


def measure(root: str, epochs: int, encoder: str = ENCODER, limit: int | None = None) -> dict:
    read = read_splits(QuestionData(format="socialiq", root=root, limit=limit)).questions
    train, val = read["train"], read["val"]
    nothing = np.full((len(train), 4), -np.log(4))
    is_holdout = set_aside([question.group for question in train], 0.1, 0, "holdout")
    labels = np.array([question.answer for question in train])
    examples = Examples(options_of(train), nothing, nothing, labels, is_holdout)
    schedule = TrainSettings(epochs=epochs, batch_size=16, learning_rate=5e-4)
    recipe = Recipe(CalibratorSettings().for_text_alone(), hub.pin(encoder, "encoder"), schedule, 0)
    versions = [val if name == "none" else perturb(val, name, 0) for name in PUBLISHED]
    # Options are scored one by one, so each distinct one needs encoding only once.
    distinct = sorted({option for own in versions for q in own for option in q.options})
    workspace = Workspace.open()

    def train_and_answer(worker) -> np.ndarray:
        steps = Phases(workspace, worker, recipe, examples)
        paired = Texts([""] * len(distinct), [[option, ""] for option in distinct], 2)
        offset = read_terms(workspace, steps.terms(steps.train("options"), paired)).offset
        return offset[:, 0] - offset[:, 1]

    with Display(quiet=False) as display:
        scores = Engine(workspace, display).train(train_and_answer, schedule)
    score_of, found = dict(zip(distinct, scores.tolist(), strict=True)), {}
    for name, questions in zip(PUBLISHED, versions, strict=True):
        truth = Truth(np.array([q.answer for q in questions]), [q.group for q in questions], ())
        right = truth.is_right(np.array([[score_of[o] for o in q.options] for q in questions]))
        estimate = Bootstrap(truth.groups).estimate(right)
        ours = [round(100 * value, 2) for value in (estimate.mean, estimate.low, estimate.high)]
        found[name] = {"accuracy": ours[0], "interval": ours[1:], "published": PUBLISHED[name]}
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", help="Social-IQ 2.0's folder")
    parser.add_argument("--epochs", type=int, default=1)
    print(json.dumps(measure(**vars(parser.parse_args())), indent=1))
