"""Fits the prior and the evidence head apart, on a training worker."""

from dataclasses import fields, replace
from itertools import compress

import numpy as np

from deconfound.data.splits import assign_folds
from deconfound.dcvc.evidence import fit_evidence
from deconfound.dcvc.examples import Examples, Texts
from deconfound.dcvc.prior import Prior, fit_prior
from deconfound.dcvc.terms import ON_LOGP, Terms, calibrate
from deconfound.dcvc.vcda import Virtual, augment
from deconfound.evaluation.choices import Truth
from deconfound.pipelines.dcvc.phases import Phases
from deconfound.pipelines.dcvc.training import (
    PRIORS,
    TERMS,
    DcvcTraining,
    EvidenceFit,
    Phase,
    Separation,
    read_terms,
)
from deconfound.runtime.stage import Files
from deconfound.runtime.worker import Worker
from deconfound.runtime.workspace import Workspace
from deconfound.scoring.arrays import array_key, uniform_like


def separate(training: DcvcTraining, worker: Worker) -> Separation:
    """Cross-fits the prior, and fits an evidence head against it before and after each round."""
    steps, examples = prior_phases(training, worker), training.examples
    network = steps.train("prior")
    key = _store_prior(training, steps, network)
    prior = cross_fitted_terms(training.workspace, key)
    vcda = training.vcda.model_copy(update={} if training.uses_blind else {"prior_scale": 0.0})
    shape = examples.full.shape

    def fitted(virtual: Virtual) -> EvidenceFit:
        head = fit_evidence(examples, prior, virtual)
        measured = _on_holdout(examples, prior + head.terms(shape))
        return EvidenceFit(head, measured, len(virtual.origins))

    fits = [fitted(Virtual.none(shape[1]))]
    for number in range(1, vcda.rounds + 1):
        both = prior + fits[-1].head.terms(shape)
        virtual, _ = augment(examples, both, ON_LOGP, vcda, [training.recipe.seed, number])
        fits.append(fitted(virtual))
    separation = Separation(network, key, _on_holdout(examples, prior), fits)
    return worker.gather(separation)[0]  # machines may round differently, and must choose alike


def prior_phases(training: DcvcTraining, worker: Worker) -> Phases:
    """Returns the steps of the prior's network: the text-only control, given the blind scores."""
    recipe, examples = training.recipe, training.examples
    return Phases(
        training.workspace,
        worker,
        replace(recipe, settings=recipe.settings.for_text_alone()),
        replace(examples, full=uniform_like(examples.full)),
    )


def prior_terms(steps: Phases, separation: Separation, texts: Texts) -> str:
    """Stores the prior's terms for new questions, and returns their key."""
    workspace = steps.workspace
    entry = TERMS.locate(workspace, prior=separation.prior, texts=texts.key, width=texts.width)

    def compute() -> Files:
        network = read_terms(workspace, steps.terms(separation.network, texts))
        if steps.worker.is_first:
            terms = read_prior(workspace, separation.prior).terms(texts, network)
            entry.write_array("terms", terms.as_array())
        return Files()

    entry.once(compute, steps.worker)
    return entry.key


def read_prior(workspace: Workspace, key: str) -> Prior:
    """Returns a stored prior's weights."""
    entry = PRIORS.at(workspace, key)
    return Prior(*(entry.read_array(field.name) for field in fields(Prior)))


def cross_fitted_terms(workspace: Workspace, key: str) -> Terms:
    """Returns a stored prior's terms for its own examples, none from a model that saw the label."""
    return Terms.of_array(PRIORS.at(workspace, key).read_array("terms"))


def _store_prior(training: DcvcTraining, steps: Phases, network: Phase) -> str:
    examples, count = steps.examples, training.recipe.settings.prior_folds
    folds = np.full(len(examples.labels), -1)
    groups = list(compress(training.groups, examples.is_fit))
    folds[examples.is_fit] = assign_folds(groups, count, training.recipe.seed, "prior")
    entry = PRIORS.locate(steps.workspace, network=network.key, folds=array_key(folds))

    def compute() -> Files:
        unseen = np.zeros((len(folds), 3, examples.full.shape[1]))
        unseen[examples.is_holdout] = steps.terms_of_examples(
            network, examples.is_holdout
        ).as_array()
        for number in range(folds.max() + 1 if folds.max() else 0):  # a lone group has no others
            is_left_out, quiet = folds == number, steps.worker.without_curves()
            others = replace(steps, worker=quiet, examples=examples.without(is_left_out))
            phase = others.train(f"prior, fold {number + 1}")
            unseen[is_left_out] = others.terms_of_examples(phase, is_left_out).as_array()
        if steps.worker.is_first:
            prior, terms = fit_prior(examples, folds, Terms.of_array(unseen))
            for name, array in (vars(prior) | {"terms": terms.as_array()}).items():
                entry.write_array(name, array)
        return Files()

    entry.once(compute, steps.worker)
    return entry.key


def _on_holdout(examples: Examples, terms: Terms) -> dict[str, float]:
    held = examples.is_holdout
    logp = calibrate(terms[held], examples.full[held], examples.blind[held])
    truth = Truth(examples.labels[held], (), ())
    return {"nll": float(truth.nll(logp).mean()), "accuracy": float(truth.is_right(logp).mean())}
