"""The audit of a trained generator: which of its inputs it uses, on its validation events."""

from dataclasses import replace

from deconfound import storage
from deconfound.data.formats.visualcomet import read_events
from deconfound.ddnet import report, verdict
from deconfound.errors import InputError
from deconfound.evaluation.captions_files import EVENTS, GENERATIONS, REFERENCES
from deconfound.evaluation.table_files import parquet_bytes
from deconfound.pipelines.ddnet.evidence import gather_evidence, generation_files
from deconfound.pipelines.ddnet.generation import StoredModel
from deconfound.pipelines.ddnet.plan import DdnetJob, DdnetPlan, with_originals
from deconfound.pipelines.ddnet.predict import plan_for
from deconfound.pipelines.ddnet.regions import usable_events
from deconfound.pipelines.job import changed
from deconfound.pipelines.method import Outcome, RunAudit
from deconfound.runtime.engine import Engine
from deconfound.runtime.records import Record
from deconfound.runtime.workspace import Workspace


def audit_run(job: DdnetJob, folder: str, workspace: Workspace) -> RunAudit:
    """Prepares the audit of the model in `folder`. Raises InputError."""
    from deconfound.ddnet import saved

    job, file = changed(job, {"evaluate.context_gain": True}), job.data.file("val")
    events = read_events(file, "val")[: job.data.limit][: job.data.evaluation_limit]
    if not any(event.sentences() for event in events):
        raise InputError(f"{file} has no reference sentences. Set data.root to data that has.")
    plan, model = (
        plan_for(job, folder, events, workspace),
        StoredModel(folder, saved.digest(folder)),
    )
    digests = workspace.digests(picture.source for picture in plan.pictures.values())
    contents = {image: digests[picture.source] for image, picture in plan.pictures.items()}
    fingerprint = storage.digest([(plan.input_key(event), event.sentences()) for event in events])
    plan = replace(
        plan,
        splits=with_originals(plan.splits, contents),
        provenance={"revision.model": model.key, "fingerprint": fingerprint},
    )
    outputs = (EVENTS, REFERENCES, GENERATIONS["ddnet"])
    return RunAudit(plan, outputs, lambda engine: _measure(plan, model, engine))


def _measure(plan: DdnetPlan, model: StoredModel, engine: Engine) -> Outcome:
    val = usable_events(plan, engine, ["val"])["val"]
    found = gather_evidence(plan, {"ddnet": model}, val, None, engine)
    uses = verdict.uses_context(found.rows["ddnet"], found.groups)
    name, said = (
        verdict.name_of(plan.job.ddnet),
        verdict.on_context(found.rows["ddnet"], found.groups),
    )
    return Outcome(
        len(val.events),
        found.rows,
        "ddnet",
        Record(metrics={} if uses is None else {"uses_context": uses}),
        generation_files(plan, found, val.events) | {EVENTS: parquet_bytes(found.by_event)},
        found.notes + val.notes,
        said,
        [
            report.results_section(found.rows, name),
            *verdict.sections(found.rows),
            *report.examples_section(plan.pictures, val.events, found.written),
            *report.relations_section(found.rows),
        ],
        said[0],
        verdict.chart(found.rows, name),
        facts={"uses_context": uses, "groups": found.groups},
    )
