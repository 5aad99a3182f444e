"""`audit`: how far a model and a benchmark lean on language, from result files or from a model."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from deconfound import storage
from deconfound.commands import outputs
from deconfound.commands.finished_runs import FinishedRun, find_run, is_run
from deconfound.commands.run import data_of, job_identity, parameters, publish, whereabouts
from deconfound.commands.session import JobSource, PathLike, showing, without_collection
from deconfound.data.formats.results.reading import read_results
from deconfound.data.formats.results.runs import NO_ANSWERS, Table, shared_start
from deconfound.data.question_sets import Splits, grouped
from deconfound.data.questions import with_unique_ids
from deconfound.data.tables.columns import check_renames
from deconfound.data.tables.rows import stream_records
from deconfound.errors import InputError
from deconfound.evaluation.audit import QUESTIONS
from deconfound.evaluation.audit.report import condition_table, measure_table
from deconfound.evaluation.table import cells
from deconfound.evaluation.table_files import as_text
from deconfound.pipelines.choices.audit import OUTPUTS, AuditPlan, prepare_audit, run_audit
from deconfound.pipelines.choices.plan import ChoiceJob
from deconfound.pipelines.job import Overrides, changed, parse_overrides, validated, with_overrides
from deconfound.pipelines.method import RunAudit
from deconfound.pipelines.methods import load_job, method_of
from deconfound.runtime.engine import Engine
from deconfound.runtime.ray.engine import RayEngine
from deconfound.runtime.records import Record
from deconfound.runtime.tracking_proxy import start_run
from deconfound.runtime.workspace import Workspace

if TYPE_CHECKING:
    import pandas

type Results = PathLike | Sequence[PathLike] | Sequence[Mapping[str, Any]] | pandas.DataFrame
"""Result files, or the rows of one in memory."""


@dataclass(frozen=True)
class Audit:
    """A finished audit. `str` of it is what the command prints."""

    run_id: str
    examples: int
    uses_context: bool | None
    """Whether the context gain's interval lies above 0; None if it was not measured."""
    verdict: list[str]
    rows: dict[str, dict[str, float | None]] = field(repr=False)
    """Metrics by row, as in metrics.json."""
    notes: list[str]
    out: str
    """The output folder."""
    address: str | None
    """The run's page, if MLflow is on a server."""

    @property
    def questions(self) -> pandas.DataFrame:
        """Reads questions.parquet: each question with its answers and its shortcut score."""
        import pandas

        with storage.open_binary(storage.join(self.out, QUESTIONS)) as file:
            return pandas.read_parquet(file)

    def __str__(self) -> str:
        is_generator = "ddnet" in self.rows
        tables = (
            [cells(self.rows)]
            if is_generator
            else [condition_table(self.rows), measure_table(self.rows)]
        )
        parts = [
            "\n".join(self.verdict),
            *(as_text(table).rstrip() for table in tables if len(table) > 1),
            "\n".join(self.notes),
            whereabouts(self.out, self.run_id, self.address),
        ]
        return "\n\n".join(filter(None, parts))


def audit(
    job: JobSource | None = None,
    overrides: Overrides = (),
    *,
    full: Results | None = None,
    blind: Results | None = None,
    out: PathLike | None = None,
    workspace: PathLike | None = None,
    verbose: bool = False,
    quiet: bool = False,
) -> Audit:
    """Audit a job's model on every labelled question, or else the results `full` and `blind`.

    In the place of a job, a finished run's folder or MLflow id audits the model that it trained.
    Nothing is trained. Results need no model and no Ray. Raises DeconfoundError.
    """
    if (job is None) == (full is None) or (job is not None and blind is not None):
        raise InputError("Give a job file, or else result files as --full FILE and --blind FILE.")
    store = Workspace.open(workspace)
    finished = (
        find_run(job, store.location)
        if isinstance(job, str | os.PathLike) and is_run(job)
        else None
    )
    with showing(verbose, quiet) as display:
        if finished:
            prepared, read, asks_a_model = _of_run(finished, overrides, store), None, True
        else:
            settings, read = (
                (_job(job, overrides), None)
                if job is not None
                else _results(full, blind, overrides, store)
            )
            plan = _of_job(settings, store, read, full)
            prepared = RunAudit(plan, OUTPUTS, partial(run_audit, plan))
            asks_a_model = plan.scoring is not None
        named = prepared.plan
        if out:
            inputs = [finished.path("model") if finished else job]
            outputs.check_folder(os.fspath(out), named.job, prepared.outputs, inputs)
        if read:  # so that job.yaml audits the same questions and answers again
            saved = {"val": QUESTIONS, "columns": {}, "answers": "letter"}
            data = plan.job.data.model_copy(update=saved)
            named = replace(plan, job=plan.job.model_copy(update={"data": data}))
        # Without a model this takes seconds, in which a helper process may be importing MLflow.
        with without_collection():
            outcome = None if asks_a_model else prepared.measure(Engine(store, display))
        name = f"audit of {named.job.name or 'a job'}"
        with start_run(store, named.job.experiment, name, job_identity(named)).open() as tracked:
            tracked.log(Record(params=parameters(named), data=data_of(named)))
            if outcome is None:
                if tracked.address:
                    display(f"MLflow run: {tracked.address}")
                with closing(RayEngine(store, display, verbose)) as engine:
                    outcome = prepared.measure(engine)
            folder = publish(named, outcome, store, tracked, out)
    return Audit(
        tracked.id,
        outcome.examples,
        outcome.facts["uses_context"],
        outcome.finding,
        outcome.rows,
        outcome.notes,
        folder,
        tracked.address,
    )


def _of_run(finished: FinishedRun, overrides: Overrides, store: Workspace) -> RunAudit:
    if not storage.is_folder(model := finished.path("model")):
        raise InputError(f"{finished.folder} holds no trained model. Give a run's folder or a job.")
    job, changes = finished.job, parse_overrides(overrides)
    revision = finished.manifest["provenance"].get("revision.scorer")
    same = {"scorer.revision": revision} if revision and "scorer.model" not in changes else {}
    return method_of(job).audit_run(changed(job, same | changes), model, store)


def _of_job(
    job: ChoiceJob, store: Workspace, read: Splits | None, full: Results | None
) -> AuditPlan:
    with without_collection():
        plan = prepare_audit(job, store, read)
    answered = (question.logits_full or question.reply_full for question in plan.questions)
    if full is not None and not (plan.scoring or any(answered)):
        raise InputError(f"{', '.join(_files(full) or ['full'])[:200]} {NO_ANSWERS}")
    return plan


def _job(job: JobSource, overrides: Overrides) -> ChoiceJob:
    if not isinstance(job, Mapping):
        name = os.fspath(job)
        if storage.is_folder(name) or name.lower().endswith(
            (".jsonl", ".xlsx", ".csv", ".tsv", ".parquet")
        ):
            raise InputError(
                f"{name} is not a job file. Give result files as --full FILE --blind FILE."
            )
    if not isinstance(settings := load_job(job, overrides, default_method="dcvc"), ChoiceJob):
        raise InputError(
            f"An audit takes multiple-choice questions, which a {settings.method} job lacks. "
            "Run it, and audit that run's folder."
        )
    return settings


def _results(
    full: Results | None, blind: Results | None, overrides: Overrides, store: Workspace
) -> tuple[ChoiceJob, Splits | None]:
    """Returns a job that names the result files, or one for rows in memory with their questions."""
    files = [_files(side) for side in (full, blind)]
    source, changes = "the overrides", parse_overrides(overrides)
    if files[0] and (files[1] or blind is None):
        name = "".join(shared_start([os.path.splitext(os.path.basename(f))[0] for f in files[0]]))
        contents = {
            "name": name.strip("_- ") or "result files",
            "data": {"val": files[0], "blind": files[1]},
        }
        return _job(contents, changes), None
    if files[0] or files[1]:
        raise InputError("Give `full` and `blind` both as files, or both as rows in memory.")
    contents = with_overrides({"method": "dcvc", "name": "a table", "data": {}}, changes, source)
    job = validated(ChoiceJob, contents, source, in_memory=True)
    check_renames(columns := job.data.columns)
    tables = [
        [] if rows is None else [Table.of(name, stream_records(name, rows, columns), columns)]
        for name, rows in (("full", full), ("blind", blind))
    ]
    read = read_results(tables[0], tables[1], "val", job.data)
    read = replace(read, questions=with_unique_ids(read.questions))
    return job, replace(grouped({"val": read}, store.digests), names={"val": "full"})


def _files(results: Results | None) -> list[str] | None:
    """Returns the paths, or None for rows in memory."""
    listed = [results] if isinstance(results, str | os.PathLike) else results
    if isinstance(listed, Sequence) and listed and isinstance(listed[0], str | os.PathLike):
        return [os.fspath(path) for path in listed]  # type: ignore[arg-type]
    return None
