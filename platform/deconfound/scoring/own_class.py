"""A user's own scorer: a class, named `module:Class`, with `logits(material, asks)`."""

import importlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, override

import numpy as np

from deconfound import storage
from deconfound.errors import InputError, TransientError
from deconfound.hub import ModelCheck
from deconfound.scoring.arrays import normalised
from deconfound.scoring.inputs import MEDIA
from deconfound.scoring.prompt import Ask, Material
from deconfound.scoring.scorer import Failure, LoadedScorer, Score, Scorer
from deconfound.scoring.settings import Input, ScorerSettings

_imported_sources: dict[str, str] = {}
"""By module, the digest that its file had when this process last used it."""


def module_of_class(name: str) -> str | None:
    """Returns the module in `module:Class`, or None if `name` has another form."""
    return found[1] if (found := re.fullmatch(r"([A-Za-z_][\w.]*):[A-Za-z_]\w*", name)) else None


@dataclass(frozen=True)
class ClassScorer(Scorer):
    """Calls a user's class, which may depend on anything unless it states a `version`."""

    source: str
    """A digest of its module's file, so that editing that scores again."""
    version: str | None
    wants_gpu: bool

    @classmethod
    def pin(cls, settings: ScorerSettings, check: ModelCheck) -> Self | None:
        """Imports the class, and makes no instance of it."""
        if not module_of_class(settings.model):
            return None
        keys = ("lora", "crema", "processor", "engine", "options", "frames_as")
        settings.refuse(keys, "needs a transformers model as scorer.model")
        return cls._of(settings, *_import_class(settings.model))

    @classmethod
    def _of(cls, settings: ScorerSettings, kind: Any, source: str) -> Self:
        version = getattr(kind, "version", None)
        stated = str(version) if isinstance(version, str | int | float | tuple) else None
        return cls(settings, source, stated, getattr(kind, "uses_gpu", True) is not False)

    @property
    @override
    def revision(self) -> str:
        return self.source if self.version is None else f"version {self.version}"

    @property
    @override
    def media(self) -> frozenset[Input]:
        return MEDIA

    @property
    @override
    def is_repeatable(self) -> bool:
        return self.version is not None

    @property
    @override
    def uses_gpu(self) -> bool:
        return self.wants_gpu

    @override
    def load(self, device: str, gpus: float) -> LoadedScorer[Any]:
        name = self.settings.model
        kind, source = _import_class(name)
        if self._of(self.settings, kind, source).revision != self.revision:
            raise InputError(
                f"scorer.model: a worker's {name} is not the one that the job began with. "
                "Give every node the same code, and run the job again in a new process."
            )
        return _LoadedClass(name, kind(device))


@dataclass(frozen=True)
class _LoadedClass:
    name: str
    instance: Any
    precision: str = ""

    def encode(self, material: Material, asks: Sequence[Ask]) -> tuple[Material, Sequence[Ask]]:
        return material, asks

    def score(self, encoded: tuple[Material, Sequence[Ask]]) -> Sequence[Score | Failure]:
        material, asks = encoded
        try:
            rows = [np.asarray(row, dtype=float) for row in self.instance.logits(material, asks)]
        except TransientError as error:
            return [Failure(f"{self.name} failed for now: {error}", is_final=False)] * len(asks)
        shapes = [(len(ask.options),) for ask in asks]
        if [row.shape for row in rows] != shapes or not all(np.isfinite(r).all() for r in rows):
            raise InputError(f"{self.name}.logits must give a finite number for every option.")
        return [Score(normalised(row)) for row in rows]


def _import_class(name: str) -> tuple[Any, str]:
    """Returns the class as its file now has it, even after an edit, and that file's digest."""
    module_name, _, attribute = name.partition(":")
    try:
        module = importlib.import_module(module_name)
        file = getattr(module, "__file__", None)
        source = storage.content_digest(file) if file and os.path.isfile(file) else ""
        if (
            _imported_sources.setdefault(module_name, source) != source
            and module_name != "__main__"
        ):
            # Not `reload`, which takes the old bytecode after an edit within the same second.
            exec(compile(storage.read_bytes(str(file)), str(file), "exec"), vars(module))
            _imported_sources[module_name] = source
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(
            f"{error.name}."
        ):
            raise InputError(
                f"scorer.model: no module `{module_name}`. Install it, or set PYTHONPATH."
            ) from None
        raise InputError(
            f"scorer.model: importing `{module_name}` failed with {type(error).__name__}: {error}. "
            "Correct it."
        ) from error
    if not callable(kind := getattr(module, attribute, None)):
        raise InputError(f"scorer.model: `{module_name}` has no class `{attribute}`. Correct it.")
    return kind, source
