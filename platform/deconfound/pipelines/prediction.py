"""`predict` and `load_model`."""

import os
from contextlib import closing
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from deconfound import storage
from deconfound.errors import InputError
from deconfound.pipelines.commands import PathLike, check_output_file, showing
from deconfound.pipelines.job import Overrides, changed, parse_overrides
from deconfound.pipelines.method import module_of
from deconfound.pipelines.runs import FinishedRun, find_run
from deconfound.runtime.ray_engine import RayEngine
from deconfound.runtime.workspace import Workspace

_DESCRIPTIONS = {"calibrator.json": "dcvc", "ddnet.json": "ddnet"}
_FORMATS = {"dcvc": ("jsonl", "socialiq", "nextqa"), "ddnet": ("visualcomet",)}


@dataclass(frozen=True)
class Predictions:
    text: str = field(repr=False)
    """The output file's contents."""
    count: int
    notes: list[str]


def predictor_of(folder: str) -> ModuleType | None:
    """The method module for a saved model's folder."""
    for name, method in _DESCRIPTIONS.items():
        if os.path.isfile(os.path.join(folder, name)):
            return module_of(method, "predict")
    return None


def load_model(source: PathLike, *, workspace: PathLike | None = None) -> Any:
    """The calibrator or DDNet in a model's folder, a run's folder or an MLflow run."""
    folder = os.fspath(source)
    if not predictor_of(folder):
        folder = find_run(source, workspace).path("model")
    if not (predictor := predictor_of(folder)):
        raise InputError(f"{folder} holds no model. Run its job again to write one.")
    return predictor.load_model(folder)


def predict(
    run: PathLike,
    data: PathLike,
    overrides: Overrides = (),
    *,
    out: PathLike | None = None,
    format: str | None = None,
    workspace: PathLike | None = None,
    verbose: bool = False,
    quiet: bool = False,
) -> Predictions:
    """Apply a run's model to the file `data`, labelled or not, which is read as the run's data was.

    `overrides` change that, as in `data.videos=...`. `format` names a benchmark's submission file.
    """
    finished = find_run(run, workspace)
    allowed = _FORMATS[finished.job.method]
    if (layout := format or allowed[0]) not in allowed:
        raise InputError(f"--format: a {finished.job.method} run writes {' or '.join(allowed)}.")
    file = os.fspath(data) if storage.is_remote(os.fspath(data)) else os.path.abspath(data)
    job = changed(finished.job, _for_new_data(finished, file, layout, parse_overrides(overrides)))
    target = out and check_output_file(out, job, file)
    predictor = module_of(job.method, "predict")
    with (
        showing(verbose, quiet) as display,
        closing(RayEngine(Workspace.open(workspace), display, verbose=verbose)) as engine,
    ):
        made = Predictions(*predictor.predict(job, finished.path("model"), file, layout, engine))
        for note in made.notes:
            display(note)
    if target:
        storage.write_bytes(target, made.text.encode())
    return made


def _for_new_data(
    run: FinishedRun, file: str, format: str, asked: dict[str, Any]
) -> dict[str, Any]:
    """All of the file is read, and scored by the very revision that the model was trained on."""
    settings = run.job.model_dump()
    changes: dict[str, Any] = {"data.limit": None}
    if run.job.method == "dcvc":
        if format not in ("jsonl", settings["data"]["format"]):
            folder = os.path.dirname(file)
            root = os.path.dirname(folder) if format == "socialiq" else folder
            changes |= {"data.format": format, "data.root": root}
        changes["data.test"] = file
        changes["scorer.revision"] = run.manifest["provenance"].get("revision.scorer")
        if not settings["scorer"] or "scorer.model" in asked:
            del changes["scorer.revision"]
    return changes | asked
