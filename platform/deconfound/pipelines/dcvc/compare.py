"""Measures finished DCVC runs again, on the questions that all of them answered."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from deconfound import storage
from deconfound.errors import InputError
from deconfound.evaluation.choices import flat_estimate
from deconfound.evaluation.statistics import Bootstrap
from deconfound.evaluation.table import Rows
from deconfound.pipelines.outputs import EXAMPLES


def measure_shared(folders: Sequence[str]) -> tuple[int, list[Rows]]:
    """A question is shared if its id, text, options and answer agree.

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
