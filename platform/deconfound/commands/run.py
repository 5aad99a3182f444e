"""`run`: every stage of a job, as one MLflow run."""

import math
import os
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from deconfound import storage
from deconfound.commands import outputs
from deconfound.commands.run_page import description
from deconfound.commands.session import JobSource, PathLike, showing
from deconfound.evaluation.table import Rows, cells
from deconfound.evaluation.table_files import as_text
from deconfound.pipelines.job import Overrides
from deconfound.pipelines.method import DATA_KEY, Outcome, Plan, Transfer
from deconfound.pipelines.methods import load_job, method_of
from deconfound.runtime.engine import Engine
from deconfound.runtime.ray.engine import RayEngine
from deconfound.runtime.records import Record
from deconfound.runtime.tracking import Run
from deconfound.runtime.tracking_proxy import start_run
from deconfound.runtime.workspace import Workspace

_RESOURCES: dict[str, Any] = {"extract": True, "train": {"workers", "cpus", "gpus"}}
"""A job that is run again with other values of these is still the same job."""


@dataclass(frozen=True)
class Result:
    """A finished run. `str` of it is the summary that the command prints."""

    run_id: str
    examples: int
    rows: dict[str, dict[str, float | None]] = field(repr=False)
    """Validation metrics by row, as in metrics.json."""
    finding: list[str]
    notes: list[str]
    out: str
    """The output folder."""
    address: str | None
    """The run's page, if MLflow is on a server."""
    verdict: list[str] = field(default_factory=list)
    """In a demo, the verdict of the audit that came first."""
    transfer: dict[str, Transfer] = field(default_factory=dict, repr=False)
    """The `rows` and `finding` on each of the job's other data sets."""

    def __str__(self) -> str:
        parts = [
            "\n".join(self.verdict),
            "\n".join(self.notes),
            f"{self.examples} validation examples\n{as_text(cells(self.rows))}".rstrip(),
            "\n".join(self.finding),
            *(
                f"{name}: {own.examples} examples\n{as_text(cells(own.rows))}\n"
                + "\n".join(own.finding)
                for name, own in self.transfer.items()
            ),
            whereabouts(self.out, self.run_id, self.address),
        ]
        return "\n\n".join(filter(None, parts))


def run(
    job: JobSource,
    overrides: Overrides = (),
    *,
    out: PathLike | None = None,
    workspace: PathLike | None = None,
    verbose: bool = False,
    quiet: bool = False,
) -> Result:
    """Run every stage, reusing what the workspace holds, as one MLflow run.

    `job` is a job file or a mapping. Without `out`, the outputs go to `runs/` in the workspace.
    Raises DeconfoundError.
    """
    settings, store = load_job(job, overrides), Workspace.open(workspace)
    method = method_of(settings)
    with showing(verbose, quiet) as display:
        plan = method.prepare(settings, store, training=True)
        if out:
            outputs.check_folder(os.fspath(out), plan.job, method.outputs, [job])
        name = settings.name or settings.method
        with (
            start_run(store, settings.experiment, name, job_identity(plan)).open() as tracked,
            closing(RayEngine(store, display, verbose)) as engine,
        ):
            if tracked.address:
                display(f"MLflow run: {tracked.address}")
            engine.expect(plan.job.train, "train")
            return run_plan(plan, engine, tracked, out)


def run_plan(
    plan: Plan,
    engine: Engine,
    tracked: Run,
    out: PathLike | None,
    extra: Mapping[str, bytes] | None = None,
) -> Result:
    """Runs a prepared job, and writes its outputs, with the files in `extra`, to a folder and
    MLflow.
    """
    # A run's page lists metrics in the order of their first values, which curves would win.
    awaited = {f"_result/{name}": math.nan for name in method_of(plan.job).headline}
    tracked.log(Record(params=parameters(plan), data=data_of(plan), metrics=awaited))
    with tracked.following(engine):
        outcome = method_of(plan.job).run(plan, engine)
    folder = publish(
        plan,
        replace(outcome, files={**outcome.files, **(extra or {})}),
        engine.workspace,
        tracked,
        out,
    )
    return Result(
        tracked.id,
        outcome.examples,
        outcome.rows,
        outcome.finding,
        outcome.notes,
        folder,
        tracked.address,
        transfer=outcome.transfer,
    )


def publish(
    plan: Plan, outcome: Outcome, workspace: Workspace, tracked: Run, out: PathLike | None
) -> str:
    """Writes an outcome to its folder and to MLflow, and returns the folder."""
    files = outputs.assemble(plan, outcome, tracked.id)
    folder = os.fspath(out) if out else storage.join(workspace.location, "runs", tracked.id)
    outputs.write(folder, files)  # first, so that a fault of the tracking server loses nothing
    measured = _compared(outcome.rows, outcome.result_row, "val")
    for name, own in outcome.transfer.items():
        measured |= _compared(own.rows, outcome.result_row, f"transfer/{name}")
    note = description(plan.job, tracked.id, outcome.finding)
    metrics = _headline(plan, outcome) | outcome.record.metrics
    tracked.log(replace(outcome.record, metrics=metrics, note=note, data=data_of(plan)))
    tracked.log(Record(metrics=measured | {"val/examples": outcome.examples}, files=files))
    return folder


def _headline(plan: Plan, outcome: Outcome) -> dict[str, float]:
    """Returns the result's few metrics, under names that MLflow lists first."""
    own = outcome.rows.get(outcome.result_row, {})
    found = {name: own.get(metric) for name, metric in method_of(plan.job).headline.items()}
    return {f"_result/{name}": value for name, value in found.items() if value is not None}


def _compared(rows: Rows, result: str, split: str) -> dict[str, float]:
    """Returns the main metrics of the rows that people compare, and every other row's accuracy."""
    whole = {result, "raw", "deconfounded", "baseline"}
    kept = {
        name: own if name in whole else {"accuracy": own.get("accuracy")}
        for name, own in rows.items()
    }
    return validation_metrics(kept, split)


def whereabouts(out: str, run_id: str, address: str | None) -> str:
    """Returns the last lines of a command's output, which say where its results are."""
    where = address or f"{run_id} (see it with `deconfound ui`)"
    return f"Report: {storage.join(out, 'report.html')}\nMLflow run: {where}"


def job_identity(plan: Plan) -> str:
    """Returns the digest by which a job that is run again finds its earlier MLflow runs."""
    return storage.digest(plan.job.model_dump(exclude=_RESOURCES), plan.provenance)


def validation_metrics(rows: Rows, split: str = "val") -> dict[str, float]:
    """Returns the rows' metrics under their MLflow names, without intervals and breakdowns."""
    return {
        f"{split}/{row}/{name}": value
        for row, metrics in rows.items()
        for name, value in metrics.items()
        if value is not None and "/" not in name
    }


def data_of(plan: Plan) -> tuple[str, str]:
    """Returns the name and digest under which MLflow lists a run's data set."""
    return plan.job.source, plan.provenance.get(DATA_KEY) or plan.provenance["fingerprint"]


def parameters(plan: Plan) -> dict[str, Any]:
    """Returns a run's MLflow parameters: the job, its provenance and the versions."""
    return {**plan.job.model_dump(mode="json"), **plan.provenance, "version": outputs.versions()}
