"""`prune`: the questions of an audited benchmark that need their context."""

import csv
import io
import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa

from deconfound.commands.finished_runs import find_run
from deconfound.commands.session import PathLike
from deconfound.data.tables.columns import KNOWN_COLUMNS
from deconfound.data.tables.writing import from_table
from deconfound.errors import InputError
from deconfound.evaluation.audit import pruning
from deconfound.evaluation.audit.comparison import on_shared_questions
from deconfound.evaluation.picks import picks_in_files
from deconfound.evaluation.table import shown
from deconfound.evaluation.table_files import as_text, parquet_bytes
from deconfound.runtime import guard

_FEWEST_GROUPS = 20
_MEDIA = ("video", "image", "audio", "subtitles")
_BUCKET = re.compile(r"s3://[^/]+/")
_MEASURES = {"vs_chance": "lead over chance, blind", "context_gain": "context gain"}


@dataclass(frozen=True)
class Pruned:
    """What `prune` kept. `str` of it is what the command prints."""

    ids: list[str] = field(repr=False)
    total: int
    """The number of questions before."""
    rounds: int
    reason: str
    """Why it stopped."""
    effects: list[pruning.Effect]
    notes: list[str]

    def __str__(self) -> str:
        table = [
            ["judge", "chose them", "measure", "questions", "before", "pruned", "random removal"]
        ]
        for effect in self.effects:
            figures = [
                shown(effect.measure, value)
                for value in (effect.before, effect.after, effect.random[0])
            ]
            figures[-1] += f" [{100 * effect.random[1]:.1f}, {100 * effect.random[2]:.1f}]"
            chose = "no" if effect.is_independent else "yes"
            table.append(
                [effect.judge, chose, _MEASURES[effect.measure], str(effect.questions), *figures]
            )
        opening = (
            f"Kept {len(self.ids):,} of {self.total:,} questions. It stopped after {self.rounds} "
            f"rounds, since {self.reason}."
        )
        return "\n\n".join([opening, as_text(table).rstrip(), "\n".join(self.notes)])


def prune(
    audits: PathLike | Sequence[PathLike],
    *,
    out: PathLike | None = None,
    budget: float = 0.75,
    seed: int = 0,
    workspace: PathLike | None = None,
) -> Pruned:
    """Keep the questions that the text and the audited models' blind runs do not give away.

    `audits` are output folders or MLflow ids. At most the share `budget` is removed. `out` gets
    the questions in the `table` format, and NAME.ids.txt beside it their ids. Raises InputError.
    """
    listed = [audits] if isinstance(audits, str | os.PathLike) else audits
    names = list(dict.fromkeys(os.fspath(name) for name in listed))
    if not names or not 0 < budget < 1 or seed < 0:
        raise InputError(
            "Give at least one audit, a --budget between 0 and 1, and a --seed from 0."
        )
    found = [find_run(name, workspace) for name in names]
    stem, suffix = os.path.splitext(os.fspath(out or ""))
    files = [os.fspath(out), f"{stem}.ids.txt"] if out else []
    if out and suffix.lower() not in _WRITERS:
        raise InputError(f"--out: {out} must end in {', '.join(_WRITERS)}.")
    for file in files:
        guard.check_file(file, [])
    whole = [run.audited_questions() for run in found]
    tables = on_shared_questions(whole) if len(whole) > 1 else whole
    answered = list(map(from_table, tables))
    if len({question.group for question in answered[0]}) < _FEWEST_GROUPS:
        raise InputError(
            f"{names[0]}: pruning needs at least {_FEWEST_GROUPS} groups. Audit more questions."
        )
    models = {name: picks_in_files(own) for name, own in zip(names, answered, strict=True)}
    choice, effects = pruning.prune(answered[0], models, budget, seed)

    kept, notes = _portable(tables[0].filter(choice.kept))
    if unshared := len(whole[0]) - len(tables[0]):
        notes.append(
            f"{unshared} questions of {names[0]} are not in every audit, and are left out."
        )
    notes.append(
        "Trust the lines whose judge did not choose. For those, the text's judge learnt from "
        "groups that taught no other model, and each audited model was left out of a pruning of "
        "its own."
    )
    ids = kept["id"].to_pylist()
    if files:
        guard.write_file(files[0], _WRITERS[suffix.lower()](kept))
        guard.write_file(files[1], "".join(f"{name}\n" for name in ids).encode())
        notes.append(f"The questions are in {files[0]}, and their ids in {files[1]}.")
    return Pruned(ids, len(tables[0]), choice.rounds, choice.reason, effects, notes)


def _portable(table: pa.Table) -> tuple[pa.Table, list[str]]:
    """Keeps the columns that a job reads, with paths for addresses, which a table may not name."""
    buckets: set[str] = set()

    def path(cell: Any) -> Any:
        if isinstance(cell, list):
            return list(map(path, cell))
        if match := _BUCKET.match(cell or ""):
            buckets.add(match[0].rstrip("/"))
        return cell[match.end() :] if match else cell

    columns = {
        name: list(map(path, table[name].to_pylist())) if name in _MEDIA else table[name]
        for name in table.column_names
        if name in KNOWN_COLUMNS
    }
    return pa.table(columns), [f"To read its media, set data.root={name}." for name in buckets]


def _delimited(separator: str, table: pa.Table) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n")
    writer.writerow(table.column_names)
    writer.writerows(
        [_json(cell) if isinstance(cell, list) else cell for cell in row.values()]
        for row in table.to_pylist()
    )
    return text.getvalue().encode()


_json = partial(json.dumps, ensure_ascii=False)
_WRITERS: dict[str, Callable[[pa.Table], bytes]] = {
    ".jsonl": lambda table: "".join(f"{_json(row)}\n" for row in table.to_pylist()).encode(),
    ".json": lambda table: _json(table.to_pylist(), indent=1).encode(),
    ".parquet": parquet_bytes,
    ".csv": partial(_delimited, ","),
    ".tsv": partial(_delimited, "\t"),
}
