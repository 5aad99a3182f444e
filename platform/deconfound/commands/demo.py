"""`demo`."""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from deconfound import storage
from deconfound.commands.audit import audit
from deconfound.commands.run import Result, run
from deconfound.commands.session import PathLike
from deconfound.errors import InputError
from deconfound.pipelines.choices.plan import ChoiceJob
from deconfound.pipelines.job import Overrides, parse_overrides
from deconfound.pipelines.methods import METHODS, load_job
from deconfound.runtime.guard import Destination
from deconfound.runtime.workspace import Workspace
from deconfound.storage import read_folder

_JOB = "demo.yaml"
_DRAWN = "The demo's data is drawn by a program, so its numbers say nothing about real footage."


def demo(
    method: str = "dcvc",
    overrides: Overrides = (),
    *,
    out: PathLike | None = None,
    workspace: PathLike | None = None,
    verbose: bool = False,
    quiet: bool = False,
) -> Result:
    """Draw a small data set in the workspace and run `method` on it with real models.

    Multiple-choice questions are audited first.
    """
    if method not in METHODS:
        raise InputError(f"There is no demo of `{method}`. Choose {' or '.join(METHODS)}.")
    store = Workspace.open(workspace)
    if storage.is_remote(store.location):
        raise InputError("The demo draws its data on disk. Unset DECONFOUND_WORKSPACE.")
    folder = storage.join(store.location, "demo", method)
    if not storage.is_file(job := storage.join(folder, _JOB)):
        with tempfile.TemporaryDirectory(prefix="deconfound-") as scratch:
            text = METHODS[method].draw_demo(Path(scratch))
            Destination(folder).write(read_folder(scratch) | {_JOB: text.encode()})
    if not quiet:
        print(f"Running {job} on drawn data. The first run downloads its models.", file=sys.stderr)
    verdict, described = [], {"description": _DRAWN} | parse_overrides(overrides)
    if isinstance(load_job(job, overrides), ChoiceJob):
        # With no further condition, the audit scores only what the run then reuses.
        plain: dict[str, Any] = described | {
            "audit.conditions": [],
            "scorer.lora": None,
            "scorer.crema": None,
        }
        audited = audit(job, plain, workspace=store.location, verbose=verbose, quiet=quiet)
        verdict = [*audited.verdict, f"The audit: {storage.join(audited.out, 'report.html')}"]
    result = run(job, described, out=out, workspace=store.location, verbose=verbose, quiet=quiet)
    return replace(result, verdict=verdict, notes=[_DRAWN, *result.notes])
