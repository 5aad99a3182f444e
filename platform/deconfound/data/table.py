"""The `table` format, in which people bring their own questions."""

import base64
import math
import os
import re
from collections.abc import Iterator

from deconfound import storage
from deconfound.data.answers import read_answers
from deconfound.data.folders import SUBTITLES, MediaFolder
from deconfound.data.question_settings import QuestionData
from deconfound.data.questions import LETTERS, Context, Question
from deconfound.data.rows import Row, read_rows

_OPTION_COLUMNS = (list(LETTERS.lower()), [f"a{i}" for i in range(len(LETTERS) + 1)])
# How PNG, JPEG, GIF and WebP files begin in base64.
_BASE64_IMAGE = re.compile(
    r"(?:data:image/\w+;base64,)?((?:iVBORw0K|/9j/|R0lGOD|UklGR)[\w+/=\s]{60,})"
)
_IMPOSSIBLE = 50.0
"""A logit of minus infinity is read as this far below the highest."""


def read_table(location: str, split: str, data: QuestionData) -> Iterator[Question]:
    rows = read_rows(location, "question", data.columns)
    return questions_of(rows, os.path.dirname(location), split, data)


def questions_of(
    rows: list[Row], folder: str, split: str, data: QuestionData
) -> Iterator[Question]:
    """Media paths start at `folder`, unless `data` names another."""
    options = [_options(row) for row in rows]
    answers = read_answers(rows, options, data.answers)
    media = _Media(folder, data, rows)
    for number, (row, choices, answer) in enumerate(zip(rows, options, answers, strict=True)):
        text, given_id = row.required("question"), row.text("id") or row.text("index")
        context, source = media.context(row)
        yield Question(
            id=given_id or f"{split}-{number}",
            split=split,
            group=row.text("group") or source or given_id or storage.digest(text, sorted(choices)),
            text=text,
            options=choices,
            answer=answer,
            context=context,
            category=row.text("category"),
            logits_full=_logits(row, "logits_full", len(choices)),
            logits_blind=_logits(row, "logits_blind", len(choices)),
        )


def _options(row: Row) -> tuple[str, ...]:
    """Blank options at the end are dropped. One in the middle keeps its letter."""
    if (listed := row.items("options")) is not None:
        options = [row.as_text(option, "options") for option in listed]
    else:
        names = next((names for names in _OPTION_COLUMNS if names[0] in row.cells), [])
        count = next((i for i, name in enumerate(names) if name not in row.cells), len(names))
        if count + 1 < len(names) and row.text(names[count + 1]):
            raise row.error(f"column `{names[count]}` is missing. Add it, even if blank.")
        options = [row.text(name) for name in names[:count]]
    while options and not options[-1]:
        options.pop()
    if not 2 <= len(options) <= len(LETTERS):
        raise row.error(
            f"found {len(options)} options. Give 2 to 26, as a list in `options` or in columns "
            "A, B, ... or a0, a1, ..."
        )
    return tuple(options)


def _logits(row: Row, column: str, count: int) -> tuple[float, ...] | None:
    if (listed := row.items(column)) is None:
        return None
    try:
        logits = [float(value) for value in listed]
    except (TypeError, ValueError):
        logits = [math.nan]
    if len(logits) != count or any(map(math.isnan, logits)) or not math.isfinite(max(logits)):
        raise row.error(f"`{column}` must be {count} numbers, one for each option. Correct it.")
    return tuple(max(logits) - _IMPOSSIBLE if value == -math.inf else value for value in logits)


class _Media:
    """Turns a row's media cells into locations."""

    def __init__(self, folder: str, data: QuestionData, rows: list[Row]) -> None:
        self._data = data
        self._root = data.root or folder
        self._subtitles = MediaFolder(data.subtitles, SUBTITLES) if data.subtitles else None
        # VLMEvalKit stores a picture once; other rows give that row's index in its place.
        self._embedded = {
            row.text("index"): image
            for row in rows
            if "index" in row.cells and (image := _embedded(row))
        }

    def context(self, row: Row) -> tuple[Context, str]:
        """The row's context, and a name for its main medium that does not depend on the folder."""
        image: str | bytes | None = _embedded(row)
        image = image or self._embedded.get(row.text("image"))
        column = "image" if image or row.text("image") else "image_path"
        source = storage.digest(image.hex()) if isinstance(image, bytes) else _path(row, column)
        video = _path(row, "video")
        subtitles = self._locate(row, "subtitles", self._data.subtitles)
        if video and not subtitles and self._subtitles:
            stem = os.path.splitext(video)[0]
            subtitles = self._subtitles.find(stem, os.path.basename(stem))
        start, end = _seconds(row, "start"), _seconds(row, "end")
        if end is not None and end <= (start or 0):
            raise row.error(f"`end` ({end:g}) is not after `start` ({start or 0:g}). Correct it.")
        context = Context(
            video=self._locate(row, "video", self._data.videos),
            image=image or self._locate(row, column, None),
            audio=self._locate(row, "audio", None),
            subtitles=subtitles,
            text=row.text("context") or row.text("hint"),
            start=start,
            end=end,
        )
        return context, video or source or _path(row, "audio") or _path(row, "subtitles")

    def _locate(self, row: Row, column: str, folder: str | None) -> str | None:
        path = _path(row, column)
        return storage.join(folder or self._root, path) if path else None


def _path(row: Row, column: str) -> str:
    if not (path := row.text(column)):
        return ""
    if "://" in path:
        raise row.error(
            f"`{column}` is an address, and a data file may only name paths. Download the file, "
            "or name its s3:// folder as data.root."
        )
    return os.path.normpath(path.replace("\\", "/"))


def _embedded(row: Row) -> bytes | None:
    cell = row.cells.get("image")
    if isinstance(cell, dict):  # as the datasets library writes Parquet
        cell = cell.get("bytes") or cell
    if isinstance(cell, bytes):
        return cell
    if not isinstance(cell, str) or not (match := _BASE64_IMAGE.fullmatch(cell)):
        return None
    try:
        return base64.b64decode(match[1] + "==")
    except ValueError:
        raise row.error("`image` is base64 that was cut short. Export the file again.") from None


def _seconds(row: Row, column: str) -> float | None:
    """Seconds, or [hours:]minutes:seconds."""
    if not (text := row.text(column)):
        return None
    if not re.fullmatch(r"(\d+:){0,2}\d+([.,]\d+)?([eE][-+]?0?\d)?", text) or re.fullmatch(
        r"\d+,\d{3}", text
    ):
        raise row.error(f"`{column}` is {text!r}. Write seconds as 12.5, or as 1:02.5.")
    parts = reversed(text.replace(",", ".").split(":"))
    return sum(float(part) * 60**power for power, part in enumerate(parts))
