"""Whole commands, and the same calls from Python, on a small and a large table of logits.

python -m benchmarks.commands

The encoder is tiny, so that what is timed is everything around the model.
"""

import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import yaml

import deconfound
from benchmarks import timing, tiny_models
from benchmarks.cluster import command
from benchmarks.scale import simulated_questions

SIZES = (480, 48_000)


def _write_job(folder: Path, count: int) -> tuple[Path, Path]:
    rng, table = np.random.default_rng(0), folder / "questions.jsonl"
    with open(table, "w") as lines:
        for row in simulated_questions(count):
            right = np.eye(5)["ABCDE".index(row["answer"])]
            row["logits_full"], row["logits_blind"] = (
                (strength * right + rng.normal(size=5)).tolist() for strength in (1.2, 0.6)
            )
            print(json.dumps(row), file=lines)
    encoder = str(tiny_models.write("bert", folder / "bert"))
    job = {
        "method": "dcvc",
        "data": {"train": str(table), "val_fraction": 0.1},
        "calibrator": {"encoder": encoder, "freeze_encoder": True},
        "train": {"epochs": 2, "batch_size": 128},
    }
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    return folder / "job.yaml", table


def measure(folder: Path, count: int) -> dict[str, dict]:
    job, table = _write_job(folder, count)
    typed, out, again = partial(command, folder / "typed"), folder / "out", folder / "again"
    answers = folder / "answers.jsonl"

    def called(name: str, *arguments: object, **options: object) -> Callable[[], object]:
        return partial(getattr(deconfound, name), *arguments, workspace=folder / "py", **options)

    steps = {
        "check": (("check", job), called("check", job)),
        "run": (("run", job, "--out", out), called("run", job, quiet=True)),
        "run again": (("run", job, "--out", again), called("run", job, quiet=True)),
        "predict": (
            ("predict", out, table, "--out", answers),
            called("predict", out, table, out=answers, quiet=True),
        ),
        "compare": (("compare", out, again), called("compare", [out, again])),
    }
    return {
        f"{name}, {count} questions": {
            "command_seconds": timing.timed(typed, *words)[0],
            "python_seconds": timing.timed(function)[0],
        }
        for name, (words, function) in steps.items()
    }


if __name__ == "__main__":
    for size in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            timing.show(measure(Path(scratch), size))
