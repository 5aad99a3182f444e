"""VCDA where its paper claims most: with 50, 200 and 1,000 training questions.

For each size and seed, the noise and count are swept, and the best on the holdout is compared on
validation with no VCDA. A seed draws its own training questions; the holdout is a fifth of them.
"""

import argparse
import itertools
import os
from dataclasses import replace

import numpy as np

from deconfound.data.folds import Fold
from deconfound.data.splits import choose_groups, set_aside
from deconfound.dcvc.settings import training_defaults
from deconfound.dcvc.terms import calibrate
from deconfound.environment import QUIET_LIBRARIES
from deconfound.evaluation.choices import Truth
from deconfound.evaluation.statistics import Bootstrap
from deconfound.evaluation.table_files import as_text
from deconfound.pipelines.choices.scores import ScoreTable, score
from deconfound.pipelines.dcvc.phases import Phases
from deconfound.pipelines.dcvc.plan import DcvcPlan, prepare
from deconfound.pipelines.dcvc.separation import prior_phases, prior_terms, separate
from deconfound.pipelines.dcvc.training import DcvcTraining, read_terms, training_for
from deconfound.pipelines.job import changed
from deconfound.pipelines.methods import load_job
from deconfound.runtime.engine import Engine
from deconfound.runtime.worker import Worker
from deconfound.runtime.workspace import Workspace

SIZES, SEEDS = (50, 200, 1000), 5
GRID = [
    {"noise": noise, "count": count}
    for noise, count in itertools.product(("gumbel", "logistic", "gaussian"), (10, 100))
]


def small_training(
    plan: DcvcPlan, train: ScoreTable, val: ScoreTable, workspace: Workspace, size: int, seed: int
) -> DcvcTraining:
    """Withholds all but `size` questions, as a fold does, so that all sizes share the features."""
    groups = np.array([question.group for question in train.questions])
    kept = choose_groups(groups.tolist(), size / len(groups), seed, "training share")
    is_holdout = np.zeros(len(groups), bool)
    is_holdout[kept] = set_aside(groups[kept].tolist(), 0.2, seed, "holdout")
    schedule = training_defaults(plan.job.calibrator, plan.encoder.config, size)
    job = changed(plan.job, {"seed": seed} | {f"train.{k}": v for k, v in schedule.items()})
    return training_for(
        replace(plan, job=job), train, workspace, {"val": val}, Fold(~kept, is_holdout)
    )


def network(training: DcvcTraining, val: ScoreTable, worker: Worker, head: str) -> list[np.ndarray]:
    """Returns a head's validation log-probabilities without VCDA and with the holdout's best."""
    settings = training.recipe.settings.model_copy(update={"head": head})
    recipe = replace(training.recipe, settings=settings)
    steps = Phases(training.workspace, worker, recipe, training.examples)
    plain = steps.train("dc")
    tried = [
        steps.train("vcda", steps.filter(plain, training.vcda.model_copy(update=setting), 1)[0])
        for setting in GRID
    ]
    best = min(tried, key=lambda phase: phase.best["holdout_loss"])
    keys = (steps.terms(phase, training.targets["val"]) for phase in (plain, best))
    return [calibrate(read_terms(steps.workspace, k), val.full, val.blind, settings) for k in keys]


def recombined(training: DcvcTraining, val: ScoreTable, worker: Worker) -> list[np.ndarray]:
    """Returns the same for evidence plus prior."""
    tried = [
        separate(replace(training, vcda=training.vcda.model_copy(update=s | {"rounds": 1})), worker)
        for s in GRID
    ]
    best = min(tried, key=lambda separation: separation.fits[1].holdout["nll"])
    key = prior_terms(prior_phases(training, worker), best, training.targets["val"])
    prior = read_terms(training.workspace, key)
    return [calibrate(prior + f.head.terms(val.full.shape), val.full, val.blind) for f in best.fits]


def study(job, overrides=(), sizes=SIZES, seeds=SEEDS) -> list[list[str]]:
    engine = Engine(workspace := Workspace.open())
    plan = prepare(load_job(job, overrides), workspace, training=True)
    train, val = map(score(plan.scoring, engine).usable, ("train", "val"))
    truth = Truth(np.array([q.answer for q in val.questions]), [q.group for q in val.questions], ())
    bootstrap = Bootstrap(truth.groups)

    def on_worker(worker: Worker) -> list[list[str]]:
        table = [["questions", "head", "accuracy", "VCDA adds", "by seed", "nll", "with VCDA"]]
        for size in sizes:
            runs = [small_training(plan, train, val, workspace, size, s) for s in range(seeds)]
            heads = {h: [network(run, val, worker, h) for run in runs] for h in ("paper", "gated")}
            heads["recombined"] = [recombined(run, val, worker) for run in runs]
            for head, answers in heads.items():
                # Both are [seeds, without and with VCDA, questions].
                right = np.array([list(map(truth.is_right, pair)) for pair in answers])
                nll = np.array([list(map(truth.nll, pair)) for pair in answers]).mean((0, 2))
                gains = right[:, 1] - right[:, 0]
                gain, by_seed = bootstrap.estimate(gains.mean(0)), 100 * gains.mean(1)
                table.append(
                    [
                        *(str(size), head, f"{100 * right[:, 0].mean():.2f}"),
                        f"{100 * gain.mean:+.2f} [{100 * gain.low:.1f}, {100 * gain.high:.1f}]",
                        f"{by_seed.min():+.1f} to {by_seed.max():+.1f}",
                        *(f"{value:.3f}" for value in nll),
                    ]
                )
        return table

    return engine.train(on_worker, plan.job.train)


if __name__ == "__main__":
    os.environ.update(QUIET_LIBRARIES)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", help="A DCVC job file")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    print(as_text(study(**vars(parser.parse_args()))))
