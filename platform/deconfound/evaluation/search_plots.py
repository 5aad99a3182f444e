"""Plots of a sweep."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from deconfound.evaluation.plots import legend_above, new_figure, png

_OBJECTIVE = "holdout loss"


def progress(
    numbers: Sequence[int], objectives: Sequence[float], is_whole: Sequence[bool]
) -> bytes:
    """Draws each trial's objective in order, with the best so far."""
    figure, (panel,) = new_figure(height=3.1)
    for wanted, style, label in ((True, "oC0", "finished"), (False, "xC7", "stopped early")):
        if (chosen := np.equal(is_whole, wanted)).any():
            panel.plot(np.array(numbers)[chosen], np.array(objectives)[chosen], style, label=label)
    best = np.fmin.accumulate(np.where(is_whole, objectives, np.nan))
    panel.step(numbers, best, "C3", where="post", label="best so far")
    panel.set(xlabel="trial", ylabel=_OBJECTIVE)
    panel.xaxis.get_major_locator().set_params(integer=True)
    legend_above(figure)
    return png(figure)


def importance(shares: Mapping[str, float]) -> bytes:
    """Draws the share of the variation in the objective that each key explains by itself."""
    figure, (panel,) = new_figure(height=1 + 0.45 * len(shares))
    ranked = sorted(shares, key=shares.__getitem__)
    panel.barh([key.replace(".", ".\n", 1) for key in ranked], [100 * shares[k] for k in ranked])
    panel.set(xlabel="% of variation explained", xlim=(0, 100))
    return png(figure)


def effects(tried: Mapping[str, Sequence[tuple[Any, float]]], logarithmic: Sequence[str]) -> bytes:
    """Draws the objective against each key, from pairs of them. Text goes on a categorical axis."""
    from matplotlib.ticker import LogLocator, NullFormatter

    figure, axes = new_figure(len(tried))
    for (key, pairs), panel in zip(tried.items(), axes, strict=True):
        panel.plot(*zip(*pairs, strict=True), "oC0", alpha=0.7)
        panel.set(xlabel=key, ylabel=_OBJECTIVE)
        if key in logarithmic and pairs:
            panel.set_xscale("log")
            is_narrow = max(pairs)[0] < 30 * min(pairs)[0]
            panel.xaxis.set_major_locator(
                LogLocator(subs=(1, 2, 5) if is_narrow else (1,), numticks=5)
            )
            panel.xaxis.set_major_formatter("{x:g}")
            panel.xaxis.set_minor_formatter(NullFormatter())
    return png(figure)
