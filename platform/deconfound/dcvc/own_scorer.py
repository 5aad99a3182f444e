"""A user's own scorer: a class, named `module:Class`, with `logits(material, asks)`."""

import importlib
import importlib.util
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import log_softmax

from deconfound import storage
from deconfound.dcvc.prompt import Ask, Material, Score
from deconfound.errors import InputError


@dataclass(frozen=True)
class ScorerClass:
    name: str
    revision: str
    """A digest of its module's source, so that editing it scores again."""

    @property
    def identity(self) -> str:
        return f"{self.name}@{self.revision}"


def names_class(name: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z_][\w.]*:[A-Za-z_]\w*", name))


def pin_class(name: str) -> ScorerClass:
    module = name.partition(":")[0]
    try:
        spec = importlib.util.find_spec(module)
    except ModuleNotFoundError:
        spec = None
    if spec is None or spec.origin is None:
        raise InputError(f"scorer.model: no module `{module}`. Install it, or set PYTHONPATH.")
    return ScorerClass(name, storage.content_digest(spec.origin))


class OwnScorer:
    """Gives a user's class the interface of `ModelScorer`."""

    precision = ""

    def __init__(self, name: str, device: str) -> None:
        module, _, attribute = name.partition(":")
        if (kind := getattr(importlib.import_module(module), attribute, None)) is None:
            raise InputError(f"scorer.model: `{module}` has no class `{attribute}`. Correct it.")
        self._name, self._scorer = name, kind(device)

    def encode(self, material: Material, asks: Sequence[Ask]) -> Any:
        return material, asks

    def score(self, encoded: tuple[Material, Sequence[Ask]]) -> list[Score | None]:
        material, asks = encoded
        rows = [np.asarray(row, dtype=float) for row in self._scorer.logits(material, asks)]
        shapes = [(len(ask.options),) for ask in asks]
        if [row.shape for row in rows] != shapes or not all(np.isfinite(r).all() for r in rows):
            raise InputError(f"{self._name}.logits must give a finite number for every option.")
        return [Score(log_softmax(row)) for row in rows]
