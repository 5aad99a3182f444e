"""What a finished training has decided about some questions, before it sees their scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from deconfound.dcvc import baselines
from deconfound.dcvc.settings import CalibratorSettings
from deconfound.dcvc.terms import ON_LOGP, Terms, calibrate
from deconfound.evaluation.abstention import floor_for
from deconfound.pipelines.choices.results import Rule
from deconfound.pipelines.choices.scores import ScoreTable
from deconfound.pipelines.dcvc.training import UNREAD, DcvcTraining, Trained, read_terms
from deconfound.scoring.arrays import normalised, uniform_like

_WITHOUT_SCORES = ("text_only", "reader", UNREAD)


@dataclass(frozen=True)
class Decisions:
    """Every array has a row for each question, so that folds can be put together."""

    terms: dict[str, Terms]
    """By row of the table, as are the next two."""
    settings: dict[str, CalibratorSettings]
    floors: dict[str, np.ndarray]
    temperature: np.ndarray
    uses_blind: bool

    def rules(self, table: ScoreTable) -> dict[str, Rule]:
        """Returns each trained row's rule for the table of these questions."""
        blind = table.blind if self.uses_blind else uniform_like(table.blind)
        rules: dict[str, Rule] = {"temperature": lambda s: normalised(s / self.temperature)}
        for row, terms in self.terms.items():
            rules[row] = partial(calibrate, terms, blind=blind, settings=self.settings[row])
        return rules


def decisions_on(name: str, training: DcvcTraining, trained: Trained, coverage: float) -> Decisions:
    """Reads the terms for the training's targets of this name."""
    assert trained.separation
    terms = {row: read_terms(training.workspace, key) for row, key in trained.terms[name].items()}
    settings = {row: training.controls.get(row, training).recipe.settings for row in terms}
    shape = terms["prior"].offset.shape
    for row in terms.keys() & _WITHOUT_SCORES:
        terms[row] = Terms(np.zeros(shape), np.zeros(shape), terms[row].offset)
    terms["deconfounded"] = trained.separation.chosen.head.terms(shape)
    terms["recombined"] = terms["prior"] + terms["deconfounded"]
    terms.setdefault("dcvc", terms["recombined"])
    examples, known = training.examples, training.examples.is_labelled
    temperature = baselines.fit_temperature(examples.full[known], examples.labels[known])
    column = partial(np.full, (shape[0], 1))
    return Decisions(
        terms,
        dict.fromkeys(terms, ON_LOGP) | settings | {"prior": ON_LOGP},
        {row: column(floor_for(floors, coverage)) for row, floors in trained.floors.items()},
        column(temperature),
        training.uses_blind,
    )


def out_of_fold(folds: Sequence[Decisions], answered: Sequence[np.ndarray]) -> Decisions:
    """Takes each question's decisions from the one fold that has it marked in `answered`."""
    owner, questions = np.argmax(answered, 0), np.arange(len(answered[0]))

    def own(arrays: list[np.ndarray]) -> np.ndarray:
        return np.stack(arrays)[owner, questions]

    first = folds[0]
    return replace(
        first,
        terms={r: Terms.of_array(own([f.terms[r].as_array() for f in folds])) for r in first.terms},
        floors={row: own([fold.floors[row] for fold in folds]) for row in first.floors},
        temperature=own([fold.temperature for fold in folds]),
    )
