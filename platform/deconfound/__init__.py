"""Measure how much a multimodal model leans on language priors, and remove that bias.

Each command is also a function here. They load on first use, so that importing this is instant.
"""

import importlib
from typing import TYPE_CHECKING, Any

from deconfound.environment import cap_hub_timeouts
from deconfound.errors import DeconfoundError, InputError, TransientError

if TYPE_CHECKING:
    from deconfound.commands.audit import Audit, audit
    from deconfound.commands.check import check
    from deconfound.commands.compare import compare
    from deconfound.commands.demo import demo
    from deconfound.commands.doctor import doctor
    from deconfound.commands.examples import examples
    from deconfound.commands.extract import extract
    from deconfound.commands.notebook import fit_calibrator, score_questions
    from deconfound.commands.predict import load_model, predict
    from deconfound.commands.prune import prune
    from deconfound.commands.run import Result, run
    from deconfound.commands.score import score
    from deconfound.commands.submit import submit
    from deconfound.commands.sweep import sweep
    from deconfound.commands.ui import ui
    from deconfound.commands.workspace import workspace
    from deconfound.dcvc.calibrator import Calibrator

cap_hub_timeouts()  # huggingface_hub reads them when it is imported

__version__ = "0.2.0"
__all__ = [
    "Audit",
    "Calibrator",
    "DeconfoundError",
    "InputError",
    "Result",
    "TransientError",
    "audit",
    "check",
    "compare",
    "demo",
    "doctor",
    "examples",
    "extract",
    "fit_calibrator",
    "load_model",
    "predict",
    "prune",
    "run",
    "score",
    "score_questions",
    "submit",
    "sweep",
    "ui",
    "workspace",
]

_MODULES = {
    "Audit": "commands.audit",
    "Calibrator": "dcvc.calibrator",
    "Result": "commands.run",
    "fit_calibrator": "commands.notebook",
    "load_model": "commands.predict",
    "score_questions": "commands.notebook",
}
"""Every other function is in the module of `commands` that has its name."""


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'deconfound' has no attribute '{name}'")
    module = _MODULES.get(name, f"commands.{name}")
    return getattr(importlib.import_module(f"deconfound.{module}"), name)
