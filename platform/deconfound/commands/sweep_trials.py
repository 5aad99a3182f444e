"""Runs a sweep's trials in reused actors, and keeps them as they end."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

from deconfound.commands.run import validation_metrics
from deconfound.memory import Memory, remembering
from deconfound.pipelines.job import Job, changed, dump_job
from deconfound.pipelines.methods import method_of
from deconfound.runtime.engine import Engine
from deconfound.runtime.ray.engine import RayEngine
from deconfound.runtime.records import Event, Record, Step
from deconfound.runtime.search_space import Setting
from deconfound.runtime.tracking import Run
from deconfound.runtime.trials import Attempt, LoggedAttempts, Trial, load_trials, save_trial
from deconfound.runtime.visibility import Probe
from deconfound.runtime.workspace import Entry, Workspace

_ENDINGS = {
    "finished": ("FINISHED", ""),
    "stopped": ("KILLED", "stopped early"),
    "failed": ("FAILED", "failed"),
}
"""For each way that an attempt ends, its status in MLflow and what its name says."""


class Journal:
    """The record of a sweep's finished trials. Each goes to MLflow first, so none lacks a run."""

    def __init__(self, entry: Entry, parent: Run, engine: Engine, data: tuple[str, str]) -> None:
        self._entry, self._parent, self._engine, self._data = entry, parent, engine, data
        stored = load_trials(entry)
        # A failure may have been the machine's, so a sweep in which nothing finished starts anew.
        self.trials = stored if any(trial.status != "failed" for trial in stored) else []
        logged = parent.keep_children({a.run_id for t in self.trials for a in t.attempts})
        for trial in self.trials:
            if lost := [a for a in trial.attempts if a.run_id not in logged]:  # in another store
                self._keep(trial, [(a, Record(metrics=a.metrics)) for a in lost])

    def add(self, setting: Setting, logged: LoggedAttempts, total: int) -> None:
        """Keeps a trial that has ended, and reports progress towards `total` trials."""
        number = 1 + max((trial.number for trial in self.trials), default=0)
        trial = Trial(number, setting, [attempt for attempt, _ in logged])
        self._keep(trial, logged)
        self.trials.append(trial)
        self._engine.report(Step("Trials", len(self.trials), total))

    def _keep(self, trial: Trial, logged: LoggedAttempts) -> None:
        for attempt, record in logged:
            suffix = f", seed {attempt.seed}" if len(trial.attempts) > 1 else ""
            self._log(f"trial {trial.number}{suffix}", trial.setting, attempt, record)
        save_trial(self._entry, trial)

    def _log(self, name: str, setting: Setting, attempt: Attempt, record: Record) -> None:
        """Gives every trial the same parameters, those that vary, so that Compare shows those."""
        status, how = _ENDINGS[attempt.status]
        run = self._parent.child(f"{name} ({how})" if how else name, attempt.started)
        attempt.run_id, attempt.metrics = run.id, record.metrics
        note = ", ".join(f"`{key}={value}`" for key, value in setting.items())
        note += f". It {how}, so its figures do not compare with a finished trial's." * bool(how)
        objective = {} if attempt.objective is None else {"objective": attempt.objective}
        params = {"seed": attempt.seed} | {key: str(value) for key, value in setting.items()}
        run.log(
            replace(
                record,
                note=note,
                params=params,
                data=self._data,
                metrics=objective | record.metrics,
            )
        )
        if attempt.status == "stopped":
            run.tag("stopped_early", "true")
        run.end(status, attempt.error)


@dataclass(frozen=True)
class TrialRunner:
    """Trains one setting under one seed. It is sent once to each of the sweep's actors."""

    job: Job
    workspace: Workspace
    probe: Probe
    memory: Memory
    """The driver's revisions and data, so that every trial has the same and none reads again."""
    uses_ray_train: bool
    scores_validation: bool
    gpus: float
    """Those that Ray gives the trial itself."""

    def __call__(
        self, setting: Setting, seed: int, listener: Callable[[Event], None]
    ) -> tuple[float, Record]:
        """Returns the holdout loss, and the record for MLflow."""
        self.probe.check()
        job = changed(self.job, {"seed": seed} | setting)
        kind = RayEngine if self.uses_ray_train else partial(Engine, granted=self.gpus)
        method = method_of(job)
        with remembering(self.memory), closing(kind(self.workspace, listener)) as engine:
            plan = method.prepare(job, self.workspace, training=True)
            fitted = method.fit(plan, engine)
            if self.scores_validation:
                fitted.record.metrics |= validation_metrics(method.run(plan, engine).rows)
        fitted.record.files["job.yaml"] = dump_job(plan.job).encode()
        return fitted.objective, fitted.record
