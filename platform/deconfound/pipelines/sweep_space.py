"""Reads a search space and checks it against a job."""

import os
from collections.abc import Mapping
from typing import Any

from deconfound import storage
from deconfound.errors import InputError
from deconfound.pipelines.job import changed, parse_yaml
from deconfound.pipelines.sections import Job
from deconfound.runtime.search_space import Choices, Range, Space, parse_space
from deconfound.settings import flatten

_FIXED = ("method", "name", "experiment")


def load_space(source: str | os.PathLike[str] | Mapping[str, Any], job: Job) -> Space:
    """Every choice and bound is tried in the job. Paths start at the working directory."""
    name = "the search space" if isinstance(source, Mapping) else os.fspath(source)
    contents = source if isinstance(source, Mapping) else parse_yaml(storage.read_text(name), name)
    space = parse_space(contents, name)
    for key, dimension in space.items():
        if key in _FIXED:
            raise InputError(f"{name}: {key} cannot be searched. Remove it.")
        tried = dimension.values
        if isinstance(dimension, Range) and not dimension.is_whole:
            tried = [*tried, dimension.low + (dimension.high - dimension.low) / 3**0.5]
        jobs = [changed(job, {key: value}, name) for value in tried]
        if isinstance(dimension, Choices):  # as the job reads them, with paths made absolute
            read = [flatten(each.model_dump(mode="json")) for each in jobs]
            space[key] = Choices([r.get(key, v) for r, v in zip(read, tried, strict=True)])
    return space
