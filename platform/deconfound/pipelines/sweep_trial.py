"""One of a sweep's trials, as it runs in a reused actor."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from deconfound.memory import Memory, remembering
from deconfound.pipelines.commands import method_of, parameters, validation_metrics
from deconfound.pipelines.job import changed
from deconfound.pipelines.sections import Job
from deconfound.runtime.engine import Engine
from deconfound.runtime.ray_engine import RayEngine
from deconfound.runtime.records import Event, Record
from deconfound.runtime.search_space import Setting
from deconfound.runtime.visibility import Probe
from deconfound.runtime.workspace import Workspace


@dataclass(frozen=True)
class TrialRunner:
    job: Job
    workspace: Workspace
    probe: Probe
    memory: Memory
    """The driver's revisions and data, so that every trial has the same and none reads again."""
    uses_ray_train: bool
    scores_validation: bool

    def __call__(
        self, setting: Setting, seed: int, listener: Callable[[Event], None]
    ) -> tuple[float, Record]:
        self.probe.check()
        job = changed(self.job, {"seed": seed} | setting)
        kind = RayEngine if self.uses_ray_train else Engine
        method = method_of(job)
        with remembering(self.memory), closing(kind(self.workspace, listener)) as engine:
            plan = method.prepare(job, self.workspace, training=True)
            fitted = method.fit(plan, engine)
            if self.scores_validation:
                fitted.record.metrics |= validation_metrics(
                    method.run(plan, engine).rows, is_brief=True
                )
        fitted.record.params |= parameters(plan)
        return fitted.objective, fitted.record
