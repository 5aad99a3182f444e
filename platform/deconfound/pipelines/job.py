"""The keys that every job has, and how a job is checked, changed and written."""

import copy
import difflib
import os
import reprlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self, get_args

import yaml
from pydantic import BaseModel, Field, ValidationError

from deconfound.errors import InputError
from deconfound.runtime.settings import Resources, TrainSettings
from deconfound.settings import CommandLineText, Settings
from deconfound.yaml_files import parse_yaml

type Overrides = Iterable[str] | Mapping[str, Any]
"""`["vcda.noise=logistic"]` or `{"vcda.noise": "logistic"}`."""


class Job(Settings):
    """The keys that every job has, whatever its method."""

    method: str
    """`dcvc` or `ddnet`."""
    name: str | None = None
    """The run's name in MLflow. By default the job file's."""
    description: str | None = None
    """What a reader should know first. It heads the report and the run's page in MLflow."""
    experiment: str = "deconfound"
    """The MLflow experiment."""
    seed: int = Field(0, ge=0)
    """Seeds initial weights, batch order, dropout and noise."""
    extract: Resources = Resources()
    train: TrainSettings = TrainSettings()

    @property
    def subject(self) -> str:
        """Returns the name of the model that the job measures, for a report."""
        return ""

    @property
    def source(self) -> str:
        """Returns a short name for its data."""
        return ""

    def ignores(self, key: str) -> bool:
        """Says whether this key has no effect on training, given the others."""
        return False

    @property
    def gpu_share(self) -> float:
        """Returns how much of a GPU one of a sweep's trials takes, unless `train.gpus` says."""
        return 1.0

    @property
    def sweep_stop(self) -> str | None:
        """Says why this job cannot be swept, if it cannot."""
        return None

    def for_sweep(self, keys: Collection[str]) -> Self:
        """Returns the job that a sweep over these keys starts from. Raises InputError."""
        return self

    @property
    def own_module(self) -> str | None:
        """Returns the name of the user's Python module that the job imports, if there is one."""
        return None


def changed[J: Job](job: J, overrides: Overrides, source: str = "the job") -> J:
    """Returns `job` with `overrides`. Raises InputError, naming `source`."""
    return validated(type(job), with_overrides(job.model_dump(), overrides, source), source)


def dump_job(job: Job) -> str:
    """Returns a job as YAML, with every default filled in."""
    return yaml.safe_dump(job.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    """Returns overrides as a mapping of dotted keys. Raises InputError."""
    if isinstance(overrides, Mapping):
        return dict(overrides)
    parsed = {}
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, value = override.partition("=")
        if not equals or not key.strip():
            raise InputError(f"`{override}` is not an override. Write it as key=value.")
        # Plain values stay text, which each key reads as its own type: `name=007` is not seven.
        is_yaml = value.strip().startswith(("[", "{", '"', "'")) or value.strip() in ("null", "~")
        parsed[key.strip()] = parse_yaml(value, f"`{override}`") if is_yaml else value
    return parsed


def _from_command_line(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _from_command_line(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_from_command_line, value))
    return CommandLineText(os.fspath(value)) if isinstance(value, str | os.PathLike) else value


def with_overrides(
    contents: Mapping[str, Any], overrides: Overrides, source: str
) -> dict[str, Any]:
    """Returns a copy of a job's unchecked contents with each dotted key set."""
    merged = copy.deepcopy(dict(contents))
    for key, value in parse_overrides(overrides).items():
        *parents, name = key.split(".")
        section = merged
        for parent in parents:
            if section.get(parent) is None:
                section[parent] = {}
            if not isinstance(section := section[parent], dict):
                raise InputError(f"{source}: {key}: `{parent}` has no keys inside it.")
        section[name] = _from_command_line(value)
    return merged


def validated[J: Job](kind: type[J], contents: Mapping[str, Any], source: str, **context: Any) -> J:
    """Checks a job's contents. Paths start at `folder` in `context`. Raises InputError."""
    # A section whose keys are all commented out reads as null.
    given = {k: v for k, v in contents.items() if v is not None or k not in kind.model_fields}
    try:
        return kind.model_validate(given, context=context)
    except ValidationError as error:
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InputError(f"{source}: {_explain(first, kind)}") from None


def _explain(problem: Mapping[str, Any], kind: type[Job]) -> str:
    # The member of a union, such as a path or a list of them, is no part of a key.
    key = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
    if problem["type"] == "extra_forbidden":
        known = list(job_keys(kind))
        same_name = [name for name in known if name.split(".")[-1] == problem["loc"][-1]]
        nearest = (same_name or difflib.get_close_matches(key, known, 1, 0))[0]
        return f"unknown key {key}. Did you mean {nearest}?"
    if problem["type"] == "missing":
        return f"{key} is missing. Add it."
    message = problem["msg"].removeprefix("Value error, ")
    if isinstance(problem["input"], dict):
        return f"{key or 'job'}: {message}."
    if problem["type"] == "model_type":
        message = "it should hold keys, as in {key: value}"
    return f"{key} is {reprlib.repr(problem['input'])}: {message[0].lower()}{message[1:]}."


def job_keys(kind: type[BaseModel], prefix: str = "") -> dict[str, Any]:
    """Returns every dotted key, sections included, with its pydantic field."""
    keys = {}
    for name, field in kind.model_fields.items():
        keys[prefix + name] = field
        for inner in (field.annotation, *get_args(field.annotation)):
            if isinstance(inner, type) and issubclass(inner, BaseModel):
                keys |= job_keys(inner, f"{prefix}{name}.")
    return keys
