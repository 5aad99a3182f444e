"""Checks of the machine that this process runs on, for `doctor`."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from deconfound import hub
from deconfound.errors import DeconfoundError
from deconfound.runtime import gpu
from deconfound.runtime.visibility import Probe, probe
from deconfound.runtime.workspace import Workspace

_SPARE_BYTES = 2e9
"""What a disk should have left for scratch files and checkpoints."""


@dataclass(frozen=True)
class Check:
    """One finding. After a `warning` a job still runs; after a `failed` one it cannot."""

    status: Literal["ok", "warning", "failed"]
    text: str


def check_gpu(is_needed: bool) -> Check:
    """Computes on this machine's GPU."""
    import torch

    if cause := gpu.why_unusable():
        return Check("failed" if is_needed else "warning", cause)
    return Check("ok", gpu.describe() + f", with torch {torch.__version__}.")


def check_workspace(drivers: Probe) -> Check:
    """Reads the driver's file in the workspace, and writes one."""
    try:
        drivers.check()
        with probe(Workspace(drivers.workspace)):
            pass
    except (DeconfoundError, OSError) as error:
        return Check("failed", f"{error} Every node must read and write the workspace.")
    return Check("ok", "The workspace can be read and written.")


def check_models(models: Sequence[hub.Pinned]) -> Iterator[Check]:
    """Looks for each model as a worker would, and for the disk space that its download needs."""
    from huggingface_hub import constants, get_token, snapshot_download

    to_download = 0
    for model in models:
        if model.is_folder and not os.path.isfile(os.path.join(model.name, "config.json")):
            yield Check("failed", f"{model.name} is not here. Put it in a folder that nodes share.")
            continue
        try:
            if not model.is_folder:
                hub.pin(model.name, "model", model.revision)
        except DeconfoundError as error:
            token = "has a Hub token" if get_token() else "has no Hub token"
            yield Check("failed", f"{error} This node {token}.")
            continue
        yield Check("ok", f"{model.name} is within reach.")
        with suppress(Exception):  # a folder, or a Hub that is offline: nothing will be fetched
            arguments = {"allow_patterns": ["*.safetensors"], **model.arguments}
            files = snapshot_download(model.name, dry_run=True, **arguments)  # type: ignore[call-overload]
            to_download += sum(file.file_size for file in files if file.will_download)
    if any(not model.is_folder for model in models):
        yield check_disk("the models", constants.HF_HUB_CACHE, "HF_HOME", to_download)


def check_disk(purpose: str, folder: str, variable: str, needed: float = 0) -> Check:
    """Compares a disk's free space with what will be written there. `variable` moves the folder."""
    existing = next(path for path in (Path(folder), *Path(folder).parents) if path.exists())
    free = shutil.disk_usage(existing).free
    text = f"{free / 1e9:.1f} GB are free for {purpose}, in {folder}"
    if free >= needed + _SPARE_BYTES:
        return Check("ok", f"{text}.")
    wanted = (needed + _SPARE_BYTES) / 1e9
    status: Literal["failed", "warning"] = "failed" if free < needed else "warning"
    return Check(status, f"{text}. Make that {wanted:.1f} GB, or set {variable} to another disk.")


def check_scratch() -> Check:
    """Looks at the space for temporary files, which Ray and remote arrays use."""
    return check_disk("temporary files", tempfile.gettempdir(), "TMPDIR")


def check_java() -> Check:
    """Looks for Java, which only METEOR needs."""
    if shutil.which("java"):
        return Check("ok", "Java is there, for DDNet's METEOR.")
    return Check("warning", "Without Java, DDNet leaves METEOR out. Install default-jre-headless.")
