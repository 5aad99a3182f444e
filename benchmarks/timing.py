"""What the benchmarks share."""

import argparse
import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np


def parse(argv: Sequence[str] | None, description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="cpu", help="cuda uses full-size random models")
    parser.add_argument("--data", type=Path, default=os.environ.get("DECONFOUND_TEST_DATA"))
    parser.add_argument("--gguf", type=Path, help="SmolVLM2-256M for llama.cpp")
    return parser.parse_args(argv)


def timed(function: Callable[..., Any], *arguments: Any, device: str = "cpu") -> tuple[float, Any]:
    """Wall-clock seconds, and the function's value."""

    def now() -> float:
        if device != "cpu":
            import torch

            torch.cuda.synchronize()
        return time.perf_counter()

    start = now()
    value = function(*arguments)
    return now() - start, value


@contextmanager
def stock_kernels() -> Iterator[None]:
    """Linear layers run as plain transformers would run them."""
    with mock.patch("deconfound.kernels._helps", lambda: False):
        yield


def with_each_kernels(function: Callable[[], Any]) -> tuple[float, float, Any]:
    """Seconds with our kernels and with stock ones, and the value. They differ on some CPUs."""
    from deconfound import kernels

    seconds, value = timed(function)
    if not kernels._helps():
        return seconds, seconds, value
    with stock_kernels():
        return seconds, timed(function)[0], value


def largest_gap(expected: Sequence[Any], found: Sequence[Any], tolerance: float) -> float:
    """Ends the benchmark if the two sides disagree."""
    gap = max(float(np.abs(np.subtract(a, b)).max()) for a, b in zip(expected, found, strict=True))
    if not gap <= tolerance:
        raise SystemExit(f"The answers differ by {gap:g}, above {tolerance:g}.")
    return gap


def compared(baseline: float, ours: float, gap: float | None = None) -> dict[str, float]:
    figures = {"ratio": baseline / ours, "baseline_seconds": baseline, "seconds": ours}
    return figures if gap is None else figures | {"largest_difference": gap}


def show(results: dict[str, dict]) -> None:
    for name, figures in results.items():
        brief = {k: float(f"{v:.3g}") if isinstance(v, float) else v for k, v in figures.items()}
        print(name, json.dumps(brief), flush=True)
