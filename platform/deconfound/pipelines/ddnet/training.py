"""DDNet's training phases, which share one start of the workers: dictionaries, bias, generator."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from deconfound import hub, storage
from deconfound.ddnet import confounders, saved
from deconfound.ddnet.backbone import build_generator
from deconfound.ddnet.confounders import Dictionary
from deconfound.ddnet.examples import EncodedEvents
from deconfound.ddnet.objective import SentenceObjective
from deconfound.ddnet.routing import ONE_HOT, Policy, dictionaries_for, needs_bias_models, shares
from deconfound.ddnet.settings import Modality
from deconfound.kernels import with_fast_linear
from deconfound.pipelines.ddnet.bias import BiasStage, TrainingData
from deconfound.pipelines.ddnet.generation import StoredModel
from deconfound.pipelines.ddnet.job import DdnetJob
from deconfound.pipelines.ddnet.plan import Plan, cut_holdout, modalities_of
from deconfound.pipelines.ddnet.regions import Usable
from deconfound.runtime import loop
from deconfound.runtime.records import Point, Record
from deconfound.runtime.worker import Worker
from deconfound.runtime.workspace import Entry, Workspace

_MODEL = "model"


@dataclass(frozen=True)
class Training:
    """What the workers are sent. It holds nothing of the validation split."""

    job: DdnetJob
    data: TrainingData
    backbone: hub.Pinned
    text_encoder: hub.Pinned | None
    region_source: dict[str, Any] | None
    dictionaries: dict[Modality, Entry]
    bias: BiasStage | None
    entry: Entry
    row: str
    """`ddnet`, or `baseline` for the same job with routing `none`."""

    @classmethod
    def locate(
        cls, plan: Plan, usable: Usable, workspace: Workspace, row: str = "ddnet"
    ) -> "Training":
        job, source = plan.job, plan.source.identity if plan.source else None
        if row == "baseline":
            job = job.model_copy(update={"ddnet": job.ddnet.model_copy(update={"routing": "none"})})
        events, holdout = cut_holdout(job, usable.events)
        modalities = modalities_of(job, events)
        parts = [[(plan.input_key(e), e.sentences()) for e in part] for part in (events, holdout)]
        data = TrainingData(
            events, holdout, usable.regions, modalities, storage.digest(parts, source)
        )
        used = dictionaries_for(job.ddnet.routing, modalities)
        dictionaries = {name: _dictionary_entry(plan, data, name, workspace) for name in used}
        bias = None
        if needs_bias_models(job.ddnet.routing, used):
            bias = BiasStage.locate(job, data, workspace)
        entry = workspace.entry(
            "ddnet",
            saved.FORMAT,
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
            job, data, plan.backbone, plan.text_encoder, source, dictionaries, bias, entry, row
        )

    @property
    def is_stored(self) -> bool:
        entries = [
            *self.dictionaries.values(),
            *([self.bias.entry] if self.bias else []),
            self.entry,
        ]
        return all(entry.result() is not None for entry in entries)

    @property
    def model(self) -> StoredModel:
        result = self.entry.result()
        assert result is not None, "training comes first"
        return StoredModel(self.entry.path(_MODEL), result["weights"])

    def __call__(self, worker: Worker) -> None:
        for modality, entry in self.dictionaries.items():
            worker.once(entry, partial(self._build_dictionary, modality, worker))
        if self.bias:
            self.bias.run(worker)
        worker.once(self.entry, partial(self._fine_tune, worker))

    def record(self) -> Record:
        """For MLflow, from the stored results. `holdout_loss` is the kept epoch's."""
        result = self.entry.result()
        assert result is not None, "training comes first"
        history = loop.History(result["epochs"])
        curves = {self.row: history.epochs}
        metrics = {**history.best, "best_epoch": history.best_epoch}
        metrics |= {"events/train": len(self.data.events), "events/holdout": len(self.data.holdout)}
        files = {}
        for modality, dictionary in self._read_dictionaries().items():
            metrics[f"confounders/{modality}"] = len(dictionary.names)
            metrics[f"routes/train/{modality}"] = result["shares"][modality]
            files[f"confounders/{modality}.csv"] = dictionary.as_csv()
        if self.bias and (detected := self.bias.entry.result()):
            curves = {f"bias_{name}": own for name, own in detected["curves"].items()} | curves
            for modality in self.dictionaries:
                metrics[f"routes/reference/{modality}"] = detected["shares"][modality]
                metrics[f"routes/reference_unseen/{modality}"] = detected["unseen_shares"][modality]
            metrics |= {f"router/{name}": value for name, value in detected["router"].items()}
        points = [
            Point(phase, epoch, values)
            for phase, epochs in curves.items()
            for epoch, values in enumerate(epochs)
        ]
        return Record(metrics=metrics, points=points, files=files)

    def _build_dictionary(self, modality: Modality, worker: Worker) -> dict[str, Any]:
        if not worker.is_first:
            return {}
        worker.report(f"Building the {modality} dictionary")
        size, events = confounders.stored_size(self.job.ddnet.confounders), self.data.events
        if modality == "image":
            assert self.data.regions
            images = [event.image for event in events if event.image]
            dictionary = confounders.image_dictionary(images, self.data.regions, size)
        else:
            assert self.text_encoder
            texts = [event.text if modality == "event" else event.place for event in events]
            dictionary = confounders.text_dictionary(texts, self.text_encoder, size, worker.device)
        dictionary.save(self.dictionaries[modality])
        return {"size": len(dictionary.names)}

    def _read_dictionaries(self) -> dict[Modality, Dictionary]:
        size = self.job.ddnet.confounders
        return {name: Dictionary.load(own).head(size) for name, own in self.dictionaries.items()}

    def _fine_tune(self, worker: Worker) -> dict[str, Any]:
        job, data, lengths = self.job, self.data, self.job.ddnet.lengths
        entries = {name: torch.tensor(d.entries) for name, d in self._read_dictionaries().items()}
        width = data.regions.width if data.regions else 0
        model = build_generator(self.backbone, lengths, width, entries, job.seed)
        router = self.bias.read_router() if self.bias else None
        policy = Policy(job.ddnet.routing, tuple(entries), job.seed, router)
        if self.bias and job.ddnet.routing == "reference":
            routes = data.by_event(ONE_HOT[self.bias.read_routes()["routes"]])
        else:
            routes = policy.sentence_routes(data.events, data.regions)
        objective = SentenceObjective(
            with_fast_linear(model).to(worker.device),
            EncodedEvents(data.events, model.vocabulary, lengths, data.regions),
            EncodedEvents(data.holdout, model.vocabulary, lengths, data.regions),
            routes,
            policy.sentence_routes(data.holdout, data.regions),
        )
        decisive = self.row == "ddnet"
        history = loop.fit(
            objective,
            job.train,
            worker,
            self.entry,
            phase=self.row,
            seed=job.seed,
            decisive=decisive,
        )
        if not worker.is_first:
            return {}
        files = saved.TrainedModel(model, policy, job.ddnet, self.region_source).files()
        for name, content in files.items():
            self.entry.write(f"{_MODEL}/{name}", content)
        return {
            "epochs": history.epochs,
            "shares": shares(np.concatenate(routes)),
            "weights": saved.digest(self.entry.path(_MODEL)),
        }


def _dictionary_entry(
    plan: Plan, data: TrainingData, modality: Modality, workspace: Workspace
) -> Entry:
    if modality == "image":
        assert plan.source
        made_by: Any = plan.source.identity
        made_from = [(e.image, plan.pictures[e.image].key) for e in data.events if e.image]
    else:
        assert plan.text_encoder
        made_by = plan.text_encoder.identity
        made_from = [(modality, e.text if modality == "event" else e.place) for e in data.events]
    return workspace.entry(
        "confounders",
        confounders.FORMAT,
        modality=modality,
        model=made_by,
        data=storage.digest(made_from),
        size=confounders.stored_size(plan.job.ddnet.confounders),
    )
