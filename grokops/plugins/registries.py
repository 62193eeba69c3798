"""The lists of built-in plug-ins. Each entry holds what can be known without loading torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import get_args

from grokops.plugins.interfaces import Frozen, Loss, Method, Model, Probe, Task


@dataclass(frozen=True)
class BuiltIn:
    where: str  # `module:Class`
    keys: tuple[str, ...] = ()  # the plug-in's fields that are written directly in its section
    params: bool = False  # whether it has further fields, which are written under `params`
    hidden: tuple[str, ...] = ()  # a model's hidden layers; * stands for each number below `depth`
    traits: str | None = None  # a model's `ModelTraits` as `module:Class`, if not the usual ones
    needs_last_weights: bool = False  # whether a probe is given the run's last model


@dataclass(frozen=True)
class Registry:
    """The built-in plug-ins that one section of a spec can name. The first is the default."""

    section: str
    key: str  # the key of the section that names the plug-in
    noun: str
    bases: tuple[type[Frozen], ...]
    built_in: Mapping[str, BuiltIn]

    @property
    def default(self) -> str:
        return next(iter(self.built_in))


_BLOCKS = ("width", "depth", "feedforward")
_MODELS = {
    "transformer": BuiltIn(
        "grokops.models.transformer:Transformer",
        (*_BLOCKS, "heads", "position_std"),
        hidden=("blocks.*",),
        traits="grokops.models.paper:TransformerTraits",
    ),
    "mlp": BuiltIn(
        "grokops.models.mlp:MLP",
        (*_BLOCKS, "input", "block", "embedding"),
        hidden=("project", "blocks.*"),
        traits="grokops.models.paper:MLPTraits",
    ),
    "decoder": BuiltIn("grokops.models.decoder:Decoder", (*_BLOCKS, "heads"), True, ("blocks.*",)),
    "quadratic": BuiltIn("grokops.models.shallow:Squaring", ("width",), hidden=("activation",)),
    "relu": BuiltIn("grokops.models.shallow:Rectifying", ("width",), hidden=("activation",)),
}
_TASKS = {
    "add": BuiltIn("grokops.tasks.operations:Add", ("modulus",)),
    "sub": BuiltIn("grokops.tasks.operations:Subtract", ("modulus",)),
    "mul": BuiltIn("grokops.tasks.operations:Multiply", ("modulus",)),
    "div": BuiltIn("grokops.tasks.operations:Divide", ("modulus",)),
    "div_or_sub": BuiltIn("grokops.tasks.operations:DivideOrSubtract", ("modulus",)),
    "squares": BuiltIn("grokops.tasks.operations:Squares", ("modulus",)),
    "quadratic": BuiltIn("grokops.tasks.operations:Quadratic", ("modulus",)),
    "quadratic_x": BuiltIn("grokops.tasks.operations:QuadraticX", ("modulus",)),
    "cubic": BuiltIn("grokops.tasks.operations:Cubic", ("modulus",)),
    "cubic_y": BuiltIn("grokops.tasks.operations:CubicY", ("modulus",)),
    "perm": BuiltIn("grokops.tasks.operations:Compose", ("degree",)),
    "perm_conjugate": BuiltIn("grokops.tasks.operations:Conjugate", ("degree",)),
    "perm_sandwich": BuiltIn("grokops.tasks.operations:Sandwich", ("degree",)),
    "table": BuiltIn("grokops.tasks.tables.reading:Tabulated", ("table",)),
    "parity": BuiltIn("grokops.tasks.parity:Parity", params=True),
}
_LOSSES = {
    "softmax": BuiltIn("grokops.losses.standard:Softmax"),
    "stablemax": BuiltIn("grokops.losses.standard:StableMax"),
    "mse": BuiltIn("grokops.losses.standard:SquaredError"),
    "hinge": BuiltIn("grokops.losses.standard:Hinge"),
}
_OPTIMIZERS = {
    "adamw": BuiltIn("torch.optim:AdamW", ("betas", "eps")),
    "muon": BuiltIn("torch.optim:Muon", ("betas", "eps", "momentum")),
    "adam": BuiltIn("torch.optim:Adam", ("betas", "eps")),
    "sgd": BuiltIn("torch.optim:SGD", ("momentum",)),
}
_METHODS = {
    "geomdr": BuiltIn("grokops.methods.geomdr:GeomDR", ("d_star", "normalize", "sample")),
    "grokfast": BuiltIn("grokops.methods.transforms:Grokfast", params=True),
    "orthograd": BuiltIn("grokops.methods.transforms:OrthoGrad", params=True),
    "egd": BuiltIn("grokops.methods.egd:EGD", params=True),
    "norm_cap": BuiltIn("grokops.methods.norm_cap:NormCap", params=True),
}
_PROBES = {
    "fourier": BuiltIn("grokops.probes.fourier:Fourier", params=True, needs_last_weights=True),
    "neighbors": BuiltIn("grokops.probes.neighbors:Neighbors", params=True),
    "pca": BuiltIn("grokops.probes.pca:PCA", params=True),
    "sharpness": BuiltIn("grokops.probes.sharpness:Sharpness", params=True),
}

MODELS = Registry("model", "kind", "model", (Model,), _MODELS)
TASKS = Registry("task", "name", "task", (Task,), _TASKS)
LOSSES = Registry("loss", "kind", "loss", (Loss,), _LOSSES)
METHODS = Registry("regularizer", "kind", "method", get_args(Method), _METHODS)
OPTIMIZERS = Registry("optimizer", "kind", "optimiser", (), _OPTIMIZERS)
PROBES = Registry("probes", "kind", "probe", (Probe,), _PROBES)
REGISTRIES = {r.section: r for r in (MODELS, TASKS, LOSSES, METHODS, OPTIMIZERS, PROBES)}
