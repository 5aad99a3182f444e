"""`check`: what is wrong with a job's data, and what a run would do about it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from deconfound.errors import InputError
from deconfound.pipelines.job import Overrides, load_job
from deconfound.pipelines.method import module_of
from deconfound.runtime.cluster import QUIET_LIBRARIES, environment
from deconfound.runtime.workspace import Workspace


@dataclass(frozen=True)
class Findings:
    lines: list[str]
    stop: str | None
    """Why a run would stop, if it would."""

    @property
    def can_run(self) -> bool:
        return self.stop is None

    def __str__(self) -> str:
        verdict = (
            f"A run would stop: {self.stop}" if self.stop else "Nothing here would stop a run."
        )
        return "\n".join([*self.lines, verdict])


def check(
    job: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Overrides = (),
    *,
    workspace: str | os.PathLike[str] | None = None,
) -> Findings:
    """Loads no model and starts nothing. A fault in the job file itself raises InputError."""
    settings, lines = load_job(job, overrides), []
    method = module_of(settings.method, "check")
    try:
        with environment(QUIET_LIBRARIES):
            for line in method.check(settings, Workspace.open(workspace)):
                lines.append(line)
    except InputError as error:
        return Findings(lines, str(error))
    return Findings(lines, None)
