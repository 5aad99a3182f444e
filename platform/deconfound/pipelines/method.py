"""What a method gives the commands, and the records that pass between them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from deconfound.errors import InputError
from deconfound.evaluation.report import Chart, Section
from deconfound.evaluation.table import Rows
from deconfound.hub import Pinned
from deconfound.pipelines.job import Job
from deconfound.runtime.engine import Engine
from deconfound.runtime.records import Record
from deconfound.runtime.workspace import Workspace

DATA_KEY = "data_key"
"""In a plan's provenance, a digest of the data that does not depend on the model."""


class Plan(Protocol):
    """A job with its data read and its models pinned."""

    @property
    def job(self) -> Job:
        """Returns the job, with every default filled in."""

    @property
    def provenance(self) -> dict[str, str]:
        """Returns the data's fingerprint and the models' revisions, as MLflow parameters."""


@dataclass(frozen=True)
class Fitted:
    """Training's result, which has not seen the validation split."""

    objective: float
    """The holdout loss that a sweep minimises."""
    record: Record


@dataclass(frozen=True)
class Transfer:
    """A run's rows on a data set that it was not trained on."""

    examples: int
    rows: dict[str, dict[str, float | None]]
    finding: list[str]


@dataclass(frozen=True)
class Outcome:
    """A whole run's result."""

    examples: int
    rows: dict[str, dict[str, float | None]]
    """Validation metrics by row, as fractions. None is shown as not computed."""
    result_row: str
    """The row that is the run's result."""
    record: Record
    """For MLflow alone."""
    files: dict[str, bytes]
    """For the output folder and MLflow. A trained model's are under `model/`."""
    notes: list[str] = field(default_factory=list)
    """What the user should know about these numbers."""
    finding: list[str] = field(default_factory=list)
    """The result in two or three plain sentences."""
    sections: list[Section] = field(default_factory=list)
    """The report's details. Those that are folded go after the others."""
    verdict: str = ""
    """The report's headline. Where the finding begins with it, it is not repeated."""
    chart: Chart | None = None
    gaps: list[str] = field(default_factory=list)
    """What could not be measured, each with how to measure it."""
    facts: dict[str, Any] = field(default_factory=dict)
    """More keys for metrics.json."""
    transfer: dict[str, Transfer] = field(default_factory=dict)
    """The same rows on other data sets, by name."""


@dataclass(frozen=True)
class Findings:
    """What `check` found. `str` of it is what the command prints."""

    lines: list[str]
    stops: dict[str, str | None]
    """For `extract`, `run` and, where it applies, `audit`: why it would stop, if it would."""
    has_training: bool = True
    """False for a job with no training split, which is judged by `extract`."""
    left_out: list[str] = field(default_factory=list)
    """Those of `lines` that name media which are missing or unreadable."""

    @property
    def stop(self) -> str | None:
        """Returns why the command that this job is judged by would stop, if it would."""
        return self.stops["run" if self.has_training else "extract"]

    @property
    def can_run(self) -> bool:
        """Says whether `check` exits with success."""
        return self.stop is None

    def __str__(self) -> str:
        run = self.stops["run"]
        verdicts = [f"A run would stop: {run}" if run else "Nothing here would stop a run."]
        for command in ("extract", "audit"):
            if command in self.stops and (stop := self.stops[command]) is None:
                verdicts.append(f"`{command}` would work.")
            elif command in self.stops:
                verdicts.append(f"`{command}` would stop{' too.' if stop == run else f': {stop}'}")
        return "\n".join([*self.lines, *verdicts])


@dataclass(frozen=True)
class Sample:
    """A few of a job's examples, as a plan of their own, for `doctor` to try."""

    plan: Plan
    trains: bool
    """False if the job only extracts."""
    examples: int
    models: list[Pinned]
    scale: Callable[[str], float]
    """Gives how many times more work the whole job has, in the stage with this title."""


def attempt[T](step: Callable[[], T]) -> tuple[T | None, str | None]:
    """Returns the step's value, or else the message of the InputError that it raised."""
    try:
        return step(), None
    except InputError as error:
        return None, str(error)


def prepare_either[P](prepare: Callable[[bool], P]) -> tuple[P | None, dict[str, str | None]]:
    """Returns the plan for `run`, or else for `extract`, and the `stops` of `Findings`."""
    stops: dict[str, str | None] = {"extract": None}
    plan, stops["run"] = attempt(lambda: prepare(True))
    if plan is None:
        plan, stops["extract"] = attempt(lambda: prepare(False))
    return plan, stops


@dataclass(frozen=True)
class PredictionRequest:
    """What `predict` is asked to do."""

    model_folder: str
    provenance: Mapping[str, str]
    """The provenance of the run that trained the model."""
    data_file: str
    format: str
    """One of the method's `prediction_formats`."""
    overrides: dict[str, Any]
    row: str | None = None
    """One of the method's `prediction_rows`, if not the run's result."""


@dataclass(frozen=True)
class Predictions:
    """What `predict` made."""

    text: str = field(repr=False)
    """The output file's contents."""
    count: int
    notes: list[str]


@dataclass(frozen=True)
class Interface:
    """The columns that a saved model takes and gives in MLflow, with one row that it would take."""

    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]
    example: dict[str, Any]


def column(name: str, kind: str, is_list: bool = False, required: bool = True) -> dict[str, Any]:
    """Returns a column of MLflow's type `kind` as a signature has it."""
    typed = {"type": "array", "items": {"type": kind}} if is_list else {"type": kind}
    return typed | {"name": name, "required": required}


@dataclass(frozen=True)
class RunAudit:
    """The audit of a finished run's model, ready to measure."""

    plan: Plan
    outputs: Sequence[str]
    measure: Callable[[Engine], Outcome]
    """Its outcome has the fact `uses_context`."""


class Prepare[J, P](Protocol):
    """The first step of every command that takes a job."""

    def __call__(self, job: J, workspace: Workspace, training: bool) -> P:
        """Finds the faults that need neither Ray nor a model. `extract` is not `training`."""


@dataclass(frozen=True, kw_only=True)
class Method[J: Job, P: Plan, Model]:
    """All that the commands know of a method, with its own types of job, plan and loaded model."""

    job_type: type[J]
    prepare: Prepare[J, P]
    check: Callable[[J, Workspace], Findings]
    extract: Callable[[P, Engine], tuple[pa.Table, list[str]]]
    """Gives the extraction stage's table, with `id`, `split` and `error`, and notes on it."""
    run: Callable[[P, Engine], Outcome]
    """Extracts, trains and evaluates."""
    sample: Callable[[P, bool], Sample]
    """Cuts down a plan that was prepared for training, or not."""
    audit_run: Callable[[J, str, Workspace], RunAudit]
    """Takes a run's job and the folder of its saved model."""
    uses_java: bool = False
    outputs: Sequence[str]
    """The files that `run` may write, besides those of every run."""
    draw_demo: Callable[[Path], str]
    """Draws data in a folder, and gives the text of a job file to put beside it."""

    fit: Callable[[P, Engine], Fitted]
    """Extracts and trains, and no more, as a sweep's trial does."""
    extraction_sections: Sequence[str]
    """The sections of a job that change what is extracted. A sweep extracts each choice first."""
    study_metrics: Sequence[str]
    """The MLflow metrics that a sweep's table shows with `--score-all`."""
    extraction_key: Callable[[P, Engine], str] = lambda plan, engine: ""
    """Gives a digest of what was extracted, where the plan's provenance does not stand for it."""
    keys_since_format_1: Sequence[tuple[str, str | None]] = ()
    """Sections and keys that are no part of a stored sweep's key while they have their defaults.

    A section that is given with None is no part of it while it is empty.
    """

    headline: Mapping[str, str]
    """The result's metrics that lead a run in MLflow, by the names that they have there."""
    result: tuple[str, str]
    """The row and the metric by which a comparison's page ranks runs."""
    measure_shared: Callable[[Sequence[str]], tuple[int, list[Rows]]]
    """Counts the examples that output folders share, and gives each one's rows on those."""
    comparison_notes: Callable[[Sequence[J]], list[str]] = lambda jobs: []
    """Says what makes runs of these jobs less than comparable."""
    official_scores: Mapping[str, Callable[[str, str], dict[str, float | None]]]
    """By `score --format`, a function of a prediction file and a reference file."""

    model_file: str
    """A file that only this method's saved models have."""
    load_model: Callable[[str], Model]
    predict_frame: Callable[[Model, Any], Any]
    """Answers a pandas DataFrame with another, for MLflow."""
    interface: Interface
    prediction_formats: Sequence[str]
    """The values of `predict --format`, with the default first."""
    prediction_rows: Sequence[str] = ()
    """The values of `predict --row`: the rows of its table that a saved model can give."""
    prediction_job: Callable[[J, PredictionRequest], tuple[J, list[str]]]
    """Turns the training's job into one that reads the new data, and gives notes on that."""
    predict: Callable[[J, PredictionRequest, Engine], Predictions]
