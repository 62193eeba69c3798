"""A lab for grokking experiments. The names here are the whole public Python interface."""

import importlib
from typing import TYPE_CHECKING

from grokops.errors import GrokopsError, InputError
from grokops.version import VERSION

if TYPE_CHECKING:
    from grokops.api import RunResult, StudyResult, load_run, load_study, run, run_study, runs
    from grokops.methods.geomdr import geomdr_penalty
    from grokops.plugins.interfaces import (
        Constraint,
        Context,
        GradientTransform,
        Loss,
        Model,
        Probe,
        Regularizer,
        Task,
    )
    from grokops.specs.run import RunSpec

__version__ = VERSION
__all__ = [
    "Constraint",
    "Context",
    "GradientTransform",
    "GrokopsError",
    "InputError",
    "Loss",
    "Model",
    "Probe",
    "Regularizer",
    "RunResult",
    "RunSpec",
    "StudyResult",
    "Task",
    "geomdr_penalty",
    "load_run",
    "load_study",
    "run",
    "run_study",
    "runs",
]

# Each name is imported on first use, because torch and MLflow take seconds to load, and workers
# must not load MLflow at all. A name that is not listed here comes from `grokops.api`.
_HOMES = {
    **dict.fromkeys(
        ("GradientTransform", "Loss", "Model", "Probe", "Regularizer", "Task"), "plugins.interfaces"
    ),
    **dict.fromkeys(("Constraint", "Context"), "plugins.interfaces"),
    "RunSpec": "specs.run",
    "geomdr_penalty": "methods.geomdr",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'grokops' has no attribute {name!r}")
    return getattr(importlib.import_module(f"grokops.{_HOMES.get(name, 'api')}"), name)
