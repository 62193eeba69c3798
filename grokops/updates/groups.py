"""Sorting the trained parameters: into groups, by weight decay, and the hidden matrices."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from torch import nn

from grokops.errors import InputError
from grokops.specs.model import ModelSpec
from grokops.specs.optimizer import OptimizerSpec


@dataclass(frozen=True)
class Group:
    """Parameters that are updated with the same settings."""

    name: str  # "" for the parameters that are in none of `optimizer.groups`
    spec: OptimizerSpec
    parameters: dict[str, nn.Parameter]
    has_kind: bool = False  # whether the group names an optimiser of its own


def trained(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: p for name, p in model.named_parameters() if p.requires_grad}


def _matching(key: str, patterns: Iterable[str], model: nn.Module) -> set[str]:
    """Return the names that any pattern matches, whole or in some dotted parts."""
    names, found = trained(model), set()
    for pattern in patterns:
        matches = {name for name in names if fnmatchcase(f".{name}.", f"*.{pattern}.*")}
        if not matches:
            raise InputError(f"{key} has {pattern!r}, which is none of: {', '.join(names)}")
        found |= matches
    return found


def spared(spec: OptimizerSpec, model: nn.Module) -> set[str]:
    """Return the names of the parameters that have no weight decay."""
    return _matching("optimizer.no_decay", spec.no_decay, model)


def groups_of(spec: OptimizerSpec, model: nn.Module) -> list[Group]:
    """Return the parameters that are in no group, if there are any, and then each group by name."""
    rest, groups = trained(model), list[Group]()
    for name, group in sorted(spec.groups.items()):
        matched = _matching(f"optimizer.groups.{name}.match", group.match, model)
        for other in groups:
            if shared := sorted(matched & other.parameters.keys()):
                raise InputError(
                    f"optimizer.groups.{other.name} and optimizer.groups.{name} both match "
                    f"{', '.join(shared)}; a parameter may be in only one group"
                )
        own = {key: rest.pop(key) for key in list(rest) if key in matched}
        groups.append(Group(name, spec.for_group(name), own, group.kind is not None))
    return [Group("", spec, rest), *groups] if rest else groups


def decay_groups(parameters: Mapping[str, nn.Parameter], free: set[str]) -> list[dict[str, Any]]:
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
