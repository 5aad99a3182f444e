"""Where DDNet's training is stored, and what the driver reads of it. `phases` does the work."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from deconfound import hub, storage
from deconfound.data.events import BoxLabels, Event
from deconfound.ddnet import confounders
from deconfound.ddnet.confounders import Dictionary
from deconfound.ddnet.region_store import RegionStore
from deconfound.ddnet.routing import dictionaries_for, needs_bias_models
from deconfound.ddnet.settings import Modality
from deconfound.pipelines.ddnet.generation import StoredModel
from deconfound.pipelines.ddnet.plan import DdnetJob, DdnetPlan, cut_holdout, modalities_of
from deconfound.pipelines.ddnet.regions import UsableEvents
from deconfound.runtime.records import History, Record
from deconfound.runtime.settings import TrainSettings
from deconfound.runtime.stage import Files, Stage, Stored
from deconfound.runtime.workspace import Workspace

MODEL = "model"
"""The folder of the saved model, within a generator's entry."""


@dataclass(frozen=True)
class Routing:
    """What the bias models found. The arrays and the router are in files beside it."""

    curves: dict[Modality, list[dict[str, float]]]
    shares: dict[str, float]
    """Each modality's share of the training sentences under equation 3."""
    unseen_shares: dict[str, float]
    router: dict[str, float]


@dataclass(kw_only=True)
class TrainedGenerator(History):
    """A fine-tuned generator's curves. The model is in the folder `MODEL` beside them."""

    shares: dict[str, float]
    weights: str
    """A digest of the saved model."""


_DICTIONARIES = Stage("confounders", 1, Files)
_BIAS_SCORES = Stage("bias-scores", 1, History)
_ROUTES = Stage("routes", 1, Routing)
_GENERATORS = Stage("ddnet", 1, TrainedGenerator)


@dataclass(frozen=True)
class TrainingData:
    """Everything that training may see. Every event has a sentence."""

    events: list[Event]
    holdout: list[Event]
    regions: RegionStore | None
    modalities: list[Modality]
    key: str
    """Stands for the events, the holdout and their regions."""

    def by_event(self, by_sentence: np.ndarray) -> list[np.ndarray]:
        """Splits an array with a row for each training sentence into one array for each event."""
        return np.split(by_sentence, np.cumsum([len(e.sentences()) for e in self.events])[:-1])


@dataclass(frozen=True)
class Pretraining:
    """KM-BART's pretraining: its captions with the sentences that passed the filter."""

    events: list[Event]
    holdout: list[Event]
    regions: RegionStore | None
    labels: dict[int, BoxLabels]
    """By `Event.index`."""
    entry: Stored[History]


@dataclass(frozen=True)
class BiasEntries:
    """Where the bias models' results are stored.

    They depend on neither the backbone, N nor the routing.
    """

    models: dict[Modality, Stored[History]]
    entry: Stored[Routing]

    @classmethod
    def locate(cls, job: DdnetJob, data: TrainingData, workspace: Workspace) -> BiasEntries:
        """Finds the entries for a job's training data."""
        identity = {
            "data": data.key,
            "bias": job.bias.model_dump(),
            "lengths": job.ddnet.lengths.model_dump(),
            "train": bias_settings(job).identity,
            "seed": job.seed,
        }
        models = {
            modality: _BIAS_SCORES.locate(workspace, modality=modality, **identity)
            for modality in data.modalities
        }
        return cls(models, _ROUTES.locate(workspace, **identity))


def bias_settings(job: DdnetJob) -> TrainSettings:
    """Returns the training settings of the bias models."""
    return TrainSettings(
        workers=job.train.workers,
        precision=job.train.precision,
        checkpoint_seconds=job.train.checkpoint_seconds,
        epochs=job.bias.epochs,
        batch_size=job.bias.batch_size,
        learning_rate=job.bias.learning_rate,
    )


def pretraining_settings(job: DdnetJob) -> TrainSettings:
    """Returns the training settings of KM-BART's pretraining."""
    assert job.kmbart
    budget = job.kmbart.model_dump(include={"epochs", "batch_size", "learning_rate"})
    return job.train.model_copy(update=budget)


@dataclass(frozen=True)
class DdnetTraining:
    """What the workers are sent. It holds nothing of the validation split."""

    job: DdnetJob
    data: TrainingData
    backbone: hub.Pinned
    text_encoder: hub.Pinned | None
    region_source: dict[str, Any] | None
    dictionaries: dict[Modality, Stored[Files]]
    bias: BiasEntries | None
    entry: Stored[TrainedGenerator]
    row: str
    """`ddnet`, or for the same job with routing `none`, `baseline` or KM-BART's `filter`."""
    pretraining: Pretraining | None

    @classmethod
    def locate(
        cls,
        plan: DdnetPlan,
        usable: UsableEvents,
        workspace: Workspace,
        row: str = "ddnet",
        pretraining: Pretraining | None = None,
    ) -> DdnetTraining:
        """Finds where each stage of one row's training is stored."""
        job, source = plan.job, plan.source.identity if plan.source else None
        plain = {} if row == "ddnet" else {"routing": "none"}
        settings = job.ddnet.model_copy(update={"tags": usable.has_tags} | plain)
        job = job.model_copy(update={"ddnet": settings})
        read = (
            usable.events
            if settings.lengths.place
            else [replace(e, place="") for e in usable.events]
        )
        events, holdout = cut_holdout(job, read)
        modalities = modalities_of(job, events)
        parts = [[(plan.input_key(e), e.sentences()) for e in part] for part in (events, holdout)]
        copies = [[event.group for event in events]] if any(e.original for e in events) else []
        untagged = ["untagged"] if source and not usable.has_tags else []
        key = storage.digest(parts, source, *copies, *untagged)
        data = TrainingData(events, holdout, usable.regions, modalities, key)
        used = dictionaries_for(job.ddnet.routing, modalities)
        dictionaries = {name: _dictionary_entry(plan, data, name, workspace) for name in used}
        bias = None
        if needs_bias_models(job.ddnet.routing, used):
            bias = BiasEntries.locate(job, data, workspace)
        additions: dict[str, Any] = {"pretraining": pretraining.entry.key} if pretraining else {}
        entry = _GENERATORS.locate(
            workspace,
            **additions,
            data=data.key,
            backbone=plan.backbone.identity,
            lengths=job.ddnet.lengths.model_dump(),
            routing=job.ddnet.routing,
            confounders=job.ddnet.confounders if used else None,
            dictionaries={name: own.key for name, own in dictionaries.items()},
            bias=bias and bias.entry.key,
            train=job.train.identity,
            seed=job.seed,
        )
        return cls(
            job,
            data,
            plan.backbone,
            plan.text_encoder,
            source,
            dictionaries,
            bias,
            entry,
            row,
            pretraining,
        )

    @property
    def outputs(self) -> list[Stored[Any]]:
        """Returns every entry that a run reads of this training."""
        parts = [part.entry for part in (self.bias, self.pretraining) if part]
        return [*self.dictionaries.values(), *parts, self.entry]

    @property
    def model(self) -> StoredModel:
        """Returns the trained model's folder and digest."""
        return StoredModel(self.entry.path(MODEL), self.entry.finished().weights)

    def record(self) -> Record:
        """Returns the stored results as an MLflow record. `holdout_loss` is the kept epoch's."""
        history = self.entry.finished()
        curves = {self.row: history.epochs}
        metrics = {**history.best, "best_epoch": history.best_epoch}
        metrics |= {"events/train": len(self.data.events), "events/holdout": len(self.data.holdout)}
        files = {}
        for modality, dictionary in self.read_dictionaries().items():
            metrics[f"confounders/{modality}"] = len(dictionary.names)
            metrics[f"routes/train/{modality}"] = history.shares[modality]
            files[f"confounders/{modality}.csv"] = dictionary.as_csv()
        if self.bias and (detected := self.bias.entry.result()):
            curves = {f"bias_{name}": own for name, own in detected.curves.items()} | curves
            for modality in self.dictionaries:
                metrics[f"routes/reference/{modality}"] = detected.shares[modality]
                metrics[f"routes/reference_unseen/{modality}"] = detected.unseen_shares[modality]
            metrics |= {f"router/{name}": value for name, value in detected.router.items()}
        if self.pretraining:
            curves = {"pretraining": self.pretraining.entry.finished().epochs} | curves
        points = [p for phase, epochs in curves.items() for p in History(epochs).points(phase)]
        return Record(metrics=metrics, points=points, files=files)

    def read_dictionaries(self) -> dict[Modality, Dictionary]:
        """Reads each dictionary, cut to the job's number of confounders."""
        size = self.job.ddnet.confounders
        return {name: Dictionary.load(own).head(size) for name, own in self.dictionaries.items()}


def _dictionary_entry(
    plan: DdnetPlan, data: TrainingData, modality: Modality, workspace: Workspace
) -> Stored[Files]:
    if modality == "image":
        assert plan.source
        made_by: Any = plan.source.identity
        made_from = [(e.image, plan.pictures[e.image].key) for e in data.events if e.image]
    else:
        assert plan.text_encoder
        made_by = plan.text_encoder.identity
        made_from = [(modality, e.text if modality == "event" else e.place) for e in data.events]
    return _DICTIONARIES.locate(
        workspace,
        modality=modality,
        model=made_by,
        data=storage.digest(made_from),
        size=confounders.stored_size(plan.job.ddnet.confounders),
    )
