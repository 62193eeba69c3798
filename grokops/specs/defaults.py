"""The defaults that depend on a run's model, task or optimiser."""

from collections.abc import Mapping
from typing import Any

from grokops.specs.dotted import Document
from grokops.specs.optimizer import DECOUPLED
from grokops.specs.registries import TASKS
from grokops.specs.regularizer import GEOMDR


def dependent_defaults(data: Mapping[str, Any]) -> Document:
    def given(section: str, key: str, default: object) -> object:
        table = data.get(section)
        return table.get(key, default) if isinstance(table, Mapping) else default

    defaults: Document = {}
    geomdr = {"start": 1000, "ramp": 1000}
    model, task = given("model", "kind", "transformer"), str(given("task", "name", "div"))
    if model == "mlp":
        defaults = {"steps": 500_000, "model": {"width": 128, "depth": 3}}
        if not str(given("model", "block", "pre")).endswith("single"):
            defaults["model"]["feedforward"] = given("model", "width", 128)
        geomdr = {"d_star": 16, "start": 2000, "ramp": 333}
    elif model == "transformer" and task in TASKS.built_in and task.startswith("perm"):
        defaults = {
            "model": {"width": 64, "feedforward": 128},
            "optimizer": {"lr": 3e-4, "weight_decay": 1.0},
        }
    if (optimizer := given("optimizer", "kind", "adamw")) not in DECOUPLED:
        plain = {"weight_decay": 0, "momentum": 0} if optimizer == "sgd" else {"weight_decay": 0}
        defaults["optimizer"] = defaults.get("optimizer", {}) | plain
    if data.get("regularizer") is not None and given("regularizer", "kind", GEOMDR) == GEOMDR:
        defaults["regularizer"] = geomdr
    return defaults
