"""The defaults that depend on a run's model, task or optimiser."""

from collections.abc import Mapping
from typing import Any

from grokops.plugins.registries import MODELS, OPTIMIZERS, TASKS
from grokops.specs.method import GEOMDR
from grokops.specs.model import ModelTraits, traits_of
from grokops.specs.optimizer import DECOUPLED
from grokops.specs.overrides import Document


def _section(data: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    """Return a section as written, or {} if it is not a table, which validation refuses later."""
    table = data.get(name)
    return table if isinstance(table, Mapping) else {}


def _traits(data: Mapping[str, Any]) -> ModelTraits:
    return traits_of(str(_section(data, "model").get("kind", MODELS.default)))


def dependent_defaults(data: Mapping[str, Any]) -> Document:
    task = str(_section(data, "task").get("name"))
    permutes = task in TASKS.built_in and "degree" in TASKS.built_in[task].keys
    defaults = _traits(data).run_defaults(_section(data, "model"), permutes)
    if (optimizer := _section(data, "optimizer").get("kind", OPTIMIZERS.default)) not in DECOUPLED:
        plain = {"weight_decay": 0, "momentum": 0} if optimizer == "sgd" else {"weight_decay": 0}
        defaults["optimizer"] = defaults.get("optimizer", {}) | plain
    if isinstance(data.get("regularizer"), Mapping):
        defaults["regularizer"] = method_defaults(data, data["regularizer"])
    return defaults


def method_defaults(data: Mapping[str, Any], method: Mapping[str, Any]) -> Document:
    """Return the paper's GeomDR defaults for the run's model. Other methods get none, and so act
    from step 0."""
    return _traits(data).geomdr_defaults() if method.get("kind", GEOMDR) == GEOMDR else {}
