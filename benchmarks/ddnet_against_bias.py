"""A control for DDNet's fair test: a generator that learns against frozen bias models.

As the `deconfounded` calibrator does, it is trained on softmax(logits + log prior) and used alone.
"""

from collections.abc import Sequence

import numpy as np
import torch

from deconfound.ddnet.backbone import build_generator
from deconfound.ddnet.bias import bias_model
from deconfound.ddnet.examples import EncodedEvents
from deconfound.ddnet.model import Generator
from deconfound.ddnet.objective import SentenceObjective
from deconfound.ddnet.routing import Policy
from deconfound.ddnet.saved import TrainedModel, digest
from deconfound.kernels import token_losses
from deconfound.pipelines.ddnet.generation import StoredModel
from deconfound.pipelines.ddnet.training import MODEL, DdnetTraining, bias_settings
from deconfound.runtime import loop
from deconfound.runtime.stage import Files, Stage
from deconfound.runtime.worker import Worker
from deconfound.runtime.workspace import Workspace

_CONTROLS = Stage("against-bias", 1, Files)


class AgainstBias(SentenceObjective):
    """A sentence's prior is what one modality adds: the one-modality model that equation 3 picks
    for it, over a model with no input. So the language itself stays the generator's to learn.
    """

    priors: Sequence[tuple[Generator, EncodedEvents]]
    """The model with no input, then each one-modality model, with the events as it reads them."""

    def loss(self, indices: np.ndarray) -> torch.Tensor:
        examples = [self._training[0].example(i) for i in indices]
        sentences = [tokens[1:] for example in examples for tokens in example.sentences]
        labels = torch.tensor([token for tokens in sentences for token in tokens])
        owners = torch.repeat_interleave(torch.tensor(list(map(len, sentences))))
        with torch.no_grad():
            language, *others = (
                m.logits([own.example(i) for i in indices]) for m, own in self.priors
            )
            losses = [
                torch.zeros(len(sentences)).index_add(0, owners, token_losses(own, labels))
                for own in others
            ]
            prior = torch.stack(others)[
                torch.stack(losses).argmin(0)[owners], torch.arange(len(labels))
            ]
        return token_losses(self.model.logits(examples) + prior - language, labels).sum()


def train_against_bias(baseline: DdnetTraining, workspace: Workspace) -> StoredModel:
    """Trains the control with the data and budget of a training whose routing is `none`."""
    job, data, worker = baseline.job, baseline.data, Worker(torch.device("cpu"))
    entry = _CONTROLS.locate(workspace, baseline=baseline.entry.key, bias=job.bias.model_dump())
    lengths, width = job.ddnet.lengths, data.regions.width

    def compute() -> Files:
        generator, priors = build_generator(baseline.backbone, lengths, width, {}, job.seed), []

        def encoded(inputs: Sequence[str]) -> list[EncodedEvents]:
            parts = data.events, data.holdout
            return [
                EncodedEvents(own, generator.vocabulary, lengths, data.regions, inputs)
                for own in parts
            ]

        for inputs in ([], *([modality] for modality in data.modalities)):
            model = bias_model(
                job.bias, generator.vocabulary, lengths, width * (inputs == ["image"]), job.seed
            )
            task = SentenceObjective(model, *(parts := encoded(inputs)))
            loop.fit(task, bias_settings(job), worker, entry, phase="prior", seed=job.seed)
            priors.append((model, parts[0]))
        task = AgainstBias(generator, *encoded(data.modalities))
        task.priors = priors
        loop.fit(task, job.train, worker, entry, phase="control", seed=job.seed)
        trained = TrainedModel(
            generator, Policy("none", (), job.seed), job.ddnet, baseline.region_source
        )
        for name, contents in trained.files().items():
            entry.write(f"{MODEL}/{name}", contents)
        return Files()

    entry.once(compute)
    return StoredModel(entry.path(MODEL), digest(entry.path(MODEL)))
