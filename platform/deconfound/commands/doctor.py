"""`doctor`: tries in a minute or two what a long job would trip on."""

import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from deconfound import hub, storage
from deconfound.commands import outputs
from deconfound.commands.session import JobSource, PathLike, showing
from deconfound.errors import DeconfoundError
from deconfound.memory import remembering
from deconfound.pipelines.job import Job, Overrides
from deconfound.pipelines.method import Sample
from deconfound.pipelines.methods import load_job, method_of
from deconfound.runtime import health
from deconfound.runtime.engine import Engine
from deconfound.runtime.health import Check
from deconfound.runtime.ray.capacity import Allocation, Node
from deconfound.runtime.ray.engine import Connection, RayEngine
from deconfound.runtime.records import Record
from deconfound.runtime.rehearsal import Rehearsal, rehearse
from deconfound.runtime.tracking import Tracker
from deconfound.runtime.tracking_store import explained
from deconfound.runtime.visibility import Probe, probe, without_credentials
from deconfound.runtime.workspace import Workspace


@dataclass(frozen=True)
class Diagnosis:
    """What `doctor` found, by what it looked at. `str` of it is what the command prints."""

    checks: dict[str, list[Check]]

    @property
    def failures(self) -> list[str]:
        """Returns what would stop a job, each with its remedy."""
        return [c.text for own in self.checks.values() for c in own if c.status == "failed"]

    @property
    def can_run(self) -> bool:
        """Says whether `doctor` exits with success."""
        return not self.failures

    def __str__(self) -> str:
        lines = []
        for subject, own in self.checks.items():
            lines += [subject, *(f"  {check.status:<8}{check.text}" for check in own)]
        verdict = "Nothing here would stop a job." if self.can_run else "Mend what failed first."
        return "\n".join([*lines, verdict])


def doctor(
    job: JobSource | None = None,
    overrides: Overrides = (),
    *,
    workspace: PathLike | None = None,
    verbose: bool = False,
    quiet: bool = False,
) -> Diagnosis:
    """Check the stores and each kind of node, and take a few of a job's examples through it.

    A fault in the job file itself raises InputError. Every other one is a failed check.
    """
    settings = None if job is None else load_job(job, overrides)
    found = Diagnosis({})

    def look(subject: str, checks: Callable[[], Iterator[Check] | list[Check]]) -> None:
        display(f"Checking {subject[0].lower()}{subject[1:]}")
        own = found.checks.setdefault(subject, [])
        try:
            own.extend(checks())
        except DeconfoundError as error:
            own.append(Check("failed", str(error)))

    try:
        with probe(store := Workspace.open(workspace)):
            pass
    except (DeconfoundError, OSError) as error:
        remedy = "Set DECONFOUND_WORKSPACE to a place that can be written."
        return Diagnosis({"The stores": [Check("failed", f"{error} {remedy}")]})
    with (
        showing(verbose, quiet) as display,
        remembering({}),
        closing(RayEngine(store, display, verbose)) as engine,
    ):
        samples: list[Sample] = []
        look("The stores", partial(_check_stores, store, settings))
        if settings:
            look("The job", partial(_check_job, settings, store, samples.append))
        look("The cluster", partial(_check_cluster, engine, settings))
        if any(check.status == "failed" for check in found.checks["The cluster"]):
            return found
        models = [model for sample in samples for model in sample.models]
        for kind in dict.fromkeys(node for node in engine.connection.capacity.nodes if node.cpus):
            subject = f"A node with {kind.cpus} core(s) and {kind.gpus} GPU(s)"
            look(subject, partial(_visit, kind, engine.connection, settings, models))
        if samples and found.can_run:
            look("A sample of the job", partial(_try_sample, samples[0], engine.connection))
    return found


def _check_stores(workspace: Workspace, job: Job | None) -> Iterator[Check]:
    yield Check("ok", f"The workspace {workspace.location} can be written.")
    if not storage.is_remote(workspace.location):
        yield health.check_disk("the workspace", workspace.location, "DECONFOUND_WORKSPACE")
    tracker = Tracker(workspace, (job or Job(method="")).experiment)
    with tracker.create("doctor", {}).open() as run:
        run.log(Record(files={"doctor.txt": b"Written to try the store."}))
    with explained():
        tracker.client.delete_run(run.id)
    yield Check("ok", f"MLflow's store {without_credentials(tracker.uri)} takes runs and files.")


def _check_job(job: Job, workspace: Workspace, keep: Callable[[Sample], None]) -> Iterator[Check]:
    """Checks the job's data and models as `check` does, and passes a sample of it to `keep`."""
    method = method_of(job)
    findings = method.check(job, workspace)
    yield from (Check("warning", line.strip()) for line in findings.left_out)
    if findings.stop:
        yield Check("failed", findings.stop)
        return
    keep(
        method.sample(method.prepare(job, workspace, findings.has_training), findings.has_training)
    )
    yield Check("ok", "Its files can be read, and its models are found.")


def _check_cluster(engine: RayEngine, job: Job | None) -> Iterator[Check]:
    capacity = engine.connection.capacity
    cpus, gpus = (sum(getattr(node, size) for node in capacity.nodes) for size in ("cpus", "gpus"))
    if capacity.is_known:
        yield Check("ok", f"It can have up to {cpus} core(s) and {gpus} GPU(s).")
    else:
        unknown = "It does not say how far it can grow, so only its live nodes are checked."
        yield Check("warning", f"It has {cpus} core(s) and {gpus} GPU(s) now. {unknown}")
    if job:
        extract, train = _allocations(job, engine.connection)
        yield Check("ok", f"The job would extract on {extract}, and train on {train}.")
    if job is None or method_of(job).uses_java:
        yield health.check_java()  # METEOR is computed where the job's driver runs


def _allocations(job: Job, connection: Connection) -> tuple[Allocation, Allocation]:
    allocate, most = connection.capacity.allocate, sum(n.cpus for n in connection.capacity.nodes)
    return (
        allocate(job.extract, "extract", max(most, job.extract.workers or 1)),
        allocate(job.train, "train", job.train.workers),
    )


def _visit(
    kind: Node, connection: Connection, job: Job | None, models: Sequence[hub.Pinned]
) -> list[Check]:
    from deconfound.runtime.ray.visits import on_kind

    needs_gpu = job is None or any(own.gpus for own in _allocations(job, connection))
    examine = partial(_examine, kind, connection.probe, outputs.versions(), models, needs_gpu)
    return on_kind(kind, examine)


def _examine(
    kind: Node,
    workspace: Probe,
    drivers: Mapping[str, str],
    models: Sequence[hub.Pinned],
    needs_gpu: bool,
) -> list[Check]:
    """Runs on the node. `drivers` are the versions that the job's driver has."""
    own, name = outputs.versions(), socket.gethostname()
    if others := [f"{k} {v} (not {drivers[k]})" for k, v in own.items() if v != drivers[k]]:
        versions = Check(
            "failed", f"{name} has {', '.join(others)}. Install the driver's versions."
        )
    else:
        versions = Check("ok", f"{name} has {', '.join(map(' '.join, own.items()))}.")
    gpu = [health.check_gpu(needs_gpu)] if kind.gpus else []
    stores = [health.check_workspace(workspace), health.check_scratch()]
    return [versions, *gpu, *stores, *health.check_models(models)]


def _try_sample(sample: Sample, connection: Connection) -> Iterator[Check]:
    from deconfound.runtime.ray.visits import as_worker

    extract, train = _allocations(sample.plan.job, connection)
    cpus, gpus = min(extract.cpus, train.cpus), max(extract.gpus, train.gpus * sample.trains)
    took = as_worker(partial(_rehearse, sample, cpus, gpus), cpus, gpus)
    stages = "every stage, training included," if sample.trains else "extraction"
    yield Check("ok", f"{sample.examples} examples went through {stages} in {took.seconds:.0f} s.")
    on_gpu = f", and {took.gpu_bytes / 1e9:.1f} GB on its GPU" if took.gpu_bytes else ""
    yield Check("ok", f"A worker's peak memory was {took.memory_bytes / 1e9:.1f} GB{on_gpu}.")

    def more(seconds: Mapping[str, float], on: Allocation) -> float:
        """Returns what the rest of the data adds. Without a GPU, time goes by the cores."""
        speed = on.workers * (1 if on.gpus else on.cpus / cpus)
        return sum(own * (sample.scale(title) / speed - 1) for title, own in seconds.items())

    whole = took.seconds + more(took.extraction, extract) + more(took.training, train)
    yield Check("ok", f"With nothing stored, the whole job would take about {_roughly(whole)}.")


def _rehearse(sample: Sample, cpus: int, gpus: float) -> Rehearsal:
    import torch

    def work(engine: Engine) -> object:
        method = method_of(sample.plan.job)
        return (method.run if sample.trains else method.extract)(sample.plan, engine)

    torch.set_num_threads(cpus)
    return rehearse(work, gpus)


def _roughly(seconds: float) -> str:
    if seconds < 120:
        return f"{max(10, round(seconds, -1)):.0f} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"
