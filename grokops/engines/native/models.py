"""The models that the C++ code implements, as rules for engines/capabilities.py."""

from collections.abc import Callable

from grokops.engines.native.library import KINDS
from grokops.specs.run import RunSpec


def _known_network(kind: str, spec: RunSpec) -> str | None:
    """Decline a model that the C++ code does not implement.

    The hashed keys leave out `input` and `block` at some values, so both are read from the spec.
    """
    if kind == "mlp" and (spec.model.input, spec.model.block) != ("gelu-norm", "post-single"):
        return 'its MLP has input = "gelu-norm" and block = "post-single"'
    if kind not in KINDS:
        return f"the engine has only {', '.join(KINDS)}"
    task = spec.task.shape
    if task.vocabulary is None or task.length != 2:
        return "the engine reads only two tokens"
    return "the engine has no single output" if kind == "relu" and task.classes == 2 else None


def _up_to(**limits: int) -> Callable[[int, RunSpec], str | None]:
    """Make a rule with a limit for each kind of model."""

    def rule(value: int, spec: RunSpec) -> str | None:
        limit = limits.get(spec.model.kind, 0)
        return None if value <= limit else f"it goes up to {limit}"

    return rule


MODEL_RULES: dict[str, Callable[..., str | None]] = {
    "model.kind": _known_network,
    # Above these sizes a tile does not fit in the cache, and torch's blocked product is faster.
    "model.width": _up_to(transformer=192, mlp=384, quadratic=1024, relu=1024),
    "model.feedforward": _up_to(transformer=512),
    "model.embedding": _up_to(mlp=256),
}
