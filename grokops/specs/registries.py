"""The built-in plug-ins, a line each. A line says what can be known without loading torch."""

from collections.abc import Mapping
from dataclasses import dataclass

from grokops.specs.base import Frozen
from grokops.specs.interfaces import GradientTransform, Loss, Model, Probe, Regularizer, Task


@dataclass(frozen=True)
class BuiltIn:
    where: str  # `module:Class`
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
        "grokops.models.transformer:Transformer",
        (*_BLOCKS, "heads", "position_std"),
        hidden=("blocks.*",),
    ),
    "mlp": BuiltIn(
        "grokops.models.mlp:MLP",
        (*_BLOCKS, "input", "block", "embedding"),
        hidden=("project", "blocks.*"),
    ),
    "decoder": BuiltIn("grokops.models.decoder:Decoder", (*_BLOCKS, "heads"), True, ("blocks.*",)),
    "quadratic": BuiltIn("grokops.models.shallow:Squaring", ("width",), hidden=("activation",)),
    "relu": BuiltIn("grokops.models.shallow:Rectifying", ("width",), hidden=("activation",)),
}
_TASKS = {
    "add": BuiltIn("grokops.tasks.arithmetic:Add", ("modulus",)),
    "sub": BuiltIn("grokops.tasks.arithmetic:Subtract", ("modulus",)),
    "mul": BuiltIn("grokops.tasks.arithmetic:Multiply", ("modulus",)),
    "div": BuiltIn("grokops.tasks.arithmetic:Divide", ("modulus",)),
    "div_or_sub": BuiltIn("grokops.tasks.arithmetic:DivideOrSubtract", ("modulus",)),
    "squares": BuiltIn("grokops.tasks.arithmetic:Squares", ("modulus",)),
    "quadratic": BuiltIn("grokops.tasks.arithmetic:Quadratic", ("modulus",)),
    "quadratic_x": BuiltIn("grokops.tasks.arithmetic:QuadraticX", ("modulus",)),
    "cubic": BuiltIn("grokops.tasks.arithmetic:Cubic", ("modulus",)),
    "cubic_y": BuiltIn("grokops.tasks.arithmetic:CubicY", ("modulus",)),
    "perm": BuiltIn("grokops.tasks.permutations:Compose", ("degree",)),
    "perm_conjugate": BuiltIn("grokops.tasks.permutations:Conjugate", ("degree",)),
    "perm_sandwich": BuiltIn("grokops.tasks.permutations:Sandwich", ("degree",)),
    "table": BuiltIn("grokops.tasks.table:Tabulated", ("table",)),
    "parity": BuiltIn("grokops.tasks.parity:Parity", params=True),
}
_LOSSES = {
    "softmax": BuiltIn("grokops.losses.softmax:Softmax"),
    "stablemax": BuiltIn("grokops.losses.stablemax:StableMax"),
    "mse": BuiltIn("grokops.losses.squared_error:SquaredError"),
    "hinge": BuiltIn("grokops.losses.hinge:Hinge"),
}
_OPTIMIZERS = {
    "adamw": BuiltIn("torch.optim:AdamW", ("betas", "eps")),
    "muon": BuiltIn("torch.optim:Muon", ("betas", "eps", "momentum")),
    "adam": BuiltIn("torch.optim:Adam", ("betas", "eps")),
    "sgd": BuiltIn("torch.optim:SGD", ("momentum",)),
}
_METHODS = {
    "geomdr": BuiltIn("grokops.regularizers.geomdr:GeomDR", ("d_star", "normalize", "sample")),
    "grokfast": BuiltIn("grokops.regularizers.grokfast:Grokfast", params=True),
    "orthograd": BuiltIn("grokops.regularizers.orthograd:OrthoGrad", params=True),
}
_PROBES = {
    "fourier": BuiltIn("grokops.probes.fourier:Fourier", params=True),
    "neighbors": BuiltIn("grokops.probes.neighbors:Neighbors", params=True),
}

MODELS = Registry("model", "kind", "model", (Model,), _MODELS)
TASKS = Registry("task", "name", "task", (Task,), _TASKS)
LOSSES = Registry("loss", "kind", "loss", (Loss,), _LOSSES)
METHODS = Registry("regularizer", "kind", "method", (Regularizer, GradientTransform), _METHODS)
OPTIMIZERS = Registry("optimizer", "kind", "optimiser", (), _OPTIMIZERS)
PROBES = Registry("probes", "kind", "probe", (Probe,), _PROBES)
REGISTRIES = {r.section: r for r in (MODELS, TASKS, LOSSES, METHODS, OPTIMIZERS, PROBES)}
