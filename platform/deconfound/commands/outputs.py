"""A run's output folder."""

import json
import os
import platform
from collections.abc import Iterable, Mapping
from importlib.metadata import version

from deconfound import storage
from deconfound.commands.mlflow_model import mlflow_files
from deconfound.commands.run_page import run_page
from deconfound.errors import InputError
from deconfound.evaluation.audit import QUESTIONS
from deconfound.evaluation.captions_files import EVENTS
from deconfound.pipelines.job import Job, dump_job
from deconfound.pipelines.method import Outcome, Plan
from deconfound.pipelines.methods import method_of
from deconfound.runtime import guard
from deconfound.settings import flatten
from deconfound.versions import OUTPUT_FOLDER

_LIBRARIES = ("torch", "transformers", "ray", "mlflow", "optuna", "av")
SWEEP_FILES = (
    "trials.csv",
    "best.yaml",
    "progress.png",
    "effects.png",
    "importance.png",
    "sweep.html",
)
_ALWAYS = (guard.MANIFEST, "job.yaml", "metrics.json", "report.html", "model/")


def versions() -> dict[str, str]:
    """Returns the versions of deconfound, Python and the libraries that affect results."""
    from deconfound import __version__

    found = {name: version(name) for name in _LIBRARIES}
    return {"deconfound": __version__, "python": platform.python_version(), **found}


def check_folder(
    out: str, job: Job, names: Iterable[str], files: Iterable[object], is_sweep: bool = False
) -> None:
    """Refuse, before any work, a folder where a run would replace what it may not.

    `names` are the method's own outputs, and `files` the job's and the search space's.
    """
    destination, names = guard.Destination(out), set(names)
    earlier = guard.read_manifest(out)
    if earlier and _is_audit(earlier["files"]) != _is_audit(names):
        held = "an audit" if _is_audit(earlier["files"]) else "a run"
        raise InputError(
            f"--out: {out} holds {held}, which this would remove. Name another folder."
        )
    written = {*_ALWAYS, *names, *(SWEEP_FILES if is_sweep else ())}
    written |= destination.owned() - set(SWEEP_FILES)  # those that are not replaced are removed
    saved = storage.join(out, "job.yaml")
    if (
        not is_sweep
        and storage.is_file(saved)
        and storage.read_bytes(saved) == dump_job(job).encode()
    ):
        destination.check(["job.yaml"])
        written.remove("job.yaml")  # it may be the job file, since it will stay as it is
    destination.check(sorted(written), inputs_of(job, files))


def _is_audit(files: Iterable[str]) -> bool:
    return not {QUESTIONS, EVENTS}.isdisjoint(files)


def inputs_of(job: Job, files: Iterable[object]) -> list[str]:
    """Returns the locations that a job names, and those of `files` that are paths and not
    mappings.
    """
    values = flatten(job.model_dump()).values()
    named = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return [
        *(os.fspath(file) for file in files if isinstance(file, str | os.PathLike)),
        *(item for item in named if isinstance(item, str) and item.startswith(("/", "s3://"))),
    ]


def assemble(plan: Plan, outcome: Outcome, run_id: str) -> dict[str, bytes]:
    """Returns every file of the output folder, by path."""
    job, kind = dump_job(plan.job), "Audit" if _is_audit(outcome.files) else "Run"
    metrics = {
        "run_id": run_id,
        "examples": outcome.examples,
        **outcome.facts,
        "rows": outcome.rows,
    }
    if outcome.transfer:
        metrics["transfer"] = {name: vars(own) for name, own in outcome.transfer.items()}
    files = outcome.files | {
        "job.yaml": job.encode(),
        "metrics.json": json.dumps(metrics, indent=1).encode(),
        "report.html": run_page(
            plan, outcome, run_id, kind, inputs_of(plan.job, ()), versions()
        ).encode(),
    }
    if any(name.startswith("model/") for name in files):
        files |= {
            f"model/{n}": data for n, data in mlflow_files(method_of(plan.job).interface).items()
        }
    manifest = {
        "format": OUTPUT_FOLDER.version,
        "provenance": plan.provenance,
        "versions": versions(),
        "finding": outcome.finding,
        "notes": outcome.notes,
        "files": sorted(files),
    }
    return {guard.MANIFEST: json.dumps(manifest, indent=1).encode()} | files


def write(out: str, files: Mapping[str, bytes]) -> None:
    """Replace an earlier run's outputs, leaving none to be taken for this run's. A sweep's stay."""
    guard.Destination(out).write(files, keep=SWEEP_FILES)
