"""Rows of CSV, TSV, JSON, JSON Lines, Parquet and xlsx files, each knowing where it came from."""

import ast
import csv
import datetime
import io
import json
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from deconfound import storage
from deconfound.errors import InputError

MOST_BYTES = 8 << 30
MOST_CHARACTERS = 1_000_000
_TITLE_ROWS = 20


@dataclass(frozen=True, slots=True)
class Row:
    file: str
    place: str
    cells: dict[str, Any]
    """By `column_key`."""

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.file}, {self.place}: {problem}")

    def text(self, column: str) -> str:
        """The cell as text, "" if it is blank or absent."""
        return self.as_text(self.cells.get(column), column)

    def as_text(self, value: Any, column: str) -> str:
        if isinstance(value, str):
            if len(value) > MOST_CHARACTERS:
                raise self.error(f"`{column}` is over {MOST_CHARACTERS:,} characters. Shorten it.")
            return value.replace("\r\n", "\n").replace("\N{NO-BREAK SPACE}", " ").strip()
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return ""
        if isinstance(value, datetime.date | datetime.time):
            raise self.error(f"`{column}` was saved as a date ({value}). Format it as text.")
        if isinstance(value, list | dict | bytes):
            raise self.error(f"`{column}` holds a {type(value).__name__}. Give one value.")
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)

    def required(self, column: str) -> str:
        if not (value := self.text(column)):
            raise self.error(f"`{column}` is missing or empty. Fill it in, or remove the row.")
        return value

    def items(self, column: str) -> list[Any] | None:
        """A list, which a text cell gives as JSON or Python writes it. None if blank."""
        value = self.cells.get(column)
        if isinstance(value, list | tuple) or bool(getattr(value, "shape", ())):
            return list(value)  # type: ignore[arg-type]
        if not (text := self.text(column)):
            return None
        for parse in (_parse_json, ast.literal_eval):
            try:
                if isinstance(value := parse(text), list | tuple):
                    return list(value)
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
        raise self.error(f'`{column}` is not a list: {text[:40]!r}. Write it as ["a", "b"].')


@lru_cache(maxsize=4096)
def column_key(name: Any) -> str:
    """Names that differ only in case or spacing are one column."""
    return re.sub(r"[\s_-]+", "_", str(name).strip().lower())


def read_rows(location: str, marker: str, renames: Mapping[str, str] | None = None) -> list[Row]:
    """The rows that are not empty. The header is the first row with the column `marker`.

    `renames` maps our column names to the file's. Raises InputError.
    """
    if not storage.is_file(location):
        raise InputError(f"{location}: no such file. Check the path.")
    if storage.size(location) > MOST_BYTES:
        raise InputError(f"{location} is over {MOST_BYTES >> 30} GiB. Keep media in its own files.")
    ours = {column_key(theirs): column_key(name) for name, theirs in (renames or {}).items()}
    shadowed = set(ours.values())

    def key(name: Any) -> str:
        plain = column_key(name)
        return ours.get(plain, "" if plain in shadowed else plain)

    suffix = os.path.splitext(location)[1].lower()
    if suffix in (".csv", ".tsv", ".txt"):
        rows = _under_header(location, _delimited(location, marker, key), marker, key)
    elif suffix == ".xlsx":
        rows = _under_header(location, _sheet(location, marker, key), marker, key)
    elif suffix in (".json", ".jsonl", ".ndjson", ".parquet"):
        records = _parquet(location) if suffix == ".parquet" else _json(location)
        rows = [_keyed(location, place, record, key) for place, record in records]
    else:
        raise InputError(f"{location}: save it as .csv, .tsv, .json, .jsonl, .parquet or .xlsx.")
    rows = [row for row in rows if not all(map(_is_blank, row.cells.values()))]
    if not rows:
        raise InputError(f"{location} has no rows. Check that it is the right file.")
    for name, theirs in (renames or {}).items():
        if name != "answer" and not any(column_key(name) in row.cells for row in rows):
            raise InputError(f"{location} has no column `{theirs}`. Correct data.columns.{name}.")
    return rows


Key = Callable[[Any], str]
Numbered = Iterator[tuple[str, Sequence[Any]]]


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _parse_json(text: str) -> Any:
    return json.loads(text, parse_float=_Number)


class _Number(str):
    """A JSON fraction as it was written, so that the option 1.50 does not become 1.5."""


def _json(location: str) -> Iterator[tuple[str, Any]]:
    text = storage.read_text(location)
    lines = [
        (n, line.rstrip())
        for n, line in enumerate(io.StringIO(text, newline=None), 1)
        if line.strip()
    ]
    is_list = text.lstrip().startswith("[")
    for number, piece in [(1, text)] if is_list else lines:
        try:
            value = _parse_json(piece)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{location}, line {number + error.lineno - 1}: not valid JSON ({error.msg}). "
                "Give one object a line, or one list of objects."
            ) from None
        if is_list:
            yield from ((f"item {i}", item) for i, item in enumerate(value, 1))
        else:
            yield f"line {number}", value


def _parquet(location: str) -> Iterator[tuple[str, Any]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with storage.open_binary(location) as file:
            records = pq.ParquetFile(file).read().to_pylist()
    except (pa.ArrowInvalid, OSError) as error:
        raise InputError(f"{location}: not readable as Parquet ({error}). Save it again.") from None
    return ((f"row {i}", record) for i, record in enumerate(records, 1))


def _keyed(location: str, place: str, record: Any, key: Key) -> Row:
    if not isinstance(record, dict):
        raise InputError(f"{location}, {place}: not an object. Give each row as {{...}}.")
    row = Row(location, place, {key(name): value for name, value in record.items()})
    if len(row.cells) < len(record):
        _refuse_repeats(row, map(key, record))
    return row


def _refuse_repeats(row: Row, names: Iterable[str]) -> None:
    listed = [name for name in names if name]
    for name in listed:
        if listed.count(name) > 1:
            raise row.error(f"two columns are named `{name}`. Rename or remove one.")


def _delimited(location: str, marker: str, key: Key) -> Numbered:
    """Cut at whichever of comma, tab and semicolon makes `marker` a column."""
    text = storage.read_text(location)
    csv.field_size_limit(2**31 - 1)  # images come as base64 cells

    def has_header(delimiter: str) -> bool:
        head = csv.reader(islice(io.StringIO(text, newline=None), _TITLE_ROWS), delimiter=delimiter)
        return any(len(cells) > 1 and marker in map(key, cells) for cells in head)

    delimiter = next(filter(has_header, ",\t;|"), ",")
    reader = csv.reader(
        io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    line = 1
    try:
        for cells in reader:
            yield f"line {line}", cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f'{location}, line {line}: {error}. Quote the whole cell and double each " in it.'
        ) from None


def _sheet(location: str, marker: str, key: Key) -> Numbered:
    """The one worksheet that has the column `marker`."""
    import zipfile

    import openpyxl

    try:
        data = io.BytesIO(storage.read_bytes(location))
        book = openpyxl.load_workbook(data, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, ValueError):
        raise InputError(f"{location}: not readable as a workbook. Save it again.") from None
    sheets = []
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some writers state a size that would cut rows off
        if any(marker in map(key, cells) for cells in islice(sheet.values, _TITLE_ROWS)):
            sheets.append(sheet)
    if len(sheets) > 1:
        names = ", ".join(sheet.title for sheet in sheets)
        raise InputError(f"{location}: sheets {names} all hold questions. Save each on its own.")
    for number, cells in enumerate(chain.from_iterable(sheet.rows for sheet in sheets), 1):
        yield f"row {number}", [_as_shown(cell) for cell in cells]


def _as_shown(cell: Any) -> Any:
    """A typed 50% or 007 is stored as 0.5 or 7 with a format; give back what the user sees."""
    value = cell.value
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value
    if not (shape := re.fullmatch(r"(0+)(?:\.(0+))?(%?)", cell.number_format)):
        return value
    digits, decimals, percent = len(shape[1]), len(shape[2] or ""), shape[3]
    width = digits + decimals + bool(decimals)
    return f"{value * (100 if percent else 1):0{width}.{decimals}f}{percent}"


def _under_header(location: str, lines: Numbered, marker: str, key: Key) -> list[Row]:
    for place, cells in islice(lines, _TITLE_ROWS):
        names = ["" if _is_blank(cell) else key(cell) for cell in cells]
        if marker in names and sum(map(bool, names)) > 1:
            _refuse_repeats(Row(location, place, {}), names)
            break
    else:
        raise InputError(
            f"{location}: no header with a `{marker}` column in the first {_TITLE_ROWS} rows. "
            "Add one, or map your column's name in data.columns."
        )
    header, rows = list(cells), []
    for place, cells in lines:
        row = Row(location, place, dict(zip(names, cells, strict=False)))
        if not all(map(_is_blank, cells[len(names) :])):
            raise row.error("more cells than the header has. Quote cells that hold the separator.")
        if list(cells) != header:  # files that were joined repeat it
            rows.append(row)
    return rows
