"""Which device a process computes on. A GPU that was granted is used, or the job stops."""

import os
import socket
import warnings
from collections import Counter

from deconfound.errors import DeconfoundError

_DRIVERS = {"12": 525, "13": 580}
"""The oldest NVIDIA driver for each major version of CUDA."""


def device_for(gpus: float | None) -> str:
    """Returns `cuda` or `cpu`, for a process that has this many GPUs. With None, it takes any.

    Raises DeconfoundError if it has one that torch cannot use.
    """
    import torch

    if gpus == 0 or (gpus is None and not torch.cuda.is_available()):
        return "cpu"
    if cause := why_unusable():
        raise DeconfoundError(f"{socket.gethostname()}: {cause}")
    needing_no_compiler()
    return "cuda"


def why_unusable() -> str | None:
    """Computes on the GPU, and says what went wrong and how to mend it, if anything did."""
    import torch

    on_cpus = "To work without it, set extract.gpus and train.gpus to 0."
    if not (torch.version.cuda or torch.version.hip):
        return f"torch {torch.__version__} is built without CUDA. Install a CUDA build. {on_cpus}"
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(2, device="cuda").sum().item()
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].removesuffix(".")
        driver = _DRIVERS.get(str(torch.version.cuda).partition(".")[0])
        need = f"NVIDIA's driver {driver} or newer" if driver else "a driver that fits it"
        return (
            f"torch cannot use the GPU ({cause}). Its build, {torch.__version__}, needs {need}: "
            f"install that, or a build for this driver and card. {on_cpus}"
        )
    return None


def describe() -> str:
    """Names this process's GPUs, with their memory."""
    import torch

    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    counts = Counter(f"{card.name} of {card.total_memory / 1e9:.0f} GB" for card in cards)
    return " and ".join(f"{count} x {name}" for name, count in counts.items())


def needing_no_compiler() -> None:
    """Keeps torch on its prebuilt kernels, unless the user has set `TORCH_DISABLE_NATIVE_JIT`.

    It would compile some operations, such as the outer product in a backward pass, on first use.
    That needs gcc and Python's headers, which nodes seldom have.
    """
    from torch.backends import python_native

    if "TORCH_DISABLE_NATIVE_JIT" not in os.environ:
        for language in python_native.all_dsls:  # type: ignore[attr-defined]
            getattr(python_native, language).enabled = False
