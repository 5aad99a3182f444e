"""The options that a model picked, whether it gave scores or wrote replies."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deconfound.data.questions import LETTERS, Question, Reply
from deconfound.errors import InputError
from deconfound.evaluation.choices import chosen_shares
from deconfound.scoring.arrays import normalised, padded


@dataclass(frozen=True)
class Picks:
    """A model's answer to each question under one condition."""

    draws: np.ndarray
    """[draws, questions, options]: 1 for the pick, shared among ties. It is all 0 for an unread
    reply, and NaN in a draw that a question lacks."""
    logp: np.ndarray | None = None
    """[questions, options], where there is one draw and it has probabilities."""

    @classmethod
    def of_scores(cls, logp: np.ndarray) -> Picks:
        """Picks by log-probabilities [questions, options], which may have a first axis of draws.

        Infinity marks the pick of a reply that had no probabilities, and NaN one that is unread.
        """
        draws = logp.reshape(-1, *logp.shape[-2:])
        are_probabilities = len(draws) == 1 and (draws < np.inf).all()
        return cls(chosen_shares(draws), draws[0] if are_probabilities else None)

    @classmethod
    def of_rotations(cls, logp: np.ndarray, counts: np.ndarray) -> Picks:
        """Picks by the letters' scores [shifts, questions, letters], in the options' own order."""
        shifts, letters = np.arange(len(logp))[:, None, None], np.arange(logp.shape[2])
        sizes = counts[:, None]
        shown_at = np.where(letters < sizes, (letters - shifts) % sizes, letters)
        shares = np.take_along_axis(chosen_shares(logp), shown_at, 2)
        return cls(np.where(shifts < sizes, shares, np.nan))

    @cached_property
    def shares(self) -> np.ndarray:
        """Returns each option's share of the picks, [questions, options]."""
        return self.draws[0] if len(self.draws) == 1 else np.nanmean(self.draws, 0)

    @property
    def is_unread(self) -> np.ndarray:
        """Marks the questions whose reply names no option."""
        return self.shares.sum(1) == 0

    def credit(self, labels: np.ndarray) -> np.ndarray:
        """Returns 1 if right and 0 if wrong or unread; for ties and draws, a share."""
        return self.shares[np.arange(len(labels)), labels]

    def always_right(self, labels: np.ndarray) -> np.ndarray:
        """Returns the credit for being right in every draw."""
        return np.nanprod(self.draws[:, np.arange(len(labels)), labels], 0)

    def letters(self) -> list[str]:
        """Returns each answer as text: "B", "A/B" for a tie, "" if unread, "B C" for two draws."""
        bits = np.where(
            np.isnan(self.draws[..., 0]), -1, (self.draws > 0) @ 2 ** np.arange(self.draws.shape[2])
        )
        names = {
            code: "/".join(letter for i, letter in enumerate(LETTERS) if code >> i & 1)
            for code in np.unique(bits).tolist()
        }
        return [" ".join([names[code] for code in own if code >= 0]) for own in bits.T.tolist()]


def picks_in_files(questions: Sequence[Question]) -> dict[str, Picks]:
    """Returns the rows `raw` and `blind`, as far as the questions bring their answers.

    Raises InputError if only some do.
    """
    sides = {
        "raw": ("logits_full", [(q.logits_full, q.reply_full) for q in questions]),
        "blind": ("logits_blind", [(q.logits_blind, q.reply_blind) for q in questions]),
    }
    found = {}
    for row, (column, answers) in sides.items():
        lacking = [i for i, answer in enumerate(answers) if answer == (None, None)]
        if 0 < len(lacking) < len(questions):
            raise InputError(
                f"Question {questions[lacking[0]].id} has no `{column}` ({len(lacking)} in all). "
                "Give it in every row."
            )
        if not lacking:
            found[row] = _picks(answers, max(len(q.options) for q in questions))
    return found


def _picks(answers: Sequence[tuple[tuple[float, ...] | None, Reply | None]], width: int) -> Picks:
    scored = [i for i, (logits, _) in enumerate(answers) if logits]
    logp = normalised(padded([answers[i][0] for i in scored]))
    if len(scored) == len(answers):
        return Picks.of_scores(logp)
    choices = np.array([-1 if not r or r.choice is None else r.choice for _, r in answers])
    shares = (choices[:, None] == np.arange(width)).astype(float)
    shares[scored, : logp.shape[1]] = chosen_shares(logp)
    return Picks(shares[None])
