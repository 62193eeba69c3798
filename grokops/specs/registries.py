"""The built-in plug-ins, a line each. A line says what can be known without loading torch."""

from collections.abc import Mapping
from dataclasses import dataclass

from grokops.specs.base import Frozen
from grokops.specs.interfaces import GradientTransform, Loss, Model, Regularizer, Task


@dataclass(frozen=True)
class BuiltIn:
    where: str  # `module:Class`, within grokops
    keys: tuple[str, ...] = ()  # those of its fields that are keys of its section
    params: bool = False  # whether it has others, which are the section's `params`
    hidden: tuple[str, ...] = ()  # a model's hidden layers; * stands for each number below `depth`


@dataclass(frozen=True)
class Registry:
    section: str
    key: str  # the one that names the plug-in
    noun: str
    bases: tuple[type[Frozen], ...]
    built_in: Mapping[str, BuiltIn]


_BLOCKS = ("width", "depth", "feedforward")
_MODELS = {
    "transformer": BuiltIn(
        "models.transformer:Transformer", (*_BLOCKS, "heads", "position_std"), hidden=("blocks.*",)
    ),
    "mlp": BuiltIn(
        "models.mlp:MLP", (*_BLOCKS, "block", "embedding"), hidden=("project", "blocks.*")
    ),
}
_TASKS = {
    "add": BuiltIn("tasks.arithmetic:Add", ("modulus",)),
    "sub": BuiltIn("tasks.arithmetic:Subtract", ("modulus",)),
    "div": BuiltIn("tasks.arithmetic:Divide", ("modulus",)),
    "div_or_sub": BuiltIn("tasks.arithmetic:DivideOrSubtract", ("modulus",)),
    "squares": BuiltIn("tasks.arithmetic:Squares", ("modulus",)),
    "quadratic": BuiltIn("tasks.arithmetic:Quadratic", ("modulus",)),
    "quadratic_x": BuiltIn("tasks.arithmetic:QuadraticX", ("modulus",)),
    "cubic": BuiltIn("tasks.arithmetic:Cubic", ("modulus",)),
    "cubic_y": BuiltIn("tasks.arithmetic:CubicY", ("modulus",)),
    "perm": BuiltIn("tasks.permutations:Compose", ("degree",)),
    "perm_conjugate": BuiltIn("tasks.permutations:Conjugate", ("degree",)),
    "perm_sandwich": BuiltIn("tasks.permutations:Sandwich", ("degree",)),
    "table": BuiltIn("tasks.table:Tabulated", ("table",)),
}
_LOSSES = {
    "softmax": BuiltIn("losses.softmax:Softmax"),
    "stablemax": BuiltIn("losses.stablemax:StableMax"),
}
_METHODS = {
    "geomdr": BuiltIn("regularizers.geomdr:GeomDR", ("d_star", "normalize")),
    "grokfast": BuiltIn("regularizers.grokfast:Grokfast", params=True),
    "orthograd": BuiltIn("regularizers.orthograd:OrthoGrad", params=True),
}

MODELS = Registry("model", "kind", "model", (Model,), _MODELS)
TASKS = Registry("task", "name", "task", (Task,), _TASKS)
LOSSES = Registry("loss", "kind", "loss", (Loss,), _LOSSES)
METHODS = Registry("regularizer", "kind", "method", (Regularizer, GradientTransform), _METHODS)
