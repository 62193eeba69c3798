"""Which parameters are trained, which have no weight decay, and which Muon updates."""

from fnmatch import fnmatchcase
from typing import Any

from torch import nn

from grokops.errors import InputError
from grokops.specs.model import ModelSpec
from grokops.specs.optimizer import OptimizerSpec


def trained(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: p for name, p in model.named_parameters() if p.requires_grad}


def spared(spec: OptimizerSpec, model: nn.Module) -> set[str]:
    """Return the names that a `no_decay` pattern matches, whole or in some dotted parts."""
    names, found = trained(model), set()
    for pattern in spec.no_decay:
        matches = {name for name in names if fnmatchcase(f".{name}.", f"*.{pattern}.*")}
        if not matches:
            known = ", ".join(names)
            raise InputError(f"optimizer.no_decay has {pattern!r}, which is none of: {known}")
        found |= matches
    return found


def decay_groups(parameters: dict[str, nn.Parameter], free: set[str]) -> list[dict[str, Any]]:
    """Return torch's parameter groups, with no weight decay for the names in `free`."""
    decayed = {"params": [p for name, p in parameters.items() if name not in free]}
    rest = {"params": [p for name, p in parameters.items() if name in free], "weight_decay": 0.0}
    return [group for group in (decayed, rest) if group["params"]]


def hidden_matrices(spec: ModelSpec, model: nn.Module) -> dict[str, nn.Parameter]:
    """Return the matrices that Muon updates. These are the matrices in a built-in model's blocks,
    or otherwise those of attention inputs and of every linear layer but the last."""
    matrices = {name: p for name, p in trained(model).items() if p.ndim == 2}
    if spec.built_in and (blocks := {n: p for n, p in matrices.items() if n.startswith("blocks.")}):
        return blocks
    linear = [layer.weight for layer in model.modules() if isinstance(layer, nn.Linear)][:-1]
    return {
        name: p
        for name, p in matrices.items()
        if name.endswith("in_proj_weight") or any(p is weight for weight in linear)
    }
