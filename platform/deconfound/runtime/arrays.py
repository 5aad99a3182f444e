"""Arrays and folders in a workspace entry."""

import io
import os
import tempfile
from collections.abc import Callable

import numpy as np

from deconfound import storage
from deconfound.runtime.workspace import Entry


def save_array(entry: Entry, name: str, array: np.ndarray) -> None:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    entry.write(f"{name}.npy", buffer.getbuffer())


def load_array(entry: Entry, name: str) -> np.ndarray:
    """Read-only and memory-mapped, so that the processes on a node share one copy."""
    return np.asarray(np.load(entry.local(f"{name}.npy"), mmap_mode="r"))


def save_folder(entry: Entry, name: str, write: Callable[[str], object]) -> None:
    """Store what `write` puts in the folder that it is given."""
    with tempfile.TemporaryDirectory() as folder:
        write(folder)
        for file, data in read_folder(folder).items():
            entry.write(os.path.join(name, file), data)


def read_folder(folder: str) -> dict[str, bytes]:
    names = storage.list_files(folder, recursive=True)
    return {name: storage.read_bytes(storage.join(folder, name)) for name in names}
