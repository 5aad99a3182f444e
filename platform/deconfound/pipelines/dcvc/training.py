"""What DCVC's training is given and what it stores. `sequence` does the work, on the workers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from deconfound.data.folds import Fold
from deconfound.data.splits import set_aside
from deconfound.dcvc.evidence import Evidence
from deconfound.dcvc.examples import Examples, Texts
from deconfound.dcvc.settings import CalibratorSettings, VcdaSettings, training_defaults
from deconfound.dcvc.terms import Terms
from deconfound.dcvc.vcda import FilterReport, Virtual
from deconfound.hub import Pinned
from deconfound.pipelines.choices.scores import ScoreTable
from deconfound.pipelines.dcvc.plan import DcvcPlan
from deconfound.runtime.records import History
from deconfound.runtime.settings import TrainSettings
from deconfound.runtime.stage import Files, Stage, Stored
from deconfound.runtime.workspace import Workspace
from deconfound.scoring.arrays import uniform_like
from deconfound.scoring.prompt import with_passages
from deconfound.storage import digest

FEATURES = Stage("features", 1, Files)
CALIBRATORS = Stage("calibrators", 1, History)
TERMS = Stage("terms", 1, Files)
ROUNDS = Stage("rounds", 1, FilterReport)
PRIORS = Stage("priors", 1, Files)
MODELS = Stage("models", 1, Files)
UNREAD = "reader_without_passage"
"""The reader again, asked without its passage. It is no row: it shows what the reader guesses."""
_READER_TOKENS = 512
_FEW_QUESTIONS = 1000


@dataclass(frozen=True)
class Recipe:
    """All that decides a calibrator besides its data."""

    settings: CalibratorSettings
    encoder: Pinned
    train: TrainSettings
    seed: int

    @property
    def identity(self) -> dict[str, Any]:
        """Returns what a stored key should hold of it."""
        unused = set() if self.settings.reads_probabilities else {"temperature"}
        settings = self.settings.model_dump(exclude={"encoder", "revision", "prior_folds", *unused})
        return settings | {
            "encoder": self.encoder.identity,
            "train": self.train.identity,
            "seed": self.seed,
        }


@dataclass(kw_only=True)
class Phase(History):
    """One trained calibrator, with its curves."""

    name: str
    key: str


@dataclass(frozen=True)
class Round:
    """One round of VCDA's filter, with the key of the samples that it kept."""

    key: str
    report: FilterReport

    def virtual(self, workspace: Workspace) -> Virtual:
        """Reads the samples that were kept."""
        entry = ROUNDS.at(workspace, self.key)
        arrays = {name: entry.read_array(name) for name in Virtual.none(0).arrays}
        return Virtual(**arrays, weight=0.0)


@dataclass(frozen=True)
class Control:
    """Another row of the table, trained without VCDA."""

    recipe: Recipe
    examples: Examples
    targets: Mapping[str, Texts]


@dataclass(frozen=True)
class EvidenceFit:
    """One evidence head, with how it does on the holdout when the prior is added."""

    head: Evidence
    holdout: dict[str, float]
    """`nll` and `accuracy`."""
    virtual_samples: int


@dataclass(frozen=True)
class Separation:
    """The prior and the evidence, fitted apart."""

    network: Phase
    """The part of the prior that has the encoder."""
    prior: str
    """The key of the prior's other weights."""
    prior_holdout: dict[str, float]
    fits: list[EvidenceFit]
    """Before VCDA, and after each round."""

    @property
    def chosen(self) -> EvidenceFit:
        """Returns the fit with the lowest holdout NLL; the earliest, if they tie."""
        return min(self.fits, key=lambda fit: fit.holdout["nll"])


@dataclass(frozen=True)
class Trained:
    """The calibrators of one training, and the keys of what they stored.

    A sweep's trial has only the phases and rounds.
    """

    phases: list[Phase]
    """Before VCDA, and after each round."""
    rounds: list[Round]
    controls: list[Phase] = field(default_factory=list)
    separation: Separation | None = None
    is_recombined: bool = False
    """Whether the row `dcvc` is evidence plus prior, and not one of the phases."""
    floors: dict[str, list[float]] = field(default_factory=dict)
    """By row, the thresholds of its answer sets."""
    terms: dict[str, dict[str, str]] = field(default_factory=dict)
    """By the targets' name and then by row, the key of the row's terms."""
    model: str | None = None

    @property
    def chosen(self) -> Phase:
        """Returns the phase with the lowest holdout NLL; the earliest, if they tie."""
        return min(self.phases, key=lambda phase: phase.best["holdout_loss"])

    @property
    def by_row(self) -> dict[str, Phase]:
        """Returns the phase behind each row that is one network's alone."""
        rows = {phase.name: phase for phase in self.controls}
        rows |= {"dc": self.phases[0], "dc_vcda": self.phases[-1]}
        return rows if self.is_recombined else rows | {"dcvc": self.chosen}

    def is_whole(self, workspace: Workspace) -> bool:
        """Says whether the workspace still has every entry that this names and a run reads."""
        keys = [key for by_row in self.terms.values() for key in by_row.values()]
        parts: list[Stored[Any]] = [TERMS.at(workspace, key) for key in keys]
        parts += [ROUNDS.at(workspace, round_.key) for round_ in self.rounds]
        parts += [MODELS.at(workspace, self.model)] if self.model else []
        return all(part.result() is not None for part in parts)


_TRAININGS = Stage("trainings", 2, Trained)


@dataclass(frozen=True)
class DcvcTraining:
    """All that a worker needs. It holds no label of a question that it answers."""

    workspace: Workspace
    recipe: Recipe
    vcda: VcdaSettings
    examples: Examples
    uses_blind: bool
    groups: Sequence[str] = ()
    """Of the examples."""
    targets: Mapping[str, Texts] | None = None
    """The questions to answer, by name. With None, as in a sweep, it stops after VCDA."""
    controls: Mapping[str, Control] = field(default_factory=dict)
    saves_model: bool = False

    @property
    def is_small(self) -> bool:
        """Says whether it trains only heads, on few questions."""
        recipes = [self.recipe, *(control.recipe for control in self.controls.values())]
        texts = [self.examples.texts, *(self.targets or {}).values()]
        is_frozen = all(recipe.settings.freeze_encoder for recipe in recipes)
        return is_frozen and sum(len(own.questions) for own in texts) <= _FEW_QUESTIONS

    def locate(self) -> Stored[Trained]:
        """Returns where the whole outcome is stored, so that a rerun starts no workers."""
        return _TRAININGS.locate(
            self.workspace,
            calibrator=[self.recipe.identity, self.examples.key, self.uses_blind],
            prior=[self.recipe.settings.prior_folds, digest(list(self.groups))],
            vcda=self.vcda.model_dump(),
            targets=None if self.targets is None else _keys(self.targets),
            controls={
                name: [control.recipe.identity, control.examples.key, _keys(control.targets)]
                for name, control in self.controls.items()
            },
            saves_model=self.saves_model,
        )


def _keys(targets: Mapping[str, Texts]) -> dict[str, Any]:
    return {name: [texts.key, texts.width] for name, texts in targets.items()}


def training_for(
    plan: DcvcPlan,
    train: ScoreTable,
    workspace: Workspace,
    targets: Mapping[str, ScoreTable] | None = None,
    fold: Fold | None = None,
) -> DcvcTraining:
    """Sets up the training on a table, or on all of it but one `fold`.

    With `targets` to answer, the prior, the evidence head and the controls are trained too.
    """
    job, groups = plan.job, [question.group for question in train.questions]
    assert plan.encoder
    examples = Examples(
        _texts(train),
        train.full,
        train.blind,
        labels=np.array([question.answer for question in train.questions]),
        is_holdout=set_aside(groups, job.train.holdout, job.data.split_seed, "holdout"),
    )
    if fold:
        examples = replace(examples, is_holdout=fold.is_holdout).without(fold.is_answered)
    recipe = Recipe(job.calibrator, plan.encoder, job.train, job.seed)
    training = DcvcTraining(workspace, recipe, job.vcda, examples, train.has_blind, groups)
    if targets is None:
        return training
    asked = {name: _texts(table) for name, table in targets.items()}
    nothing, for_text, controls = uniform_like(examples.full), job.calibrator.for_text_alone(), {}
    unscored = replace(examples, full=nothing, blind=nothing)
    if job.evaluate.text_only:
        controls["text_only"] = Control(replace(recipe, settings=for_text), unscored, asked)
    if plan.reader:
        settings = for_text.model_copy(
            update={"freeze_encoder": False, "max_tokens": _READER_TOKENS}
        )
        defaults = training_defaults(settings, plan.reader.config, len(examples.labels))
        reader = Recipe(settings, plan.reader, job.train.model_copy(update=defaults), job.seed)
        reading = replace(unscored, texts=_with_passages(train))
        passages = {name: _with_passages(table) for name, table in targets.items()}
        controls["reader"] = Control(reader, reading, passages)
        controls[UNREAD] = Control(reader, reading, asked)
    if job.evaluate.paper_head:
        paper = replace(recipe, settings=job.calibrator.with_paper_head())
        controls["paper"] = Control(paper, examples, asked)
    return replace(training, targets=asked, controls=controls, saves_model=fold is None)


def _texts(table: ScoreTable) -> Texts:
    asked = table.questions
    return Texts([q.text for q in asked], [q.options for q in asked], table.full.shape[1])


def _with_passages(table: ScoreTable) -> Texts:
    return replace(_texts(table), questions=with_passages(table.questions))


def read_terms(workspace: Workspace, key: str) -> Terms:
    """Returns a calibrator's stored terms for a set of questions."""
    return Terms.of_array(TERMS.at(workspace, key).read_array("terms"))
