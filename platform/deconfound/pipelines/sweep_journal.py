"""Keeps a sweep's trials as they end."""

from dataclasses import replace

from deconfound.runtime.engine import Engine
from deconfound.runtime.records import Record, Step
from deconfound.runtime.search_space import Setting
from deconfound.runtime.tracking import Run
from deconfound.runtime.trials import Attempt, Logged, Trial, load_trials, save_trial
from deconfound.runtime.workspace import Entry


class Journal:
    """A trial counts once it is in the workspace. It goes to MLflow first, so none lacks a run."""

    def __init__(self, entry: Entry, parent: Run, engine: Engine) -> None:
        self._entry, self._parent, self._engine = entry, parent, engine
        stored = load_trials(entry)
        # A failure may have been the machine's, so a sweep in which nothing finished starts anew.
        self.trials = stored if any(trial.status != "failed" for trial in stored) else []
        logged = parent.keep_children({a.run_id for t in self.trials for a in t.attempts})
        for trial in self.trials:
            if lost := [a for a in trial.attempts if a.run_id not in logged]:  # in another store
                self._keep(
                    trial, [(a, Record(params=trial.setting, metrics=a.metrics)) for a in lost]
                )

    def add(self, setting: Setting, logged: Logged, total: int) -> None:
        number = 1 + max((trial.number for trial in self.trials), default=0)
        trial = Trial(number, setting, [attempt for attempt, _ in logged])
        self._keep(trial, logged)
        self.trials.append(trial)
        self._engine.report(Step("Trials", len(self.trials), total))

    def _keep(self, trial: Trial, logged: Logged) -> None:
        for attempt, record in logged:
            suffix = f", seed {attempt.seed}" if len(trial.attempts) > 1 else ""
            self._log(f"trial {trial.number}{suffix}", trial.setting, attempt, record)
        save_trial(self._entry, trial)

    def _log(self, name: str, setting: Setting, attempt: Attempt, record: Record) -> None:
        run = self._parent.child(name, attempt.started)
        attempt.run_id, attempt.metrics = run.id, record.metrics
        record.note = ", ".join(f"`{key}={value}`" for key, value in setting.items())
        objective = {} if attempt.objective is None else {"objective": attempt.objective}
        run.log(
            replace(record, params=record.params or setting, metrics=objective | record.metrics)
        )
        if attempt.status == "stopped":
            run.tag("stopped_early", "true")
        run.end("FAILED" if attempt.status == "failed" else "FINISHED", attempt.error)
