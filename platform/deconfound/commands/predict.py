"""`predict` and `load_model`."""

import os
from contextlib import closing
from dataclasses import replace
from typing import Any

from deconfound import storage
from deconfound.commands import outputs
from deconfound.commands.finished_runs import find_run
from deconfound.commands.session import PathLike, showing
from deconfound.errors import InputError
from deconfound.pipelines.job import Overrides, parse_overrides
from deconfound.pipelines.method import PredictionRequest, Predictions
from deconfound.pipelines.methods import method_of, method_of_model
from deconfound.runtime import guard
from deconfound.runtime.ray.engine import RayEngine
from deconfound.runtime.workspace import Workspace


def load_model(source: PathLike, *, workspace: PathLike | None = None) -> Any:
    """Returns the calibrator or DDNet in a model's folder, a run's folder or an MLflow run."""
    folder = os.fspath(source)
    if not method_of_model(folder):
        folder = find_run(source, workspace).path("model")
    if not (method := method_of_model(folder)):
        raise InputError(f"{folder} holds no model. Run its job again to write one.")
    return method.load_model(folder)


def predict(
    run: PathLike,
    data: PathLike,
    overrides: Overrides = (),
    *,
    out: PathLike | None = None,
    format: str | None = None,
    row: str | None = None,
    workspace: PathLike | None = None,
    verbose: bool = False,
    quiet: bool = False,
) -> Predictions:
    """Apply a run's model to the file `data`, labelled or not, which is read as the run's data was.

    `overrides` change that, as in `data.videos=...`. `format` names a benchmark's submission file.
    `row="deconfounded"` answers from the context's evidence alone.
    """
    finished = find_run(run, workspace)
    if finished.is_audit:
        raise InputError(f"{run} is an audit, which trains no model. Give the folder of a run.")
    method = method_of(finished.job)
    allowed = method.prediction_formats
    if (layout := format or allowed[0]) not in allowed:
        raise InputError(f"--format: a {finished.job.method} run writes {' or '.join(allowed)}.")
    if row and row not in method.prediction_rows:
        rows = " or ".join(method.prediction_rows) or "only its result"
        raise InputError(f"--row: a {finished.job.method} run gives {rows}.")
    file = os.fspath(data) if storage.is_remote(os.fspath(data)) else os.path.abspath(data)
    model, provenance = finished.path("model"), finished.manifest["provenance"]
    request = PredictionRequest(model, provenance, file, layout, parse_overrides(overrides), row)
    job, notes = method.prediction_job(finished.job, request)
    if out:
        guard.check_file(os.fspath(out), outputs.inputs_of(job, [file, model]))
    with (
        showing(verbose, quiet) as display,
        closing(RayEngine(Workspace.open(workspace), display, verbose=verbose)) as engine,
    ):
        made = method.predict(job, request, engine)
        made = replace(made, notes=notes + made.notes)
        for note in made.notes:
            display(note)
    if out:
        guard.write_file(os.fspath(out), made.text.encode())
    return made
