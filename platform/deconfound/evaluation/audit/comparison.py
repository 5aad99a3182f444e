"""Several audits on the questions that they share: which those are, and the models' ranks."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from deconfound.errors import InputError
from deconfound.evaluation.choices import flat_estimate
from deconfound.evaluation.statistics import Bootstrap
from deconfound.evaluation.table import NOT_APPLICABLE, Cells, with_interval


def on_shared_questions(tables: Sequence[pa.Table]) -> list[pa.Table]:
    """Returns each audit's questions.parquet with only the questions that all have, in one order.

    Harnesses number questions differently, so ids only tell apart those with the same text,
    options and answer. Raises InputError if there are none.
    """
    contents = [
        [
            (" ".join(text.split()), *options, answer)
            for text, options, answer in zip(
                *(t[c].to_pylist() for c in ("question", "options", "answer")), strict=True
            )
        ]
        for t in tables
    ]
    repeated = {key for own in contents for key, uses in Counter(own).items() if uses > 1}
    places: list[dict[Hashable, int]] = [
        {
            (key, name) if key in repeated else key: i
            for i, (key, name) in enumerate(zip(own, table["id"].to_pylist(), strict=True))
        }
        for own, table in zip(contents, tables, strict=True)
    ]
    if not (shared := [key for key in places[0] if all(key in own for own in places)]):
        raise InputError("The audits have no question in common. Give audits of one benchmark.")
    return [t.take([own[key] for key in shared]) for t, own in zip(tables, places, strict=True)]


def shared_bootstrap(tables: Sequence[pa.Table]) -> Bootstrap:
    """Resamples by the coarsest of the audits' groupings, which gives the safest intervals."""
    groupings = (table["group"].to_pylist() for table in tables)
    return Bootstrap(min(groupings, key=lambda own: len(set(own))))


def ranking(names: Sequence[str], tables: Sequence[pa.Table], bootstrap: Bootstrap) -> Cells:
    """Ranks models by accuracy and by context gain, each with a paired test against the best."""
    right = {i: table["raw/right"].to_numpy() for i, table in enumerate(tables)}
    gains = {
        i: right[i] - table["blind/right"].to_numpy()
        for i, table in enumerate(tables)
        if "blind/right" in table.column_names
    }
    halves = [
        _ranked(m, own, bootstrap) for m, own in (("accuracy", right), ("context_gain", gains))
    ]
    header = [
        "audit",
        "accuracy",
        "rank",
        "vs_best",
        "p",
        "context_gain",
        "gain_rank",
        "gain_vs_best",
        "gain_p",
    ]
    return [header] + [
        [names[i], *halves[0][i], *halves[1].get(i, [NOT_APPLICABLE] * 4)]
        for i in sorted(right, key=lambda i: -right[i].mean())
    ]


def _ranked(
    metric: str, values: Mapping[int, np.ndarray], bootstrap: Bootstrap
) -> dict[int, list[str]]:
    means, cells = {i: own.mean() for i, own in values.items()}, {}
    for i, own in values.items():
        best = max(means, key=means.__getitem__)
        row = flat_estimate(metric, bootstrap.estimate(own))
        row |= flat_estimate("vs_best", bootstrap.estimate(own - values[best])) if i != best else {}
        rank, p = (
            1 + sum(other > means[i] + 1e-12 for other in means.values()),
            row.get("vs_best/p"),
        )
        cells[i] = [
            with_interval(metric, row),
            str(rank),
            with_interval("vs_best", row),
            NOT_APPLICABLE if p is None else f"{p:.3f}",
        ]
    return cells
