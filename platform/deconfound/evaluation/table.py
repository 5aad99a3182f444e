"""A run's metrics as people read them."""

from collections.abc import Mapping, Sequence
from statistics import fmean, stdev

type Rows = Mapping[str, Mapping[str, float | None]]
type Cells = list[list[str]]
"""A header, then the lines."""

NOT_APPLICABLE = "n/a"
_AS_THEY_ARE = ("nll", "loss", "perplexity", "mean_size")
"""Every other metric is a fraction, shown times 100."""
_DIFFERENCES = ("vs_", "context_gain", "gain_", "letter_preference", "paired/")


def shown(metric: str, value: float | None) -> str:
    """Formats a metric's value: a fraction times 100, a difference with its sign, a loss as
    it is.
    """
    if value is None:
        return NOT_APPLICABLE
    if metric.endswith(_AS_THEY_ARE):
        return f"{value:.3f}"
    return f"{100 * value:+.2f}" if metric.startswith(_DIFFERENCES) else f"{100 * value:.2f}"


def with_interval(metric: str, row: Mapping[str, float | None]) -> str:
    """Formats a row's metric, with its interval if it has one."""
    value, low, high = (row.get(metric + part) for part in ("", "/low", "/high"))
    if metric == "nll" and value is None and metric in row and row.get("accuracy") is not None:
        return "infinite"  # the row gave some right answer no probability at all
    if low is None or high is None:
        return shown(metric, value)
    if metric.endswith(_AS_THEY_ARE):
        return f"{shown(metric, value)} [{low:.3f}, {high:.3f}]"
    return f"{shown(metric, value)} [{100 * low:.1f}, {100 * high:.1f}]"


def over_seeds(metric: str, values: Sequence[float]) -> str:
    """Formats the mean of several seeds' values, with their standard deviation."""
    spread = f" ± {shown(metric, stdev(values)).lstrip('+')}" if len(values) > 1 else ""
    return shown(metric, fmean(values)) + spread


def cells(rows: Rows, part: str = "") -> Cells:
    """Returns the main metrics, or those named `part/...`."""
    names = dict.fromkeys(name for row in rows.values() for name in row)
    if part:
        metrics = [name for name in names if name.startswith(f"{part}/")]
        of_intervals = {f"{name}/{end}" for name in metrics for end in ("low", "high", "p")}
        metrics = [name for name in metrics if name not in of_intervals]
    else:
        metrics = [name for name in names if "/" not in name]
    header = [metric.removeprefix(f"{part}/") for metric in metrics]
    lines = [[name, *(with_interval(m, row) for m in metrics)] for name, row in rows.items()]
    return [["row", *header], *lines]


def transposed(table: Cells, corner: str) -> Cells:
    """Swaps a table's rows and columns, with `corner` as its first cell."""
    turned = [list(line) for line in zip(*table, strict=True)]
    turned[0][0] = corner
    return turned
