"""A trained calibrator, which can be saved, loaded and applied to new questions."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from deconfound import storage, versions
from deconfound.dcvc.encoder import LiveFeatures
from deconfound.dcvc.evidence import Evidence
from deconfound.dcvc.examples import Texts, checked_scores
from deconfound.dcvc.heads import HEADS, Head
from deconfound.dcvc.objective import Network
from deconfound.dcvc.prior import Prior
from deconfound.dcvc.settings import DESCRIPTION, SAVED_ROWS, CalibratorSettings
from deconfound.dcvc.terms import Terms, calibrate
from deconfound.errors import InputError
from deconfound.evaluation.abstention import answer_sets, floor_for
from deconfound.text_encoder import TextEncoder

_QUESTIONS_AT_ONCE = 256
_PRIOR = "prior.safetensors"
_TRAIN_AGAIN = "It was saved in format 1; run its job again."


@dataclass
class Calibrator:
    """A trained head with its text encoder, which corrects a model's option scores."""

    settings: CalibratorSettings
    """Its `revision` is the encoder's commit."""
    encoder: TextEncoder
    head: Head
    uses_blind: bool
    """False if it was trained with uniform blind scores."""
    evidence: Evidence | None = None
    """Gives the row `deconfounded`. A calibrator of format 1 has none, and no `floors`."""
    floors: dict[str, list[float]] = field(default_factory=dict)
    """By row, the thresholds of its answer sets."""
    prior: Prior | None = None
    """Present if the holdout chose evidence plus prior. The head is then the prior's."""

    def predict(
        self,
        questions: Sequence[str],
        options: Sequence[Sequence[str]],
        logits_full: Any,
        logits_blind: Any = None,
        *,
        row: str = "dcvc",
    ) -> np.ndarray:
        """Returns probabilities [questions, most options], 0 past a question's last option.

        The logits are a row for each question; log-probabilities or probabilities do as well.
        With `row="deconfounded"`, the answers rest on the context's evidence alone.
        """
        self.check_row(row)
        if self.uses_blind and logits_blind is None:
            raise InputError("This calibrator was trained with blind scores. Give logits_blind.")
        texts = Texts(list(questions), [list(own) for own in options])
        full, blind = checked_scores(texts, logits_full, logits_blind if self.uses_blind else None)
        if self.evidence and row == "deconfounded":
            return np.exp(calibrate(self.evidence.terms(full.shape), full, blind))
        terms = self._network_terms(texts, full.shape[1])
        if self.evidence and self.prior:
            terms = self.evidence.terms(full.shape) + self.prior.terms(texts, terms)
        return np.exp(calibrate(terms, full, blind, self.settings))

    def answer_sets(
        self, probabilities: np.ndarray, coverage: float = 0.9, *, row: str = "dcvc"
    ) -> np.ndarray:
        """Marks the options that cannot be ruled out, in what `predict` gave for the same `row`.

        On data like the training data, a question's set holds its answer as often as `coverage`.
        """
        self.check_row(row)
        if not self.floors:
            raise InputError(f"This calibrator has no answer sets. {_TRAIN_AGAIN}")
        if not 0 < coverage < 1:
            raise InputError(f"coverage is {coverage}. Give a share between 0 and 1, such as 0.9.")
        with np.errstate(divide="ignore"):
            return answer_sets(np.log(probabilities), floor_for(self.floors[row], coverage))

    def check_row(self, row: str) -> None:
        """Raises InputError unless it can give this row."""
        if row not in SAVED_ROWS:
            raise InputError(f"A calibrator gives the row {' or '.join(SAVED_ROWS)}, not {row}.")
        if row == "deconfounded" and not self.evidence:
            raise InputError(f"This calibrator has no row `deconfounded`. {_TRAIN_AGAIN}")

    def _network_terms(self, texts: Texts, width: int) -> Terms:
        pairs, index = texts.pairs(width)
        network = Network(
            LiveFeatures(self.encoder, self.encoder.tokenize(pairs), index), self.head
        )
        parts = np.array_split(np.arange(len(texts)), -(-len(texts) // _QUESTIONS_AT_ONCE))
        return Terms.of_array(np.concatenate([network.terms(part) for part in parts]))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the calibrator to a folder.

        A frozen encoder from the Hub is named by its commit; any other is saved along.

        Raises InputError if that would replace anything but an earlier calibrator.
        """
        root = Path(folder)
        is_ours = "uses_blind" in storage.read_memo(str(root / DESCRIPTION))
        for name in (DESCRIPTION, "head.safetensors", _PRIOR, "encoder"):
            if (root / name).is_symlink() or ((root / name).exists() and not is_ours):
                raise InputError(f"{root} has its own {name}. Name another folder.")
        root.mkdir(parents=True, exist_ok=True)
        has_encoder = not self.settings.freeze_encoder or os.path.isabs(self.settings.encoder)
        if has_encoder:
            self.encoder.model.save_pretrained(root / "encoder")
            self.encoder.tokenizer.save_pretrained(root / "encoder")
        save_file(
            {k: v.cpu() for k, v in self.head.state_dict().items()}, root / "head.safetensors"
        )
        if self.prior:
            safetensors.numpy.save_file(vars(self.prior), root / _PRIOR)
        description = {
            "format": versions.CALIBRATOR.version,
            "settings": self.settings.model_dump(),
            "uses_blind": self.uses_blind,
            "has_encoder": has_encoder,
            "has_prior": self.prior is not None,
            "evidence": self.evidence and vars(self.evidence),
            "floors": self.floors,
        }
        (root / DESCRIPTION).write_text(json.dumps(description, indent=1), "utf-8")

    @classmethod
    def load(cls, folder: str | os.PathLike[str], device: str | torch.device = "cpu") -> Calibrator:
        """Reads what `save` wrote. Raises InputError."""
        root = Path(folder)
        try:
            description = json.loads((root / DESCRIPTION).read_bytes())
            versions.CALIBRATOR.check(description["format"], root)
            settings = CalibratorSettings(**description["settings"])
            if description["has_encoder"]:
                encoder = TextEncoder(str(root / "encoder"), settings.max_tokens)
            else:
                source = {"revision": settings.revision or "main"}
                encoder = TextEncoder(settings.encoder, settings.max_tokens, **source)
            head = HEADS[settings.head](encoder.width)
            head.load_state_dict(load_file(root / "head.safetensors"))
            evidence = Evidence(**found) if (found := description.get("evidence")) else None
            has_prior = description.get("has_prior")
            prior = Prior(**safetensors.numpy.load_file(root / _PRIOR)) if has_prior else None
        except (OSError, ValueError, SafetensorError) as error:
            raise InputError(f"{root}: not a whole calibrator ({error}). Copy it again.") from None
        uses_blind, floors = description["uses_blind"], description.get("floors", {})
        return cls(
            settings, encoder.to(device), head.to(device), uses_blind, evidence, floors, prior
        )
