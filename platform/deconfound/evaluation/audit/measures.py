"""An audit's metrics, each with an interval over groups, overall and by category."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from deconfound.data.formats.official import (
    Official,
    all_right,
    numbered,
    official_terms,
    rotation_sets,
)
from deconfound.data.questions import LETTERS, Question
from deconfound.evaluation.audit.shortcuts import Shortcuts
from deconfound.evaluation.audit.text_model import Labelled
from deconfound.evaluation.choices import calibration_error, flat_estimate
from deconfound.evaluation.picks import Picks
from deconfound.evaluation.statistics import Bootstrap, Estimate

SHORTCUTS = "shortcuts"
"""The row of the text-only model."""
MOST_CATEGORIES = 100
_NO_WIDTH = 1e-9
_GAINS = {
    "blind": "context_gain",
    "shuffled": "gain_from_order",
    "reversed": "gain_from_direction",
    "one_frame": "gain_from_frames",
}
"""The metric of `raw` that compares it with each of these conditions."""

type Metrics = dict[str, dict[str, float | None]]


class Term(NamedTuple):
    """A value for each question, whose mean under `weights` is a metric."""

    values: np.ndarray
    weights: np.ndarray | None = None


@dataclass(frozen=True)
class Evidence:
    """All that an audit has gathered."""

    questions: Sequence[Question]
    data: Labelled
    picks: Mapping[str, Picks]
    """By row: `raw`, `blind` and the conditions, as far as the model answered."""
    shortcuts: Shortcuts | None
    """None with a single group, from which nothing can be held out."""
    official: Official | None = None

    @cached_property
    def categories(self) -> dict[str, np.ndarray]:
        """Returns the members of the largest categories and subsets, by name."""
        members = defaultdict(list)
        for i, question in enumerate(self.questions):
            for name in (question.category, *question.subsets):
                members[name].append(i)
        members.pop("", None)
        largest = sorted(members, key=lambda name: -len(members[name]))[:MOST_CATEGORIES]
        return {
            name: np.array(members[name]) for name in sorted(largest, key=lambda n: (": " in n, n))
        }


def measure(evidence: Evidence) -> Metrics:
    """Returns every row's metrics. Those of a category are named `type/CATEGORY/METRIC`."""
    terms = {row: _row_terms(row, evidence) for row in evidence.picks}
    if "raw" in terms:
        terms["raw"] |= _context_terms(evidence) | _set_terms(evidence)
    if evidence.shortcuts:
        terms[SHORTCUTS] = _shortcut_terms(evidence.shortcuts, evidence.data)
    rows: Metrics = {row: {} for row in terms}
    parts = {f"type/{name}/": members for name, members in evidence.categories.items()}
    whole: dict[str, np.ndarray | slice] = {"": slice(None)}
    with ThreadPoolExecutor(2) as threads:
        measure_part = partial(_measure_part, terms, evidence.data.groups)
        for found in threads.map(measure_part, *zip(*(whole | parts).items(), strict=True)):
            for row, metrics in found.items():
                rows[row] |= metrics
    for row in evidence.picks:
        rows[row] |= _totals(row, evidence)
    if "raw" in rows:
        rows["raw"].setdefault("context_gain", None)
    return rows


def _measure_part(
    terms: Mapping[str, Mapping[str, Term]],
    groups: np.ndarray,
    prefix: str,
    members: np.ndarray | slice,
) -> Metrics:
    """Estimates every term on some of the questions, and puts `prefix` before its name."""
    bootstrap, rows = Bootstrap(groups[members]), dict[str, dict[str, float | None]]()
    for row, own in terms.items():
        rows[row] = {}
        for name, (values, weights) in own.items():
            weights = None if weights is None else weights[members]
            if (weights is None or weights.any()) and not (prefix and name == "official"):
                is_difference = "gain" in name or name.startswith(("vs_", "letter_preference"))
                estimate = bootstrap.estimate(values[members], weights)
                if name not in ("chance", "nll"):
                    estimate = _cautious(estimate, row == SHORTCUTS, -1 if is_difference else 0)
                rows[row] |= flat_estimate(prefix + name, estimate, is_difference)
    return rows


def _cautious(estimate: Estimate, is_cross_validated: bool, least: float) -> Estimate:
    """Widens the interval of a share, from `least` to 1, where resampling is too sure."""
    if is_cross_validated:  # folds that learn each other's labels can double the variance
        estimate = estimate.widened(2**0.5)
    if (low := estimate.low) is None or (high := estimate.high) is None:
        return estimate
    if high - low < _NO_WIDTH:  # what no group showed may hold in a few unseen ones
        unseen = 1 - 0.025 ** (1 / estimate.groups)
        low, high = low - unseen, high + unseen
    return replace(estimate, low=max(low, least), high=min(high, 1.0))


def _row_terms(row: str, evidence: Evidence) -> dict[str, Term]:
    picks, data = evidence.picks[row], evidence.data
    credit = picks.credit(data.labels)
    terms = {"accuracy": Term(credit)}
    if row != "raw" and "raw" in evidence.picks:
        terms["vs_raw"] = Term(credit - evidence.picks["raw"].credit(data.labels))
    if row in ("raw", "blind"):
        is_read = 1.0 - picks.is_unread
        terms["unread"] = Term(1 - is_read)
        for i, letter in enumerate(LETTERS[: picks.shares.shape[1]]):
            excess = picks.shares[:, i] - (data.labels == i)
            terms[f"letter_preference/{letter}"] = Term(excess, None if is_read.all() else is_read)
    if picks.logp is not None:
        terms["nll"] = Term(-data.of_label(picks.logp))
    return terms


def _context_terms(evidence: Evidence) -> dict[str, Term]:
    """Compares the model with itself when it is shown less."""
    data, raw = evidence.data, evidence.picks["raw"]
    right = raw.credit(data.labels)
    terms = {
        name: Term(right - evidence.picks[row].credit(data.labels))
        for row, name in _GAINS.items()
        if row in evidence.picks
    }
    if not (blind := evidence.picks.get("blind")):
        return terms
    gain = terms["context_gain"].values
    both = right - gain.clip(min=0)
    terms |= {
        "also_right_blind": Term(both / np.where(right, right, 1), right),
        "fixed": Term(gain.clip(min=0)),
        "broke": Term((-gain).clip(min=0)),
    }
    if (is_unread := raw.is_unread | blind.is_unread).any():
        terms["gain_where_read"] = Term(gain, 1.0 - is_unread)
    if raw.logp is not None and blind.logp is not None:
        chances = [np.exp(data.of_label(logp)) for logp in (raw.logp, blind.logp)]
        terms["gain_in_probability"] = Term(chances[0] - chances[1])
    return terms


def _set_terms(evidence: Evidence) -> dict[str, Term]:
    """Gives the measures that count several answers as one, and the benchmark's official score."""
    questions, labels = evidence.questions, evidence.data.labels
    right, terms = evidence.picks["raw"].credit(labels), {}
    if has_shared_groups := evidence.data.groups.max() + 1 < len(questions):
        sets = rotation_sets(questions)
        orders = numbered(zip(sets.tolist(), (q.options for q in questions), strict=True))
    else:
        sets = orders = np.arange(len(questions))
    if rotations := evidence.picks.get("rotations"):
        terms["circular_accuracy"] = Term(*all_right(sets, rotations.always_right(labels)))
    elif has_shared_groups and _are_rotated(sets, orders):
        terms["circular_accuracy"] = Term(*all_right(sets, right))
    if any(question.pair for question in questions):
        values, weights = all_right(numbered(q.pair for q in questions), right)
        terms["pair_accuracy"] = Term(values, weights * [bool(q.pair) for q in questions])
    if evidence.official == "circular":
        terms |= {"official": terms["circular_accuracy"]} if "circular_accuracy" in terms else {}
    elif evidence.official:
        terms["official"] = Term(*official_terms(evidence.official, questions, right))
    return terms


def _are_rotated(sets: np.ndarray, orders: np.ndarray) -> bool:
    """Says whether most questions come in several orders, as a few repeats by chance do not."""
    per_set = np.bincount(sets[np.unique(orders, return_index=True)[1]])
    return bool((per_set > 1).mean() > 0.5)


def _shortcut_terms(shortcuts: Shortcuts, data: Labelled) -> dict[str, Term]:
    credit, chance = shortcuts.together.credit(data.labels), 1 / data.counts
    return {
        "accuracy": Term(credit),
        "chance": Term(chance),
        "vs_chance": Term(credit - chance),
        "score": Term(shortcuts.scores),
        **{f"vs_chance_by/{cue}": Term(own - chance) for cue, own in shortcuts.by_cue.items()},
    }


def _totals(row: str, evidence: Evidence) -> dict[str, float | None]:
    """Gives the metrics that are no mean over questions. Those under `count/` are not fractions."""
    picks, labels = evidence.picks[row], evidence.data.labels
    credit = picks.credit(labels)
    totals: dict[str, float | None] = {"count/right": float(credit.sum())}
    if picks.logp is not None:
        totals["calibration_error"] = calibration_error(picks.logp, credit)
    if row in ("raw", "blind"):
        totals["count/unread"] = int(picks.is_unread.sum())
        for i, chosen in enumerate(picks.shares.sum(0)):
            totals[f"count/chosen/{LETTERS[i]}"] = float(chosen)
            totals[f"count/label/{LETTERS[i]}"] = int((labels == i).sum())
    return totals
