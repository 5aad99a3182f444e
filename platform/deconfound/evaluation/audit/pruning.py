"""Removes questions until what can be known without the context no longer points to the answer.

Removing every question that a prior gets right would leave a set on which the opposite of the prior
wins. So a question is kept with a probability that falls as the prior favours its answer, which
brings the prior towards chance and does not reverse it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import brentq

from deconfound.data.questions import Question
from deconfound.evaluation.audit.cues import joined_cues
from deconfound.evaluation.audit.text_model import Labelled, as_logp, fitted_scores, held_out
from deconfound.evaluation.choices import chosen_shares
from deconfound.evaluation.picks import Picks

_JUDGE_FOLDS = 4
"""One group in so many trains the judge, and no model that chooses."""
_STEP = 0.1
"""The largest share of all questions that one round removes."""
_LEAST_STEP = 0.002
_NOISE = 1.0
"""A lead of up to so many standard errors counts as chance."""
_MOST_ROUNDS, _MOST_RETRIES = 40, 4
_RANDOM_DRAWS = 200
_DAMPING = 0.25
_LOWEST_LOGP = -10.0


@dataclass(frozen=True)
class Effect:
    """A measure before and after pruning, beside the removal of as many questions at random."""

    judge: str
    measure: str
    is_independent: bool
    """Whether the judge had no part in choosing the questions that `after` is measured on."""
    questions: int
    before: float
    after: float
    random: tuple[float, float, float]
    """The mean over random removals, and the range of 95% of them."""


@dataclass(frozen=True)
class Pruning:
    """The questions to keep, and how that came about."""

    kept: np.ndarray
    rounds: int
    reason: str
    """Why it stopped."""


def prune(
    questions: Sequence[Question],
    models: Mapping[str, Mapping[str, Picks]],
    budget: float,
    seed: int,
) -> tuple[Pruning, list[Effect]]:
    """Removes at most the share `budget`, by the text and by the models' `blind` picks."""
    data = Labelled.of(questions)
    text = joined_cues(questions)
    judges = data.folds(_JUDGE_FOLDS, seed) == 0
    priors = {name: own["blind"] for name, own in models.items() if "blind" in own}
    pruning = _choose(text, list(priors.values()), data, ~judges, budget, seed)

    judged = Picks.of_scores(as_logp(fitted_scores(text, data, judges[:, None])[:, 0], data))
    lead = judged.credit(data.labels) - 1 / data.counts
    effects = [_effect("text alone", "vs_chance", True, lead[~judges], pruning.kept[~judges])]
    for name, blind in priors.items():
        others = [picks for other, picks in priors.items() if other != name]
        without = _choose(text, others, data, ~judges, budget, seed).kept
        credit = blind.credit(data.labels)
        measures = {"vs_chance": credit - ~blind.is_unread / data.counts}  # a refusal has no lead
        if "raw" in models[name]:
            measures["context_gain"] = models[name]["raw"].credit(data.labels) - credit
        effects += [
            _effect(name, measure, kept is without, values, kept)
            for kept in (without, pruning.kept)
            for measure, values in measures.items()
        ]
    return pruning, effects


def _choose(
    text: sparse.csr_array,
    blind: Sequence[Picks],
    data: Labelled,
    teaches: np.ndarray,
    budget: float,
    seed: int,
) -> Pruning:
    """In each round, thins by the blind runs and a text model that is fitted to what is left."""
    rng, total = np.random.default_rng(seed), len(data.labels)
    damped = text * np.float32(_DAMPING)

    def text_model(kept: np.ndarray) -> np.ndarray:
        # Thinning by a model's noise turns that noise into a reversed prior, so a model with a
        # stronger penalty is weighed against the usual one.
        folds = int(rng.integers(1 << 32))
        models = [_floored(held_out(own, data, folds, teaches & kept)) for own in (text, damped)]
        if min(_lead(own, data, kept) for own in models) <= _NOISE:
            return max(models, key=lambda own: _lead(own, data, kept))  # a blend could reverse them
        return _floored(_combined(models, data, teaches & kept, folds))

    kept, step, rounds, retries = np.ones(total, bool), _STEP, 0, 0
    fixed = [text_model(kept), *(p.shares if p.logp is None else _floored(p.logp) for p in blind)]
    priors = [fixed[0], *fixed]
    # A text model's accuracy also varies with its folds, so it gets twice the room.
    noises = [2 * _NOISE, 2 * _NOISE, *[_NOISE] * len(blind)]
    allowed = [max(0.0, _reversal(p, data, kept)) + n for p, n in zip(priors, noises, strict=True)]
    while leading := [prior for prior in priors if _lead(prior, data, kept) > _NOISE]:
        if (room := int(budget * total) - int((~kept).sum())) < 1:
            return Pruning(kept, rounds, "the budget is spent")
        if retries > _MOST_RETRIES:
            return Pruning(kept, rounds, "removing more would reward answering against the prior")
        lift = np.exp(data.of_label(_combined(leading, data, teaches & kept, seed))) * data.counts
        trial = kept & ~_thinned(lift, kept, min(step * total, room), rng)
        removed = (kept.sum() - trial.sum()) / total
        if rounds == _MOST_ROUNDS or (removed < _LEAST_STEP <= room / total and not retries):
            return Pruning(kept, rounds, "what is left of the prior picks out no questions")
        refitted = [text_model(trial), *fixed]
        if any(_reversal(p, data, trial) > most for p, most in zip(refitted, allowed, strict=True)):
            step, retries = removed / 2, retries + 1
        else:
            kept, priors, step, rounds, retries = trial, refitted, _STEP, rounds + 1, 0
    return Pruning(kept, rounds, "the prior is at chance")


def _floored(logp: np.ndarray) -> np.ndarray:
    """Bounds log-probabilities and their padding, so that no one question outweighs the rest."""
    return logp.clip(min=_LOWEST_LOGP)


def _combined(
    priors: Sequence[np.ndarray], data: Labelled, teaches: np.ndarray, seed: int
) -> np.ndarray:
    """Returns held-out log-probabilities from several scores [questions, options], each with the
    weight that its record deserves.
    """
    opinions = sparse.csr_array(np.column_stack([prior[data.exists] for prior in priors]))
    return held_out(opinions, data, seed, teaches)


def _lead(scores: np.ndarray, data: Labelled, kept: np.ndarray) -> float:
    """Returns by how many standard errors of guessing the top option beats chance."""
    chance = 1 / data.counts[kept]
    excess = data.of_label(chosen_shares(np.where(data.exists, scores, -np.inf)))[kept] - chance
    return float(excess.sum() / np.sqrt((chance * (1 - chance)).sum()))


def _reversal(scores: np.ndarray, data: Labelled, kept: np.ndarray) -> float:
    """Returns the lead of the better way to answer against a prior: its last option, or any but
    its first.
    """
    return max(_lead(-scores, data, kept), -_lead(scores, data, kept))


def _thinned(
    lift: np.ndarray, kept: np.ndarray, most: float, rng: np.random.Generator
) -> np.ndarray:
    """Marks at most `most` questions to remove.

    `lift` is how many times as likely as chance the priors find a question's answer, and it stays
    with probability ceiling / lift. That caps how often an option of any prior
    probability is the answer, and keeps the options' order.
    """

    def removal(ceiling: float) -> np.ndarray:
        return kept * (1 - ceiling / lift.clip(min=ceiling))

    is_capped = removal(1).sum() > most
    ceiling = brentq(lambda own: removal(own).sum() - most, 1, lift.max()) if is_capped else 1
    # Sampling at even steps along the ranking leaves less to luck than a coin for each question.
    order = np.argsort(-lift)
    passed = np.floor(removal(ceiling)[order].cumsum() + rng.random()).clip(max=int(most))
    removed = np.zeros(len(kept), bool)
    removed[order] = np.diff(passed, prepend=0) > 0
    return removed


def _effect(
    judge: str, measure: str, is_independent: bool, values: np.ndarray, kept: np.ndarray
) -> Effect:
    rng, count = np.random.default_rng(0), int(kept.sum())
    draws = [rng.choice(values, count, False).mean() for _ in range(_RANDOM_DRAWS)]
    low, high = np.quantile(draws, [0.025, 0.975]).tolist()
    before, after = float(values.mean()), float(values[kept].mean())
    return Effect(judge, measure, is_independent, count, before, after, (before, low, high))
