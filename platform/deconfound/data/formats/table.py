"""The `table` format, in which people bring their own questions."""

from collections.abc import Sequence
from itertools import groupby

from deconfound import storage
from deconfound.data.formats.table_media import TableMedia
from deconfound.data.question_settings import QuestionData
from deconfound.data.questions import LETTERS, Question, QuestionSet
from deconfound.data.tables.answers import Notation, judge_answers, read_answers, split_letter
from deconfound.data.tables.columns import (
    OPTION_COLUMNS,
    option_columns,
    settle_columns,
)
from deconfound.data.tables.logits import Scale, Values, are_usable, as_logits
from deconfound.data.tables.rows import PRINTED_BLANKS, Row

_ROTATION_STEP = 1_000_000
"""VLMEvalKit adds this to a question's index for each rotation of its options."""
_LETTERS_NEAR = 5
"""A filled column this few letters past the last option is one. Columns such as `x` are not."""


def questions_of(
    parts: Sequence[tuple[list[Row], str]],
    split: str,
    data: QuestionData,
    counts_from_zero: bool = False,
) -> QuestionSet:
    """Makes questions of rows.

    Each part is a file's rows, and the folder where their paths start unless `data` has one.
    """
    ignored = {name: None for rows, _ in parts for name in settle_columns(rows, data.columns)}
    rows = [row for own, _ in parts for row in own]
    options = [options_of(row) for row in rows]
    notation = data.answers
    if notation == "auto":
        notation = judge_answers(rows, options, counts_from_zero)
    options, answers = _without_printed_blanks(rows, options, notation)
    full, full_notes = _logits(rows, options, "logits_full", data.scores)
    blind, blind_notes = _logits(rows, options, "logits_blind", data.scores)
    media = TableMedia([(row, folder) for own, folder in parts for row in own], data)
    rotations, questions = _rotations(rows), []
    for i, row in enumerate(rows[: data.limit]):
        text, given_id = row.required("question"), row.optional("id") or row.optional("index")
        (context, source), group = media.context(i), row.optional("group")
        questions.append(
            Question(
                id=given_id or f"{split}-{i}",
                split=split,
                group=group or source or given_id or storage.digest(text, sorted(options[i])),
                text=text,
                options=options[i],
                answer=answers[i],
                context=context,
                category=row.optional("category"),
                logits_full=full[i],
                logits_blind=blind[i],
                is_group_given=bool(group),
                rotation=rotations[i],
                subsets=tuple(map(str, row.items("subsets") or ()))
                if "subsets" in row.cells
                else (),
                pair=row.optional("pair"),
            )
        )
    notes = [f"{rows[0].file}: these columns are ignored: {', '.join(ignored)}."] if ignored else []
    return QuestionSet(questions, notes + full_notes + blind_notes, notation == "index")


def options_of(row: Row) -> tuple[str, ...]:
    """Reads a row's options.

    If all begin with their own letter they lose it, since the prompt adds one.
    """
    if (listed := row.items("options")) is not None:
        options = [row.as_text(option, "options") for option in listed]
    else:
        names = option_columns(row.cells)
        series = next((series for series in OPTION_COLUMNS if series[0] in names), [])
        if any(map(row.optional, series[len(names) :][: 1 + _LETTERS_NEAR])):
            raise row.error(f"column `{series[len(names)]}` is missing. Add it, even if blank.")
        options = [row.text(name) for name in names]
    if options and split_letter(options[0]):
        filled = {i: o for i, o in enumerate(options) if o and o not in PRINTED_BLANKS}
        parts = {
            i: part[1] for i, o in filled.items() if (part := split_letter(o)) and part[0] == i
        }
        if len(parts) == len(filled):
            options = [parts.get(i, option) for i, option in enumerate(options)]
    return _trimmed(row, options)


def _trimmed(row: Row, options: list[str]) -> tuple[str, ...]:
    """Drops blank options at the end. One in the middle keeps its letter."""
    while options and not options[-1]:
        options.pop()
    if not 2 <= len(options) <= len(LETTERS):
        row.required("question")
        raise row.error(
            f"found {len(options)} options. Give 2 to 26, as a list in `options` or in columns "
            "A, B, ... or a0, a1, ..."
        )
    return tuple(options)


def _without_printed_blanks(
    rows: Sequence[Row], options: list[tuple[str, ...]], notation: Notation
) -> tuple[list[tuple[str, ...]], list[int | None]]:
    """Returns the options and answers.

    "nan" is an empty cell, unless it is some question's answer. One that has a score was shown to
    the model, so it keeps its letter even at the end.
    """
    answers = read_answers(rows, options, notation)
    blanks = set(PRINTED_BLANKS)
    blanks -= {own[i] for own, i in zip(options, answers, strict=True) if i is not None}

    def emptied(row: Row, own: tuple[str, ...]) -> tuple[str, ...]:
        kept = ["" if option in blanks else option for option in own]
        is_scored = len(row.items("logits_full") or ()) == len(own)
        return tuple(kept) if is_scored else _trimmed(row, kept)

    pairs = zip(rows, options, strict=True)
    return [own if blanks.isdisjoint(own) else emptied(row, own) for row, own in pairs], answers


def _logits(
    rows: Sequence[Row], options: Sequence[Sequence[str]], column: str, scale: Scale
) -> tuple[list[Values | None], list[str]]:
    """Returns each row's logits, or None where it has none, and notes.

    Each file is judged alone.
    """
    given: dict[int, Values] = {}
    for i, (row, choices) in enumerate(zip(rows, options, strict=True)):
        if column in row.cells and (listed := row.items(column)) is not None:
            try:
                given[i] = tuple(map(float, listed))
            except TypeError, ValueError, OverflowError:
                given[i] = ()
            if not are_usable(given[i], len(choices)):
                raise row.error(
                    f"`{column}` must be {len(choices)} numbers, one for each option. Correct it."
                )
    notes = []
    for file, members in groupby(list(given), key=lambda i: rows[i].file):
        positions = list(members)
        logits, own = as_logits([given[i] for i in positions], f"{file}: `{column}`", scale)
        given |= dict(zip(positions, logits, strict=True))
        notes += own
    return list(map(given.get, range(len(rows)))), notes


def _rotations(rows: Sequence[Row]) -> list[str]:
    """Returns for each row, a name that its rotations share, or "" if the file shows none.

    The question is part of the name, since other files' large ids agree by chance.
    """
    keys, rotated = [], set()
    for row in rows:
        index, shared = row.index() or row.index("id"), row.index("g_index")
        number = int(index) if index.isdecimal() and len(index) < 19 else None
        keys.append(
            (
                shared or ("" if number is None else str(number % _ROTATION_STEP)),
                row.text("question"),
            )
        )
        if shared or (number or 0) >= _ROTATION_STEP:
            rotated.add(keys[-1])
    return [storage.digest(*key) if key in rotated else "" for key in keys]
