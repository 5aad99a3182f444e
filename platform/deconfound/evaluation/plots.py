"""Plots as PNG bytes, drawn without pyplot's global state."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_INCHES = 3.7


def new_figure(panels: int = 1, height: float = 2.7) -> tuple[Any, list[Any]]:
    """Returns a figure and its axes, three to a line. One panel is readable on a phone."""
    from matplotlib.figure import Figure

    columns, lines = min(panels, 3), -(-panels // 3)
    figure = Figure(figsize=(_INCHES * columns, height * lines), layout="constrained")
    axes = [figure.add_subplot(lines, columns, i + 1) for i in range(panels)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def png(figure: Any) -> bytes:
    """Renders a figure as PNG."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # users' text may be in any script
        figure.savefig(buffer, format="png", dpi=140)
    return buffer.getvalue()


def legend_above(figure: Any) -> None:
    """Puts the legend outside the axes, where it cannot be taken for data."""
    figure.legend(loc="outside upper left", ncols=2, frameon=False, fontsize=9, columnspacing=1)


def curves(phases: Mapping[str, Mapping[int, float]], unit: str) -> bytes:
    """Draws a line for each phase, from its values by epoch."""
    figure, (panel,) = new_figure(height=2.7 + 0.1 * len(phases))
    for phase, values in phases.items():
        panel.plot(list(values), list(values.values()), ".-", label=phase)
    panel.set(xlabel="epoch", ylabel=unit)
    panel.xaxis.get_major_locator().set_params(integer=True)
    legend_above(figure)
    return png(figure)


def filter_confidence(
    edges: np.ndarray, flipped: Sequence[int], kept: Sequence[int], threshold: float
) -> bytes:
    """Histograms of the probability that the filter gave each new label."""
    figure, (panel,) = new_figure()
    figure.set_layout_engine("none")  # fixed margins draw twice as fast, and sweeps draw many
    panel.set_position((0.19, 0.18, 0.76, 0.78))
    panel.stairs(flipped, edges, fill=True, color="#c3cad4", label=f"flipped ({sum(flipped)})")
    panel.stairs(kept, edges, fill=True, color="C0", label=f"kept ({sum(kept)})")
    panel.axvline(threshold, color="C3", linestyle="--", label="threshold")
    panel.set(xlabel="probability of the new label", ylabel="virtual samples")
    panel.set(xlim=(0, 1), ylim=(0, max(1, *flipped) * 1.1))
    panel.legend(frameon=False, loc="upper left")
    return png(figure)
