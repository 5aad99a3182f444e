"""The calibrator's stored steps, as they run on a training worker. Each is computed once."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import safetensors.torch
import torch

from deconfound.dcvc import calibrator
from deconfound.dcvc.encoder import Features, LiveFeatures, StoredFeatures, TextEncoder
from deconfound.dcvc.examples import Examples, Texts, array_key
from deconfound.dcvc.heads import HEADS
from deconfound.dcvc.objective import Calibration, Network
from deconfound.dcvc.settings import VcdaSettings
from deconfound.dcvc.vcda import FilterReport, Virtual, augment
from deconfound.pipelines.dcvc.training import FORMAT, Phase, Recipe, Round, read_terms
from deconfound.runtime import loop
from deconfound.runtime.arrays import load_array, save_array, save_folder
from deconfound.runtime.records import Judged, Step
from deconfound.runtime.worker import Worker
from deconfound.runtime.workspace import Entry, Workspace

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
        self, name: str, virtual: Virtual | None = None, judged: Judged | None = None
    ) -> Phase:
        """From the initial weights, on the originals and `virtual`."""
        if virtual is None or not len(virtual.origins):
            virtual = Virtual.none(self.examples.full.shape[1])
        recipe, added = self.recipe, [array_key(*virtual.arrays.values()), virtual.weight]
        entry = self._entry("calibrators", **recipe.identity, data=self.examples.key, virtual=added)

        def compute() -> dict[str, Any]:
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
                judged=judged,
            )
            if self.worker.is_first:
                state = {key: t.to("cpu", copy=True) for key, t in task.model.state_dict().items()}
                entry.write(_WEIGHTS, safetensors.torch.save(state))
            return {"epochs": history.epochs, "best_epoch": history.best_epoch}

        return Phase(name, entry.key, **self.worker.once(entry, compute))

    def terms(self, phase: Phase, texts: Texts) -> str:
        """The key of the phase's terms for `texts`."""
        entry = self._entry("terms", calibrator=phase.key, texts=texts.key, width=self._width)

        def compute() -> dict[str, Any]:
            network = self._trained(phase, self.features(texts))
            batches = loop.like_length_batches(network.features.lengths, _QUESTIONS_AT_ONCE)
            with loop.autocast(self.recipe.train, self.worker.device):
                parts = self._map(f"Applying {phase.name}", network.terms, batches)
            if self.worker.is_first:
                order = np.argsort(np.concatenate(batches))
                save_array(entry, "terms", np.concatenate(parts)[order])
            return {}

        self.worker.once(entry, compute)
        return entry.key

    def filter(self, phase: Phase, settings: VcdaSettings, number: int) -> tuple[Virtual, Round]:
        """Round `number` of VCDA, with `phase` as the filter."""
        drawing = settings.model_dump(exclude={"rounds", "weight"})
        entry = self._entry("rounds", filter=phase.key, number=number, **drawing)

        def compute() -> dict[str, Any]:
            terms = read_terms(self.workspace, self.terms(phase, self.examples.texts))
            seed = [self.recipe.seed, number]
            virtual, report = augment(self.examples, terms, self.recipe.settings, settings, seed)
            for name, array in virtual.arrays.items() if self.worker.is_first else ():
                save_array(entry, name, array)
            return asdict(report)

        round_ = Round(entry.key, FilterReport(**self.worker.once(entry, compute)))
        return replace(round_.virtual(self.workspace), weight=settings.weight), round_

    def export(self, phase: Phase, uses_blind: bool) -> str:
        """The key of the phase as a saved `Calibrator`, in the folder `model`."""
        entry = self._entry(
            "models", calibrator=phase.key, format=calibrator.FORMAT, blind=uses_blind
        )

        def compute() -> dict[str, Any]:
            if self.worker.is_first:
                save_folder(entry, "model", self.calibrator(phase, uses_blind).save)
            return {}

        self.worker.once(entry, compute)
        return entry.key

    def calibrator(self, phase: Phase, uses_blind: bool) -> calibrator.Calibrator:
        encoder, pinned = self._encoder(), self.recipe.encoder
        head = self._trained(phase, LiveFeatures(encoder, [], np.full((1, 1), -1))).head
        revision = None if pinned.is_folder else pinned.revision
        settings = self.recipe.settings.model_copy(update={"revision": revision})
        return calibrator.Calibrator(settings, encoder, head, uses_blind)

    @property
    def _width(self) -> int:
        return self.examples.full.shape[1]

    def _entry(self, kind: str, **identity: Any) -> Entry:
        return self.workspace.entry(kind, FORMAT, **identity)

    def _encoder(self) -> TextEncoder:
        pinned, max_tokens = self.recipe.encoder, self.recipe.settings.max_tokens
        return (
            TextEncoder(pinned.name, max_tokens, **pinned.arguments).to(self.worker.device).eval()
        )

    def _trained(self, phase: Phase, features: Features) -> Network:
        network = Network(features, HEADS[self.recipe.settings.head](features.width))
        weights = self.workspace.at("calibrators", phase.key).read(_WEIGHTS)
        # A frozen encoder is not among the weights.
        network.load_state_dict(safetensors.torch.load(weights), strict=False)
        return network.to(self.worker.device)

    def features(self, texts: Texts) -> Features:
        """With the encoder's pretrained weights."""
        if not self.recipe.settings.freeze_encoder:
            encoder, (pairs, index) = self._encoder(), texts.pairs(self._width)
            return LiveFeatures(encoder, encoder.tokenize(pairs), index)
        entry = self._entry(
            "features",
            encoder=self.recipe.encoder.identity,
            max_tokens=self.recipe.settings.max_tokens,
            precision=self.recipe.train.precision,
            texts=texts.key,
            width=self._width,
        )

        def compute() -> dict[str, Any]:
            encoder, (pairs, index) = self._encoder(), texts.pairs(self._width)
            tokens = encoder.tokenize(pairs)
            passes = encoder.passes(tokens)

            def encode(rows: np.ndarray) -> np.ndarray:
                return encoder.encode([tokens[i] for i in rows]).cpu().numpy()

            with torch.no_grad(), loop.autocast(self.recipe.train, self.worker.device):
                parts = self._map("Encoding questions", encode, passes)
            if self.worker.is_first:
                save_array(entry, "features", np.concatenate(parts))
                position = np.argsort(np.concatenate(passes))
                save_array(entry, "index", np.where(index < 0, -1, position[index]))
            return {}

        self.worker.once(entry, compute)
        table, index = load_array(entry, "features"), load_array(entry, "index")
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
