"""DDNet's training, as it runs on a worker: dictionaries, bias models, then the generator."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import safetensors.torch
import torch

from deconfound.ddnet import confounders, saved
from deconfound.ddnet.backbone import build_generator
from deconfound.ddnet.examples import EncodedEvents
from deconfound.ddnet.kmbart import PretrainingTasks
from deconfound.ddnet.model import Generator
from deconfound.ddnet.objective import SentenceObjective
from deconfound.ddnet.routing import ONE_HOT, Policy, shares
from deconfound.ddnet.settings import Modality
from deconfound.ddnet.word_features import embed_words
from deconfound.kernels import with_fast_layers
from deconfound.pipelines.ddnet.bias import BiasStage
from deconfound.pipelines.ddnet.training import (
    MODEL,
    DdnetTraining,
    TrainedGenerator,
    pretraining_settings,
)
from deconfound.runtime import loop
from deconfound.runtime.records import History
from deconfound.runtime.stage import Files
from deconfound.runtime.worker import Worker

_WEIGHTS = "weights.safetensors"


def train_all(training: DdnetTraining, worker: Worker) -> None:
    """Builds the dictionaries, trains the bias models, and then fine-tunes the generator."""
    for modality, entry in training.dictionaries.items():
        entry.once(partial(_build_dictionary, training, modality, worker), worker)
    bias = BiasStage.of(training) if training.bias else None
    if bias:
        bias.run(worker)
    if training.pretraining:
        training.pretraining.entry.once(partial(_pretrain, training, worker), worker)
    training.entry.once(partial(_fine_tune, training, bias, worker), worker)


def _build_dictionary(training: DdnetTraining, modality: Modality, worker: Worker) -> Files | None:
    if not worker.is_first:
        return None
    worker.report(f"Building the {modality} dictionary")
    size, data = confounders.stored_size(training.job.ddnet.confounders), training.data
    if modality == "image":
        assert data.regions
        images = [event.image for event in data.events if event.image]
        dictionary = confounders.image_dictionary(images, data.regions, size)
    else:
        assert training.text_encoder
        texts = [event.text if modality == "event" else event.place for event in data.events]
        embed = partial(embed_words, encoder=training.text_encoder, device=worker.device)
        dictionary = confounders.text_dictionary(texts, embed, size)
    dictionary.save(training.dictionaries[modality])
    return Files()


def _generator(training: DdnetTraining, entries: Mapping[Modality, torch.Tensor]) -> Generator:
    job, regions = training.job, training.data.regions
    width, has_tags = regions.width if regions else 0, bool(job.ddnet.tags)
    return build_generator(training.backbone, job.ddnet.lengths, width, entries, job.seed, has_tags)


def _pretrain(training: DdnetTraining, worker: Worker) -> History:
    job, own, settings = training.job, training.pretraining, training.job.kmbart
    assert own and settings
    model = with_fast_layers(_generator(training, {}))
    parts = own.events, own.holdout
    task = PretrainingTasks(
        model, parts, own.regions, own.labels, job.ddnet.lengths, settings.tasks
    )
    task.model.to(worker.device)
    train = pretraining_settings(job)
    history = loop.fit(task, train, worker, own.entry, phase="pretraining", seed=job.seed)
    if worker.is_first:
        own.entry.write(_WEIGHTS, safetensors.torch.save(saved.weights_of(model)))
    return history


def _fine_tune(
    training: DdnetTraining, bias: BiasStage | None, worker: Worker
) -> TrainedGenerator | None:
    job, data, entry = training.job, training.data, training.entry
    entries = {name: torch.tensor(d.entries) for name, d in training.read_dictionaries().items()}
    model, lengths = _generator(training, entries), job.ddnet.lengths
    policy = Policy(
        job.ddnet.routing, tuple(entries), job.seed, bias.read_router() if bias else None
    )
    if bias and job.ddnet.routing == "reference":
        routes = data.by_event(ONE_HOT[bias.read_routes()["routes"]])
    else:
        routes = policy.sentence_routes(data.events, data.regions)
    objective = SentenceObjective(
        with_fast_layers(model).to(worker.device),
        EncodedEvents(data.events, model.vocabulary, lengths, data.regions),
        EncodedEvents(data.holdout, model.vocabulary, lengths, data.regions),
        routes,
        policy.sentence_routes(data.holdout, data.regions),
    )
    if training.pretraining:  # all but the intervention, and with the regions' centre
        weights = safetensors.torch.load(training.pretraining.entry.read(_WEIGHTS))
        model.load_state_dict(weights, strict=False)
    history = loop.fit(
        objective,
        job.train,
        worker,
        entry,
        phase=training.row,
        seed=job.seed,
        role="last" if training.row == "ddnet" else None,
    )
    if not worker.is_first:
        return None
    files = saved.TrainedModel(model, policy, job.ddnet, training.region_source).files()
    for name, content in files.items():
        entry.write(f"{MODEL}/{name}", content)
    used, digest = shares(np.concatenate(routes)), saved.digest(entry.path(MODEL))
    return TrainedGenerator(history.epochs, shares=used, weights=digest)
