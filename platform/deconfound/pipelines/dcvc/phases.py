"""The calibrator's stored steps, as they run on a training worker. Each is computed once."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import safetensors.torch
import torch

from deconfound.dcvc import calibrator
from deconfound.dcvc.encoder import Features, LiveFeatures, StoredFeatures
from deconfound.dcvc.examples import Examples, Texts
from deconfound.dcvc.heads import HEADS
from deconfound.dcvc.objective import Calibration, Network
from deconfound.dcvc.settings import VcdaSettings
from deconfound.dcvc.terms import Terms
from deconfound.dcvc.vcda import FilterReport, Virtual, augment
from deconfound.pipelines.dcvc.training import (
    CALIBRATORS,
    FEATURES,
    ROUNDS,
    TERMS,
    Phase,
    Recipe,
    Round,
    read_terms,
)
from deconfound.runtime import loop
from deconfound.runtime.records import History, PhaseRole, Step
from deconfound.runtime.stage import Files
from deconfound.runtime.worker import Worker
from deconfound.runtime.workspace import Workspace
from deconfound.scoring.arrays import array_key
from deconfound.text_encoder import TextEncoder

_WEIGHTS = "weights.safetensors"
_QUESTIONS_AT_ONCE = 128
_FEWEST_BATCHES_FOR_A_BAR = 32


@dataclass(frozen=True)
class Phases:
    """The calibrators that one recipe gives on one set of examples."""

    workspace: Workspace
    worker: Worker
    recipe: Recipe
    examples: Examples

    def train(
        self, name: str, virtual: Virtual | None = None, role: PhaseRole | None = None
    ) -> Phase:
        """Trains a calibrator from the initial weights, on the originals and `virtual`."""
        if virtual is None or not len(virtual.origins):
            virtual = Virtual.none(self.examples.full.shape[1])
        recipe, added = self.recipe, [array_key(*virtual.arrays.values()), virtual.weight]
        entry = CALIBRATORS.locate(
            self.workspace, **recipe.identity, data=self.examples.key, virtual=added
        )

        def compute() -> History:
            features, device = self.features(self.examples.texts), self.worker.device
            task = Calibration(
                features, self.examples, virtual, recipe.settings, recipe.seed, device
            )
            history = loop.fit(
                task,
                recipe.train,
                self.worker,
                entry,
                phase=name,
                seed=recipe.seed,
                role=role,
            )
            if self.worker.is_first:
                state = {key: t.to("cpu", copy=True) for key, t in task.model.state_dict().items()}
                entry.write(_WEIGHTS, safetensors.torch.save(state))
            return history

        return Phase(entry.once(compute, self.worker).epochs, name=name, key=entry.key)

    def terms(self, phase: Phase, texts: Texts, only: np.ndarray | None = None) -> str:
        """Stores the phase's terms for `texts`, or `only` those marked, and returns their key."""
        part = {} if only is None else {"only": array_key(only)}
        entry = TERMS.locate(
            self.workspace, calibrator=phase.key, texts=texts.key, width=self._width(texts), **part
        )

        def compute() -> Files:
            network = self._trained(phase, self.features(texts))
            asked = np.arange(len(texts)) if only is None else np.flatnonzero(only)
            batches = loop.like_length_batches(network.features.lengths[asked], _QUESTIONS_AT_ONCE)
            with loop.autocast(self.recipe.train, self.worker.device):
                parts = self._map(
                    f"Applying {phase.name}", network.terms, [asked[rows] for rows in batches]
                )
            if self.worker.is_first:
                order = np.argsort(np.concatenate(batches))
                entry.write_array("terms", np.concatenate(parts)[order])
            return Files()

        entry.once(compute, self.worker)
        return entry.key

    def terms_of_examples(self, phase: Phase, only: np.ndarray) -> Terms:
        """Returns the phase's terms for the marked examples."""
        return read_terms(self.workspace, self.terms(phase, self.examples.texts, only))

    def filter(self, phase: Phase, settings: VcdaSettings, number: int) -> tuple[Virtual, Round]:
        """Runs round `number` of VCDA, with `phase` as the filter."""
        drawing = settings.model_dump(exclude={"rounds", "weight"})
        entry = ROUNDS.locate(self.workspace, filter=phase.key, number=number, **drawing)

        def compute() -> FilterReport:
            terms = read_terms(self.workspace, self.terms(phase, self.examples.texts))
            seed = [self.recipe.seed, number]
            virtual, report = augment(self.examples, terms, self.recipe.settings, settings, seed)
            for name, array in virtual.arrays.items() if self.worker.is_first else ():
                entry.write_array(name, array)
            return report

        round_ = Round(entry.key, entry.once(compute, self.worker))
        return replace(round_.virtual(self.workspace), weight=settings.weight), round_

    def calibrator(self, phase: Phase, uses_blind: bool) -> calibrator.Calibrator:
        """Loads the phase's weights as a `Calibrator`."""
        encoder, pinned = self._encoder(), self.recipe.encoder
        head = self._trained(phase, LiveFeatures(encoder, [], np.full((1, 1), -1))).head
        revision = None if pinned.is_folder else pinned.revision
        settings = self.recipe.settings.model_copy(update={"revision": revision})
        return calibrator.Calibrator(settings, encoder, head, uses_blind)

    def _width(self, texts: Texts) -> int:
        return texts.width or self.examples.full.shape[1]

    def _encoder(self) -> TextEncoder:
        pinned, max_tokens = self.recipe.encoder, self.recipe.settings.max_tokens
        return (
            TextEncoder(pinned.name, max_tokens, **pinned.arguments).to(self.worker.device).eval()
        )

    def _trained(self, phase: Phase, features: Features) -> Network:
        network = Network(features, HEADS[self.recipe.settings.head](features.width))
        weights = CALIBRATORS.at(self.workspace, phase.key).read(_WEIGHTS)
        # A frozen encoder is not among the weights.
        network.load_state_dict(safetensors.torch.load(weights), strict=False)
        return network.to(self.worker.device)

    def features(self, texts: Texts) -> Features:
        """Returns the features of `texts` under the encoder's pretrained weights."""
        width = self._width(texts)
        if not self.recipe.settings.freeze_encoder:
            encoder, (pairs, index) = self._encoder(), texts.pairs(width)
            return LiveFeatures(encoder, encoder.tokenize(pairs), index)
        entry = FEATURES.locate(
            self.workspace,
            encoder=self.recipe.encoder.identity,
            max_tokens=self.recipe.settings.max_tokens,
            precision=self.recipe.train.precision,
            texts=texts.key,
            width=width,
        )

        def compute() -> Files:
            encoder, (pairs, index) = self._encoder(), texts.pairs(width)
            tokens = encoder.tokenize(pairs)
            passes = encoder.passes(tokens)

            def encode(rows: np.ndarray) -> np.ndarray:
                return encoder.encode([tokens[i] for i in rows]).cpu().numpy()

            with torch.no_grad(), loop.autocast(self.recipe.train, self.worker.device):
                parts = self._map("Encoding questions", encode, passes)
            if self.worker.is_first:
                entry.write_array("features", np.concatenate(parts))
                position = np.argsort(np.concatenate(passes))
                entry.write_array("index", np.where(index < 0, -1, position[index]))
            return Files()

        entry.once(compute, self.worker)
        table, index = entry.read_array("features"), entry.read_array("index")
        return StoredFeatures(table, index, self.worker.device)

    def _map(self, title: str, function: Any, batches: list[np.ndarray]) -> list[np.ndarray]:
        done, total = 0, -(-len(batches) // self.worker.count)

        def counted(batch: np.ndarray) -> np.ndarray:
            nonlocal done
            result, done = function(batch), done + 1
            if total >= _FEWEST_BATCHES_FOR_A_BAR:
                self.worker.report(Step(title, done, total))
            return result

        return self.worker.map(counted, batches)
