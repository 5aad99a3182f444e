"""Pins a model's name to one revision, so that every worker and every stored key agree on it."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from deconfound import storage
from deconfound.errors import InputError
from deconfound.memory import remember


@dataclass(frozen=True)
class Pinned:
    """A model at one revision. Load it with `from_pretrained(pinned.name, **pinned.arguments)`."""

    name: str
    revision: str
    """The Hub's commit, or a digest of a folder's files."""
    config: dict[str, Any] = field(compare=False, repr=False)
    """Its config.json."""

    @property
    def is_folder(self) -> bool:
        return os.path.isabs(self.name)

    @property
    def arguments(self) -> dict[str, str]:
        return {} if self.is_folder else {"revision": self.revision}

    @property
    def identity(self) -> str:
        """What a stored key should hold. A folder keeps its identity when it moves."""
        return self.revision if self.is_folder else f"{self.name}@{self.revision}"


def pin(name: str, setting: str, revision: str | None = None) -> Pinned:
    """Look up `name`, the value of the job key `setting`. Raises InputError if it is no model."""
    return remember(("pin", name, revision), lambda: _pin(name, setting, revision))


def _pin(name: str, setting: str, revision: str | None) -> Pinned:
    if os.path.isdir(name):
        return _pin_folder(os.path.abspath(name), setting)
    from huggingface_hub import hf_hub_download

    try:
        config = Path(hf_hub_download(name, "config.json", revision=revision))
    except Exception as error:
        at = f" at revision {revision}" if revision else ""
        raise InputError(
            f"{setting}: {name}{at} is not a folder, and the Hugging Face Hub did not supply it "
            f"({type(error).__name__}). Check the name, your connection and `hf auth login`."
        ) from None
    return Pinned(name, config.parent.name, json.loads(config.read_bytes()))


def _pin_folder(folder: str, setting: str) -> Pinned:
    config = Path(folder, "config.json")
    if not config.is_file():
        raise InputError(f"{setting}: {folder} has no config.json. Name a save_pretrained folder.")
    # Hashing many gigabytes of weights at each start would take minutes; rewriting moves the time.
    stats = {name: Path(folder, name).stat() for name in storage.list_files(folder)}
    files = {
        name: (stat.st_size, stat.st_mtime_ns)
        if stat.st_size > 1 << 28
        else storage.content_digest(storage.join(folder, name))
        for name, stat in stats.items()
    }
    return Pinned(folder, storage.digest(files), json.loads(config.read_bytes()))
