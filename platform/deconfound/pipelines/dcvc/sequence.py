"""One whole DCVC training, in the order in which a worker does it."""

import tempfile
from dataclasses import replace
from itertools import compress

import numpy as np

from deconfound import storage, versions
from deconfound.dcvc.calibrator import Calibrator
from deconfound.dcvc.terms import calibrate
from deconfound.evaluation.abstention import conformal_floors
from deconfound.pipelines.dcvc.phases import Phases
from deconfound.pipelines.dcvc.separation import (
    cross_fitted_terms,
    prior_phases,
    prior_terms,
    read_prior,
    separate,
)
from deconfound.pipelines.dcvc.training import MODELS, DcvcTraining, Trained
from deconfound.runtime.stage import Files
from deconfound.runtime.worker import Worker


def train_all(training: DcvcTraining, worker: Worker) -> Trained:
    """Follows the paper's Figure 3: calibrate, filter virtual samples, and calibrate again.

    Then it fits prior and evidence apart, trains the controls, and answers the targets.
    """
    steps, count = _phases(training, worker), training.vcda.rounds
    phases, rounds = [steps.train("dc", role="first" if count else "last")], []
    for number in range(1, count + 1):
        virtual, round_ = steps.filter(phases[-1], training.vcda, number)
        phases.append(steps.train(f"round_{number}", virtual, "last" if number == count else None))
        rounds.append(round_)
    trained = Trained(phases, rounds)
    if training.targets is None:
        return trained

    separation = separate(training, worker)
    is_better = separation.chosen.holdout["nll"] < trained.chosen.best["holdout_loss"]
    # Whoever asks for the paper's head is reproducing it, and gets nothing else as the model.
    is_recombined = is_better and not training.recipe.settings.reads_probabilities
    trained = replace(trained, separation=separation, is_recombined=is_recombined)

    terms = {
        name: {row: steps.terms(phase, texts) for row, phase in trained.by_row.items()}
        | {"prior": prior_terms(prior_phases(training, worker), separation, texts)}
        for name, texts in training.targets.items()
    }
    controls = []
    for row, control in training.controls.items():
        other = Phases(training.workspace, worker, control.recipe, control.examples)
        controls.append(other.train(row))
        for name, texts in control.targets.items():
            terms[name][row] = other.terms(controls[-1], texts)
    floors = _floors(training, trained, steps)
    trained = replace(trained, controls=controls, floors=floors, terms=terms)
    return (
        replace(trained, model=_export(training, trained, worker))
        if training.saves_model
        else trained
    )


def saved_calibrator(training: DcvcTraining, trained: Trained, worker: Worker) -> Calibrator:
    """Loads what gives the rows `dcvc` and `deconfounded`."""
    assert trained.separation
    separation, uses_blind = trained.separation, training.uses_blind
    if trained.is_recombined:
        loaded = prior_phases(training, worker).calibrator(separation.network, uses_blind)
        loaded.prior = read_prior(training.workspace, separation.prior)
    else:
        loaded = _phases(training, worker).calibrator(trained.chosen, uses_blind)
    return replace(loaded, evidence=separation.chosen.head, floors=trained.floors)


def _phases(training: DcvcTraining, worker: Worker) -> Phases:
    return Phases(training.workspace, worker, training.recipe, training.examples)


def _floors(training: DcvcTraining, trained: Trained, steps: Phases) -> dict[str, list[float]]:
    """Sizes each saved row's answer sets on the holdout."""
    assert trained.separation
    examples, held = training.examples, training.examples.is_holdout
    full, blind, labels = examples.full[held], examples.blind[held], examples.labels[held]
    evidence = trained.separation.chosen.head.terms(full.shape)
    if trained.is_recombined:
        prior = cross_fitted_terms(training.workspace, trained.separation.prior)[held]
        result = calibrate(prior + evidence, full, blind)
    else:
        terms = steps.terms_of_examples(trained.chosen, held)
        result = calibrate(terms, full, blind, training.recipe.settings)
    groups = list(compress(training.groups, held))
    return {
        row: conformal_floors(np.exp(logp[np.arange(len(labels)), labels]), groups)
        for row, logp in (("dcvc", result), ("deconfounded", calibrate(evidence, full, blind)))
    }


def _export(training: DcvcTraining, trained: Trained, worker: Worker) -> str:
    """Stores the saved `Calibrator`, in the folder `model`, and returns its key."""
    assert trained.separation
    entry = MODELS.locate(
        training.workspace,
        calibrator=trained.separation.prior if trained.is_recombined else trained.chosen.key,
        fitted=storage.digest(vars(trained.separation.chosen.head), trained.floors),
        format=versions.CALIBRATOR.version,
        blind=training.uses_blind,
    )

    def compute() -> Files:
        if worker.is_first:
            with tempfile.TemporaryDirectory() as folder:
                saved_calibrator(training, trained, worker).save(folder)
                for name, data in storage.read_folder(folder).items():
                    entry.write(f"model/{name}", data)
        return Files()

    entry.once(compute, worker)
    return entry.key
