"""`sweep`: search on the holdout, then run the best setting in full."""

import json
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

from deconfound.commands import outputs, sweep_summary
from deconfound.commands.run import Result, data_of, run_plan
from deconfound.commands.run_page import description
from deconfound.commands.session import JobSource, PathLike, showing
from deconfound.commands.sweep_page import sweep_page, verdict
from deconfound.commands.sweep_space import load_space
from deconfound.commands.sweep_trials import Journal, TrialRunner
from deconfound.errors import DeconfoundError, InputError
from deconfound.evaluation.report import render
from deconfound.evaluation.table import Cells
from deconfound.evaluation.table_files import as_text
from deconfound.memory import Memory, remembering
from deconfound.pipelines.job import Job, Overrides, changed, dump_job
from deconfound.pipelines.method import DATA_KEY, Plan
from deconfound.pipelines.methods import load_job, method_of
from deconfound.runtime.ray import capacity
from deconfound.runtime.ray.engine import RayEngine
from deconfound.runtime.records import Record, Step
from deconfound.runtime.search_space import Range, Setting, Space, combinations
from deconfound.runtime.settings import Resources
from deconfound.runtime.stage import Files, Stage
from deconfound.runtime.tracking import Tracker
from deconfound.runtime.trials import LoggedAttempts, Trial
from deconfound.runtime.workspace import Entry, Workspace

_DEFAULT_TRIALS = 20
_SHOWN_TRIALS = 10
_METRICS_VERSION = 3
"""Of the validation metrics that trials keep with `score_all`. Raise it when they change."""
_SWEEPS = Stage("sweeps", 1, Files)


@dataclass(frozen=True)
class SweepResult:
    """A finished sweep. `str` of it is the summary that the command prints."""

    run_id: str
    """Of the parent run."""
    setting: Setting
    """The searched keys' best values."""
    trials: list[Trial] = field(repr=False)
    table: Cells = field(repr=False)
    result: Result
    """The best setting's full run."""

    def __str__(self) -> str:
        failed = [a for trial in self.trials for a in trial.attempts if a.status == "failed"]
        stopped = sum(trial.status == "stopped" for trial in self.trials)
        lines = [f"{len(self.trials)} trials; {stopped} stopped early.", as_text(self.table)]
        lines += [" ".join(verdict(self.trials)[:-1:2])]
        lines += [f"{len(failed)} failed, the first with {failed[0].error}\n"] if failed else []
        best = " ".join(f"{key}={value}" for key, value in self.setting.items())
        return "\n".join([*lines, f"Best on the holdout: {best}\n", str(self.result)])


def sweep(
    job: JobSource,
    space: PathLike | Mapping[str, Any],
    overrides: Overrides = (),
    *,
    trials: int | None = None,
    grid: bool = False,
    seeds: int = 1,
    score_all: bool = False,
    out: PathLike | None = None,
    workspace: PathLike | None = None,
    verbose: bool = False,
    quiet: bool = False,
) -> SweepResult:
    """Try `trials` settings from `space`, or with `grid` all of them, each under `seeds` seeds.

    Calling it again goes on from the trials that have finished. `score_all` scores a grid's every
    setting on validation, for a study; the best is still chosen on the holdout.
    """
    base, store = load_job(job, overrides), Workspace.open(workspace)
    dimensions = load_space(space, base)
    base = base.for_sweep(dimensions)
    _check_options(dimensions, trials, grid, seeds, score_all)
    method = method_of(base)
    memory: Memory = {}
    with showing(verbose, quiet) as display, remembering(memory), ExitStack() as stack:
        shared = {
            k: d for k, d in dimensions.items() if k.split(".")[0] in method.extraction_sections
        }
        plans = [
            method.prepare(changed(base, s), store, training=True) for s in combinations(shared)
        ]
        if stop := next(filter(None, (plan.job.sweep_stop for plan in plans)), None):
            raise InputError(stop)
        if out:
            outputs.check_folder(os.fspath(out), base, method.outputs, [job, space], is_sweep=True)
        tracker, name = Tracker(store, base.experiment), base.name or base.method
        engine = stack.enter_context(closing(RayEngine(store, display, verbose)))
        extracted = [method.extraction_key(plan, engine) for plan in plans]
        how = [grid, seeds, score_all and _METRICS_VERSION]
        entry = _entry(store, base, plans, extracted, dimensions, how)
        with engine.claim(entry), tracker.resume(f"{name} sweep", entry.key).open() as parent:
            if parent.address:
                display(f"MLflow run: {parent.address}")
            space_params = {key: json.dumps(vars(d)) for key, d in dimensions.items()}
            params, data = {"space": space_params, "grid": grid, "seeds": seeds}, data_of(plans[0])
            note = description(base, parent.id, [f"A sweep over {', '.join(dimensions)}."])
            parent.log(Record(note=note, params=params, data=data))
            journal = Journal(entry, parent, engine, data)
            tried = [trial.setting for trial in journal.trials]
            todo = [s for s in combinations(dimensions) if s not in tried] if grid else None
            count = (trials or _DEFAULT_TRIALS) - len(tried) if todo is None else len(todo)
            if count > 0:
                for plan in plans:
                    method.extract(plan, engine)
                _search(base, dimensions, todo, count, seeds, score_all, memory, journal, engine)

            if not (finished := sweep_summary.best_first(journal.trials)):
                causes = (a.error for trial in journal.trials for a in trial.attempts if a.error)
                raise DeconfoundError(
                    f"No trial finished. The first failure: {next(causes, 'none')}"
                )
            best, table = (
                finished[0],
                sweep_summary.ranking(dimensions, journal.trials, method.study_metrics),
            )
            plan = method.prepare(changed(base, best.setting), store, training=True)
            effects = sweep_summary.Effects.of(base, dimensions, journal.trials)
            files = sweep_summary.plots(effects, journal.trials)
            page = sweep_page(plan.job, parent.id, journal.trials, table, effects, files)
            files |= {
                "trials.csv": sweep_summary.trials_csv(dimensions, journal.trials),
                "best.yaml": dump_job(plan.job).encode(),
                "sweep.html": render(page).encode(),
            }
            summary = {
                "objective": best.objective,
                "best_trial": best.number,
                "trials": len(journal.trials),
            }
            note = description(plan.job, parent.id, verdict(journal.trials))
            parent.log(Record(note=note, metrics=summary, files=files))
            with tracker.start(f"{name} best", f"{entry.key} best").open() as final:
                final.tag("sweep", parent.id)
                result = run_plan(plan, engine, final, out, files)
            parent.tag("best_run", final.id)
    table = table[: None if grid else 1 + _SHOWN_TRIALS]
    return SweepResult(parent.id, best.setting, journal.trials, table, result)


def _entry(
    store: Workspace,
    job: Job,
    plans: Sequence[Plan],
    extracted: Sequence[str],
    space: Space,
    how: Sequence[object],
) -> Entry:
    """Locates this sweep's trials. With other scores to learn from, it is another sweep."""
    settings, explicit = job.model_dump(mode="json"), job.model_dump(exclude_defaults=True)
    for section, key in method_of(job).keys_since_format_1:
        if key is None and section not in explicit:
            del settings[section]
        elif key and settings.get(section) and key not in explicit.get(section, {}):
            del settings[section][key]
            if not settings[section]:
                del settings[section]
    return _SWEEPS.locate(
        store,
        job=settings,
        inputs=[{k: v for k, v in plan.provenance.items() if k != DATA_KEY} for plan in plans],
        space={key: vars(dimension) for key, dimension in space.items()},
        how=how,
        **({"extracted": extracted} if any(extracted) else {}),
    )


def _check_options(
    space: Space, trials: int | None, grid: bool, seeds: int, score_all: bool
) -> None:
    ranges = [key for key, dimension in space.items() if isinstance(dimension, Range)]
    problems = {
        f"--grid needs choices, and {''.join(ranges[:1])} is a range. List its values.": grid
        and ranges,
        "--grid sets the number of trials itself. Leave out --trials.": grid and trials,
        "--seeds and the key `seed` both vary the seed. Use one.": seeds > 1 and "seed" in space,
        "--score-all is for studies, not for searches. Add --grid.": score_all and not grid,
        "--trials and --seeds must be at least 1.": seeds < 1
        or (trials is not None and trials < 1),
    }
    for message, applies in problems.items():
        if applies:
            raise InputError(message)


def _search(
    base: Job,
    space: Space,
    grid: list[Setting] | None,
    count: int,
    seeds: int,
    score_all: bool,
    memory: Memory,
    journal: Journal,
    engine: RayEngine,
) -> None:
    connection = engine.connection
    from deconfound.runtime.ray import tune as ray_tune

    total = len(journal.trials) + count
    # Optuna learns only from trials that have ended, so a search does not start all at once.
    most = count if grid else min(count, max(2, total // 4))
    extremes = [changed(base, {key: v}) for key, d in space.items() for v in d.values]
    workers = max(job.train.workers for job in extremes)
    share = max(job.gpu_share for job in extremes) if workers == 1 else 1
    gpus = share * connection.capacity.has_gpus if base.train.gpus is None else base.train.gpus
    each = Resources(cpus=base.train.cpus or 1, gpus=gpus)
    connection.capacity.allocate(each.model_copy(update={"workers": workers}), "train", workers)
    allocation = connection.capacity.allocate(each, "train", most * workers)
    engine.report(f"Running {count} trial(s) on {allocation}")
    if workers > 1:
        base = changed(base, {"train.cpus": allocation.cpus})
        allocation = capacity.Allocation(max(1, allocation.workers // workers), 0, 0)
    runner = TrialRunner(
        base, engine.workspace, connection.probe, memory, workers > 1, score_all, allocation.gpus
    )
    plan = ray_tune.Search(
        space, [base.seed + i for i in range(seeds)], list(journal.trials), count, grid
    )
    engine.report(Step("Trials", len(journal.trials), total))
    # EventOutput on a thread, so that the next trial does not wait for MLflow.
    with ThreadPoolExecutor(1) as writer:
        writes: list[Future[None]] = []

        def finished(setting: Setting, logged: LoggedAttempts) -> None:
            writes.append(writer.submit(journal.add, setting, logged, total))

        ray_tune.search(plan, runner, allocation, finished)
    for write in writes:
        write.result()
    if len(journal.trials) < total:
        raise DeconfoundError("Ray Tune ended early. Run the same command again to go on.")
