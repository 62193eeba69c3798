"""The defaults that depend on a run's model, task or optimiser."""

from collections.abc import Mapping
from typing import Any

from grokops.specs.dotted import Document
from grokops.specs.optimizer import DECOUPLED
from grokops.specs.registries import TASKS
from grokops.specs.regularizer import GEOMDR


def _given(data: Mapping[str, Any], section: str, key: str, default: object) -> object:
    table = data.get(section)
    return table.get(key, default) if isinstance(table, Mapping) else default


def dependent_defaults(data: Mapping[str, Any]) -> Document:
    defaults: Document = {}
    model = _given(data, "model", "kind", "transformer")
    task = str(_given(data, "task", "name", "div"))
    permutes = task in TASKS.built_in and task.startswith("perm")
    if model == "mlp":
        sizes: Document = {"width": 256, "embedding": 16} if permutes else {"width": 128}
        if not str(_given(data, "model", "block", "post-single")).endswith("single"):
            sizes["feedforward"] = _given(data, "model", "width", sizes["width"])
        defaults = {"steps": 500_000, "model": sizes | {"depth": 3}}
    elif model == "transformer" and permutes:
        defaults = {
            "model": {"width": 64, "depth": 3, "feedforward": 128},
            "optimizer": {"lr": 3e-4, "weight_decay": 1.0},
        }
    if (optimizer := _given(data, "optimizer", "kind", "adamw")) not in DECOUPLED:
        plain = {"weight_decay": 0, "momentum": 0} if optimizer == "sgd" else {"weight_decay": 0}
        defaults["optimizer"] = defaults.get("optimizer", {}) | plain
    if isinstance(data.get("regularizer"), Mapping):
        defaults["regularizer"] = method_defaults(data, data["regularizer"])
    return defaults


def method_defaults(data: Mapping[str, Any], method: Mapping[str, Any]) -> Document:
    """GeomDR has the paper's setting for the run's model. Other methods act at once."""
    if method.get("kind", GEOMDR) != GEOMDR:
        return {}
    if _given(data, "model", "kind", "transformer") == "mlp":
        return {"d_star": 16, "start": 2000, "ramp": 333}
    return {"start": 1000, "ramp": 1000}
