"""What a method's pipeline gives the commands. Each pipeline is a module with these functions."""

import importlib
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import pyarrow as pa

from deconfound.evaluation.report import Section
from deconfound.runtime.engine import Engine
from deconfound.runtime.records import Record
from deconfound.runtime.workspace import Workspace


class Plan(Protocol):
    """A job with its data read and its models pinned."""

    @property
    def job(self) -> Any:
        """With every default filled in."""

    @property
    def provenance(self) -> dict[str, str]:
        """The data's fingerprint and the models' revisions, as MLflow parameters."""


@dataclass(frozen=True)
class Fitted:
    """Training's result, which has not seen the validation split."""

    objective: float
    """The holdout loss that a sweep minimises."""
    record: Record


@dataclass(frozen=True)
class Outcome:
    """A whole run's result."""

    examples: int
    rows: dict[str, dict[str, float | None]]
    """Validation metrics by row, as fractions. None is shown as not computed."""
    record: Record
    """For MLflow alone."""
    files: dict[str, bytes]
    """For the output folder and MLflow."""
    notes: list[str] = field(default_factory=list)
    """What the user should know about these numbers."""
    finding: list[str] = field(default_factory=list)
    """The result in two or three plain sentences."""
    legend: list[str] = field(default_factory=list)
    """What the table's rows and columns mean, for the report."""
    sections: list[Section] = field(default_factory=list)
    """For the report, between the table and the training curves."""


class Method(Protocol):
    def prepare(self, job: Any, workspace: Workspace, training: bool) -> Plan:
        """Find the faults that need neither Ray nor a model. `extract` is not `training`."""

    def extract(self, plan: Any, engine: Engine) -> tuple[pa.Table, list[str]]:
        """The extraction stage's table, with `id`, `split` and `error`, and notes on it."""

    def fit(self, plan: Any, engine: Engine) -> Fitted:
        """Extract and train, and no more."""

    def run(self, plan: Any, engine: Engine) -> Outcome:
        """Extract, train and evaluate."""


def module_of(method: str, part: Literal["stages", "check", "compare", "predict", "demo"]) -> Any:
    """Imported on demand, so that a command loads no more than it needs."""
    return importlib.import_module(f"deconfound.pipelines.{method}.{part}")
