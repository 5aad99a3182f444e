"""Measures finished multiple-choice runs again, on the questions that all of them answered."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from deconfound import storage
from deconfound.data.questions import Question
from deconfound.errors import InputError
from deconfound.evaluation.choices import Answers, Truth, flat_estimate
from deconfound.evaluation.statistics import Bootstrap
from deconfound.evaluation.table import Rows

EXAMPLES = "examples.parquet"
"""The file of a run's output folder that has each row's result on each question."""


def by_example(
    questions: Sequence[Question], answers: Mapping[str, Answers | None], truth: Truth
) -> pa.Table:
    """Returns what `compare` needs to measure a row again on fewer questions."""
    columns: dict[str, object] = {
        "id": [question.id for question in questions],
        "group": truth.groups,
        "contents": [storage.digest(q.text, q.options, q.answer) for q in questions],
    }
    if truth.weights is not None:
        columns["balancing_weight"] = truth.weights
    for name, row in answers.items():
        if row:
            columns |= {
                f"{name}/accuracy": truth.is_right(row.logp),
                f"{name}/nll": truth.nll(row.logp),
            }
    return pa.table(columns)


def measure_shared(folders: Sequence[str]) -> tuple[int, list[Rows]]:
    """Counts the questions whose id, text, options and answer agree in all runs, and measures each
    run on them.

    `vs_first` is the paired difference in accuracy from the same row of the first run.
    """
    tables = [_read(folder) for folder in folders]
    places = [
        {
            key: i
            for i, key in enumerate(
                zip(t["id"].to_pylist(), t["contents"].to_pylist(), strict=True)
            )
        }
        for t in tables
    ]
    shared = [key for key in places[0] if all(key in place for place in places)]
    if not shared:
        raise InputError(
            "The runs have no validation question in common. Compare runs on one data set."
        )
    tables = [
        t.take([place[key] for key in shared]) for t, place in zip(tables, places, strict=True)
    ]
    bootstrap, first = Bootstrap(tables[0]["group"].to_pylist()), tables[0]
    measured: list[Rows] = []
    for table in tables:
        rows = {}
        for column in (name for name in table.column_names if name.endswith("/accuracy")):
            row, right = column.removesuffix("/accuracy"), table[column].to_numpy()
            nll = float(table[f"{row}/nll"].to_numpy().mean())
            rows[row] = flat_estimate("accuracy", bootstrap.estimate(right), is_tested=False)
            rows[row]["nll"] = nll if np.isfinite(nll) else None
            if table is not first and column in first.column_names:
                rows[row] |= flat_estimate(
                    "vs_first", bootstrap.estimate(right - first[column].to_numpy())
                )
        measured.append(rows)
    return len(shared), measured


def _read(folder: str) -> pa.Table:
    if not storage.is_file(storage.join(folder, EXAMPLES)):
        raise InputError(f"{folder}: this run had no validation answers, so it has no metrics.")
    return pq.read_table(storage.join(folder, EXAMPLES))
