"""Trains the one-modality models, and stores their scores, routes and router. Runs on workers."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import compress

import numpy as np
import safetensors.numpy

from deconfound.data.events import Event
from deconfound.data.splits import set_aside
from deconfound.ddnet import bias
from deconfound.ddnet.examples import EncodedEvents
from deconfound.ddnet.objective import SentenceObjective
from deconfound.ddnet.router import Router, fit_router
from deconfound.ddnet.routing import ONE_HOT, shares
from deconfound.ddnet.settings import MODALITIES, Modality
from deconfound.ddnet.shown import present_modalities
from deconfound.ddnet.vocabulary import Vocabulary
from deconfound.pipelines.ddnet.plan import DdnetJob
from deconfound.pipelines.ddnet.training import DdnetTraining, Routing, TrainingData, bias_settings
from deconfound.runtime import loop
from deconfound.runtime.records import History
from deconfound.runtime.stage import Stored
from deconfound.runtime.worker import Worker

_SCORES, _ROUTES, _ROUTER, _WORDS = (
    "scores.safetensors",
    "routes.safetensors",
    "router.safetensors",
    "router_words.json",
)


@dataclass(frozen=True)
class BiasStage:
    """Finds each training sentence's target modality, and fits the router to it."""

    job: DdnetJob
    data: TrainingData
    models: dict[Modality, Stored[History]]
    entry: Stored[Routing]

    @classmethod
    def of(cls, training: DdnetTraining) -> BiasStage:
        """Returns the bias stage of a training whose routing has one."""
        assert training.bias, "this routing has no bias models"
        return cls(training.job, training.data, training.bias.models, training.bias.entry)

    def run(self, worker: Worker) -> None:
        """Does the stage's work, unless it is stored."""
        self.entry.once(partial(self._detect, worker), worker)

    def read_routes(self) -> dict[str, np.ndarray]:
        """Reads training's `scores` (sentences, 3) and `routes` (sentences), and `unseen`
        (events).
        """
        return safetensors.numpy.load(self.entry.read(_ROUTES))

    def read_router(self) -> Router:
        """Reads the fitted router."""
        arrays = safetensors.numpy.load(self.entry.read(_ROUTER))
        return Router(json.loads(self.entry.read(_WORDS)), arrays)

    def _detect(self, worker: Worker) -> Routing | None:
        job, data = self.job, self.data
        groups = [event.group for event in data.events]
        unseen = set_aside(groups, job.bias.unseen, job.seed, "part for the router")
        seen = _chosen(data.events, ~unseen)
        vocabulary = bias.bias_vocabulary(
            seen, job.bias.words, tagged=data.regions is not None, reads_tags=bool(job.ddnet.tags)
        )
        curves = {
            modality: entry.once(partial(self._score, modality, seen, vocabulary, worker), worker)
            for modality, entry in self.models.items()
        }
        if not worker.is_first:
            return None
        sentences = np.array([len(event.sentences()) for event in data.events])
        scores = np.full((sentences.sum(), len(MODALITIES)), -np.inf, np.float32)
        for modality, entry in self.models.items():
            stored = safetensors.numpy.load(entry.read(_SCORES))
            scores[:, MODALITIES.index(modality)] = stored["scores"]
        routes = bias.target_modality(scores)
        labels = [own for own, keep in zip(data.by_event(routes), unseen, strict=True) if keep]
        router, quality = fit_router(_chosen(data.events, unseen), data.regions, labels, job.seed)
        arrays = {"scores": scores, "routes": routes, "unseen": unseen}
        self.entry.write(_ROUTES, safetensors.numpy.save(arrays))
        self.entry.write(_ROUTER, safetensors.numpy.save(router.arrays))
        self.entry.write(_WORDS, json.dumps(router.words).encode())
        return Routing(
            {modality: history.epochs for modality, history in curves.items()},
            shares(ONE_HOT[routes]),
            shares(ONE_HOT[routes[np.repeat(unseen, sentences)]]),
            asdict(quality) if quality else {},
        )

    def _score(
        self, modality: Modality, seen: list[Event], vocabulary: Vocabulary, worker: Worker
    ) -> History:
        """Trains one model, freezes it, and stores its score of every training sentence."""
        job, data, entry = self.job, self.data, self.models[modality]
        column, settings = MODALITIES.index(modality), bias_settings(job)

        def encode(events: Sequence[Event]) -> tuple[EncodedEvents, np.ndarray]:
            has = present_modalities(events, data.regions)[:, column]
            own = _chosen(events, has)
            encoded = EncodedEvents(own, vocabulary, job.ddnet.lengths, data.regions, [modality])
            return encoded, np.flatnonzero(has)

        scores = np.full(sum(len(event.sentences()) for event in data.events), -np.inf, np.float32)
        (training, _), (holdout, _) = encode(seen), encode(data.holdout)
        history = History()
        # A modality too rare to train and choose a model on is never the target.
        if len(training) and len(holdout):
            width = data.regions.width if data.regions and modality == "image" else 0
            model = bias.bias_model(job.bias, vocabulary, job.ddnet.lengths, width, job.seed)
            objective = SentenceObjective(model.to(worker.device), training, holdout)
            history = loop.fit(
                objective, settings, worker, entry, phase=f"bias_{modality}", seed=job.seed
            )
            everything, positions = encode(data.events)
            batches = loop.like_length_batches(everything.lengths, job.bias.batch_size)
            found = worker.map(partial(bias.bias_scores, model, everything), batches)
            places = data.by_event(np.arange(len(scores)))
            order = [places[positions[index]] for batch in batches for index in batch]
            scores[np.concatenate(order)] = np.concatenate(found)
        if worker.is_first:
            entry.write(_SCORES, safetensors.numpy.save({"scores": scores}))
        return history


def _chosen(events: Sequence[Event], mask: np.ndarray) -> list[Event]:
    return list(compress(events, mask))
