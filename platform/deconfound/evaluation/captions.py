"""VisualCOMET's metrics of generated sentences: BLEU-2, METEOR, CIDEr, unique and novel."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from pycocoevalcap.bleu.bleu_scorer import cook_refs, cook_test
from pycocoevalcap.cider.cider import Cider

from deconfound.data.events import RELATIONS, Event, Relation
from deconfound.data.formats.visualcomet import Generation
from deconfound.evaluation.captions_meteor import MeteorUnavailable, Pair, alignment_counts, meteor
from deconfound.evaluation.captions_ptb import tokenize
from deconfound.evaluation.pseudovalues import of_leaving_out, of_sums, ratio

_TINY, _SMALL = 1e-15, 1e-9
"""What COCO's BLEU adds to each count and to each total."""


@dataclass(frozen=True)
class CaptionScores:
    """The metrics of one set of generations."""

    metrics: dict[str, float | None]
    """Overall, then as `before/bleu2` and so on. None is not computed, and `notes` says why."""
    notes: list[str]
    by_event: dict[str, list[float]] = field(default_factory=dict)
    """Each overall metric's pseudo-values, in the events' order, for intervals."""


def score_generations(
    generations: Sequence[Generation], events: Iterable[Event], training: Iterable[Event] = ()
) -> CaptionScores:
    """Computes the caption metrics.

    Each sentence is a hypothesis against all references of its event and relation.

    Those without a reference are skipped. A relation is scored as a corpus of its own. `novel`
    needs the `training` events. An empty sentence is neither unique nor novel.
    """
    (scores,) = score_each([generations], list(events), training)
    return scores


def score_each(
    sets: Sequence[Sequence[Generation]], events: Sequence[Event], training: Iterable[Event] = ()
) -> list[CaptionScores]:
    """Does as `score_generations` for several sets, with one start of Java."""
    places, tokenized = {event.index: i for i, event in enumerate(events)}, cache(tokenize)
    corpora = [
        [
            _Hypothesis(place, one.relation, (tokenized(sentence), references))
            for one in generations
            for place in [places[one.event]]
            if (references := tuple(map(tokenized, events[place].references(one.relation))))
            for sentence in one.sentences
        ]
        for generations in sets
    ]
    if not all(corpora):
        nothing = dict.fromkeys(("bleu2", "meteor", "cider"))
        return [
            CaptionScores(nothing, ["No generation has a reference, so none is scored."])
        ] * len(sets)
    pairs, aligned, notes = [one.pair for corpus in corpora for one in corpus], {}, []
    try:
        aligned = dict(zip(pairs, alignment_counts(pairs), strict=True))
    except MeteorUnavailable as reason:
        notes = [str(reason)]
    seen = {same_person(text) for event in training for _, text in event.sentences()}
    scores = []
    for corpus in corpora:
        metrics: dict[str, float | None] = {}
        by_event = _pseudovalues(corpus, len(events), aligned, seen)
        for prefix in ("", *(f"{relation}/" for relation in RELATIONS)):
            if part := [one for one in corpus if prefix in ("", f"{one.relation}/")]:
                found = _pseudovalues(part, len(events), aligned, seen) if prefix else by_event
                metrics |= {
                    prefix + name: None if own is None else float(own.mean())
                    for name, own in found.items()
                }
        listed = {name: own.tolist() for name, own in by_event.items() if own is not None}
        scores.append(CaptionScores(metrics, notes, listed))
    return scores


@dataclass(frozen=True, slots=True)
class _Hypothesis:
    event: int
    """Its event's position."""
    relation: Relation
    pair: Pair


def _pseudovalues(
    corpus: Sequence[_Hypothesis], events: int, aligned: Mapping[Pair, np.ndarray], seen: set[str]
) -> dict[str, np.ndarray | None]:
    """Returns each metric as one value for each event, whose mean is the corpus's score."""
    pairs, owners = [one.pair for one in corpus], np.array([one.event for one in corpus])
    written = [same_person(hypothesis) for hypothesis, _ in pairs]

    def summed(counts: Any) -> np.ndarray:
        totals = np.zeros((events, np.shape(counts)[1]))
        np.add.at(totals, owners, counts)
        return totals

    def averaged(values: Any) -> np.ndarray:
        return of_sums(ratio, summed(np.column_stack([values, np.ones(len(values))])))

    # Leaving an event out loses the sentences that it alone has.
    writers = defaultdict(set)
    for text, owner in zip(written, owners.tolist(), strict=True):
        writers[text].add(owner)
    writers.pop("", None)
    alone = np.bincount([min(own) for own in writers.values() if len(own) == 1], minlength=events)
    with np.errstate(divide="ignore", invalid="ignore"):
        without = (len(writers) - alone) / (len(pairs) - np.bincount(owners, minlength=events))
    found = {
        "bleu2": of_sums(bleu2, summed(_bleu_counts(pairs))),
        "meteor": of_sums(meteor, summed([aligned[pair] for pair in pairs])) if aligned else None,
        "cider": averaged(_ciders(pairs)),
        "unique": of_leaving_out(len(writers) / len(pairs), without),
    }
    return found | (
        {"novel": averaged([bool(t) and t not in seen for t in written])} if seen else {}
    )


def _bleu_counts(pairs: Sequence[Pair]) -> np.ndarray:
    """Returns [pairs, 6]: right and written words and word pairs, and the two lengths."""
    rows = []
    for hypothesis, references in pairs:
        own = cook_test(hypothesis, cook_refs(references, n=2), n=2)
        closest = min(own["reflen"], key=lambda length: (abs(length - own["testlen"]), length))
        rows.append([*own["correct"], *own["guess"], own["testlen"], closest])
    return np.array(rows)


def bleu2(totals: np.ndarray) -> np.ndarray:
    """Returns COCO caption's corpus BLEU-2 from the sums of `_bleu_counts`."""
    precisions = (totals[..., 0:2] + _TINY) / (totals[..., 2:4] + _SMALL)
    length = (totals[..., 4] + _TINY) / (totals[..., 5] + _SMALL)
    return np.sqrt(precisions.prod(-1)) * np.exp(np.minimum(0, 1 - 1 / length))


def _ciders(pairs: Sequence[Pair]) -> np.ndarray:
    """Returns each hypothesis's CIDEr in COCO caption's definition."""
    if not any(any(references) for _, references in pairs):
        return np.zeros(len(pairs))  # COCO's code fails where the references are punctuation alone
    return Cider().compute_score(*_as_coco(pairs))[1]


def same_person(sentence: str) -> str:
    """Makes every person's number 1, so that sentences differ by their words alone."""
    words = sentence.replace("'", " '").split()
    return " ".join("1" if word.isdigit() else word for word in words).replace(" '", "'")


def _as_coco(pairs: Sequence[Pair]) -> tuple[dict[int, list[str]], dict[int, list[str]]]:
    references = {index: list(own) for index, (_, own) in enumerate(pairs)}
    return references, {index: [hypothesis] for index, (hypothesis, _) in enumerate(pairs)}
