"""Metrics for multiple-choice rows, and the bias audit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from deconfound.evaluation.balance import effective_size
from deconfound.evaluation.statistics import Bootstrap, Estimate

REFERENCES = ("raw", "text_only")
"""The rows that every other is tested against."""
_HEADLINE = ("accuracy", "nll", "vs_raw", "context_gain")
_CONFIDENCE_BINS = 15
_TIE = 1e-12
"""Scores this close differ only by the rounding of our own arithmetic."""


def chosen_shares(scores: np.ndarray) -> np.ndarray:
    """Returns 1 for the best option along the last axis and 0 for the rest.

    Tied options share the 1.
    """
    is_top = scores >= scores.max(-1, keepdims=True) - _TIE
    return is_top / is_top.sum(-1, keepdims=True).clip(min=1)  # a diverged model has no best


def is_tied(scores: np.ndarray) -> np.ndarray:
    """Marks the questions whose top options are tied."""
    return chosen_shares(scores).max(-1) < 1


@dataclass(frozen=True)
class Answers:
    """One row's log-probabilities [questions, options]."""

    logp: np.ndarray
    under: Mapping[str, np.ndarray]
    """The same when the model is given another context, by condition. `blind` is one.

    Each may have a first axis of draws, over which its accuracy is averaged.
    """
    sets: np.ndarray | None = None
    """Marks the options of each question's conformal answer set, if the row has them."""


@dataclass(frozen=True)
class Truth:
    """The right options of some questions, with their groups and categories."""

    labels: np.ndarray
    groups: Sequence[str]
    categories: Sequence[str]
    weights: np.ndarray | None = None
    """For balanced accuracy."""

    def is_right(self, logp: np.ndarray) -> np.ndarray:
        """Returns each question's credit: 1 or 0, or a share where the top options tie or draws
        differ.
        """
        credit = chosen_shares(logp)[..., np.arange(len(self.labels)), self.labels]
        return credit.reshape(-1, len(self.labels)).mean(0)

    def nll(self, logp: np.ndarray) -> np.ndarray:
        """Returns each question's negative log-likelihood of its right option."""
        return -logp[np.arange(len(logp)), self.labels]


def calibration_error(logp: np.ndarray, is_right: np.ndarray) -> float:
    """Returns the expected gap between confidence and accuracy, over 15 bins of equal width."""
    confidence = np.exp(logp.max(1))
    bins = np.minimum((confidence * _CONFIDENCE_BINS).astype(int), _CONFIDENCE_BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - is_right)).sum() / len(logp))


def recall_spread(labels: np.ndarray, is_right: np.ndarray) -> float:
    """Returns the standard deviation of recall across letters: large when a model favours one."""
    return float(np.std([is_right[labels == letter].mean() for letter in np.unique(labels)]))


def wrong_context(answers: Answers) -> np.ndarray | None:
    """Returns what context gain compares with: another item's context, or else none."""
    return answers.under.get("other_context", answers.under.get("blind"))


def measure(rows: Mapping[str, Answers | None], truth: Truth) -> dict[str, dict[str, float | None]]:
    """Returns every row's metrics, as fractions.

    None marks a row or a measure that does not apply.
    """
    bootstrap = Bootstrap(truth.groups)
    right = {name: truth.is_right(row.logp) for name, row in rows.items() if row}
    blind = rows.get("blind")
    categories = np.asarray(truth.categories)
    kinds = {name: categories == name for name in sorted(set(truth.categories)) if name}
    table: dict[str, dict[str, float | None]] = {}
    for name, row in rows.items():
        metrics = table[name] = dict.fromkeys(_HEADLINE)
        if row is None:
            continue
        metrics |= flat_estimate("accuracy", bootstrap.estimate(right[name]), is_tested=False)
        nll = float(truth.nll(row.logp).mean())
        metrics["nll"] = nll if np.isfinite(nll) else None  # a masked answer has no probability
        if truth.weights is not None:
            metrics |= _balanced(right, name, truth.weights, bootstrap)
        if row.sets is not None:
            metrics |= _of_sets(row.sets, truth.labels, bootstrap)
        if "prior" in right and name != "prior":
            metrics |= flat_estimate(
                "paired/vs_prior", bootstrap.estimate(right[name] - right["prior"])
            )
        if (other := wrong_context(row)) is not None:
            metrics |= flat_estimate(
                "context_gain", bootstrap.estimate(right[name] - truth.is_right(other))
            )
        for reference in REFERENCES:
            if reference in right and reference != name:
                metrics |= flat_estimate(
                    f"vs_{reference}", bootstrap.estimate(right[name] - right[reference])
                )
        metrics["audit/calibration_error"] = calibration_error(row.logp, right[name])
        metrics["audit/recall_spread"] = recall_spread(truth.labels, right[name])
        metrics["audit/ties"] = _mean(is_tied(row.logp))
        if blind:
            agreement = np.minimum(chosen_shares(row.logp), chosen_shares(blind.logp)).sum(1)
            metrics["audit/agrees_with_blind"] = _mean(agreement)
            for part, weights in (("right", right["blind"]), ("wrong", 1 - right["blind"])):
                mean = float(np.average(right[name], weights=weights)) if weights.any() else None
                metrics[f"audit/prior_{part}"] = mean
        for condition, logp in row.under.items():
            given = bootstrap.estimate(truth.is_right(logp))
            metrics |= flat_estimate(f"given/{condition}", given, is_tested=False)
        metrics |= {f"type/{kind}": _mean(right[name][members]) for kind, members in kinds.items()}
    return table


def _balanced(
    right: Mapping[str, np.ndarray], name: str, weights: np.ndarray, bootstrap: Bootstrap
) -> dict[str, float | None]:
    """Returns a row's balanced accuracy, with its effective size and its lead over `raw`."""
    accuracy = bootstrap.estimate(right[name], weights)
    metrics = flat_estimate("balanced_accuracy", accuracy, is_tested=False)
    metrics["balanced_accuracy/effective_size"] = effective_size(weights)
    if name != "raw":
        lead = bootstrap.estimate(right[name] - right["raw"], weights)
        metrics |= flat_estimate("paired/balanced_vs_raw", lead)
    return metrics


def _of_sets(sets: np.ndarray, labels: np.ndarray, bootstrap: Bootstrap) -> dict[str, float | None]:
    """Measures answer sets: how often they hold the answer, and how often they commit to one."""
    holds, sizes = sets[np.arange(len(labels)), labels].astype(float), sets.sum(1)
    return flat_estimate("sets/coverage", bootstrap.estimate(holds), is_tested=False) | {
        "sets/mean_size": _mean(sizes),
        "sets/one_answer": _mean(sizes == 1),
        "sets/accuracy_of_one_answer": _mean(holds[sizes == 1]),
    }


def estimate_of(metrics: Mapping[str, float | None], name: str) -> Estimate | None:
    """Reads back what `flat_estimate` wrote, or gives None if it was not measured."""
    if (mean := metrics.get(name)) is None:
        return None
    low, high, p = (metrics.get(f"{name}/{part}") for part in ("low", "high", "p"))
    return Estimate(mean, low, high, p)


def flat_estimate(name: str, estimate: Estimate, is_tested: bool = True) -> dict[str, float | None]:
    """Returns an estimate as the metrics `name`, `name/low`, `name/high` and `name/p`."""
    parts = {name: estimate.mean, f"{name}/low": estimate.low, f"{name}/high": estimate.high}
    return parts | ({f"{name}/p": estimate.p} if is_tested else {})


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None
