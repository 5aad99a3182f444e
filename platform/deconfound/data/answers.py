"""Reads an answer column, which is judged as a whole: letters, indices or the options' text."""

import re
from collections.abc import Sequence
from typing import Literal

from deconfound.data.questions import LETTERS
from deconfound.data.rows import Row

Notation = Literal["auto", "letter", "index", "one_based", "text"]

_LETTER = re.compile(r"\(?([A-Za-z])[.)]?")
_WHOLE = re.compile(r"(\d{1,9})(?:\.0+)?")
_ENOUGH_TO_EXPECT_A_ZERO = 20
_EXPECTED = {
    "letter": "the letter of an option",
    "index": "an option's index, counted from 0",
    "one_based": "an option's number, counted from 1",
    "text": "the text of exactly one option",
}


def read_answers(
    rows: Sequence[Row],
    options: Sequence[Sequence[str]],
    notation: Notation = "auto",
    column: str = "answer",
) -> list[int | None]:
    """Each row's option index, or None where the cell is blank. Raises InputError."""
    cells = [row.text(column) for row in rows]
    given = [i for i, cell in enumerate(cells) if cell]
    chosen = notation
    if notation == "auto" and given:
        chosen = _judge([cells[i] for i in given], [options[i] for i in given], rows[given[0]])
    answers: list[int | None] = [None] * len(rows)
    for i in given:
        answers[i] = index = _read(cells[i], options[i], chosen)
        if index is None:
            remedy = "Correct it, or set data.answers" if notation == "auto" else "Correct it"
            raise rows[i].error(
                f"the answer {cells[i][:60]!r} is not {_EXPECTED[chosen]} "
                f"(the row has {len(options[i])}). {remedy}."
            )
        if not options[i][index]:
            raise rows[i].error(
                f"the answer is option {LETTERS[index]}, which is blank. Fill it in."
            )
    return answers


def _read(cell: str, options: Sequence[str], notation: str) -> int | None:
    if notation == "text":
        same = [i for i, option in enumerate(options) if option == cell]
        same = same or [i for i, option in enumerate(options) if _loose(option) == _loose(cell)]
        return same[0] if len(same) == 1 else None
    if not (match := (_LETTER if notation == "letter" else _WHOLE).fullmatch(cell)):
        return None
    if notation == "letter":
        index = LETTERS.index(match[1].upper())
    else:
        index = int(match[1]) - (notation == "one_based")
    return index if 0 <= index < len(options) else None


def _loose(text: str) -> str:
    return " ".join(text.casefold().split())


def _judge(cells: list[str], options: list[Sequence[str]], first: Row) -> Notation:
    if all(map(_LETTER.fullmatch, cells)):
        return "letter"
    notations: tuple[Notation, ...] = ("text", "letter", "index", "one_based")
    readings = {n: [_read(*row, n) for row in zip(cells, options, strict=True)] for n in notations}
    fits = [notation for notation in notations if None not in readings[notation]]
    if not fits:  # the nearest reading puts the blame on the odd row
        return min(notations, key=lambda notation: readings[notation].count(None))
    if "text" in fits:
        if any(readings[notation] != readings["text"] for notation in fits):
            raise first.error(
                "the answers are numbers that could be positions or the options' text. "
                "Set data.answers to index, one_based or text."
            )
        return "text"
    if "one_based" in fits and ("index" not in fits or len(cells) >= _ENOUGH_TO_EXPECT_A_ZERO):
        raise first.error(
            "no answer is 0, so they look counted from 1. Set data.answers to one_based, or index."
        )
    return "index"
