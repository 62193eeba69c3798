"""What each engine implements, as an allow-list over the hashed keys of a spec.

An engine declines a run that has a key which the engine does not list. So an engine can never
ignore a new setting and then store the result under that setting's hash.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from grokops.engines.native.models import MODEL_RULES
from grokops.specs.hashing import hashed_settings
from grokops.specs.method import GEOMDR
from grokops.specs.overrides import flatten
from grokops.specs.run import RunSpec
from grokops.updates.periods import changed_numbers, every_period

# A rule takes a key's value and the whole spec. It returns why the engine declines, or None.
Rule = Callable[[Any, RunSpec], str | None]


@dataclass(frozen=True)
class Capabilities:
    rules: Mapping[str, Rule]  # the rule for a table covers every key in that table

    def obstacle(self, spec: RunSpec) -> str | None:
        """Return why the engine declines any period of this run, or None if it accepts them all."""
        for path, value in flatten(hashed_settings(spec)).items():
            for shown, key in _keys_of(path):
                if reason := self.rules.get(key, _never)(value, spec):
                    return f"{shown} = {value}: {reason}"
        later = every_period(spec)[1:] if spec.changes else ()
        return next(filter(None, map(self.obstacle, later)), None)

    def accepts(self, spec: RunSpec) -> bool:
        return self.obstacle(spec) is None


def _keys_of(path: str) -> list[tuple[str, str]]:
    """Return the rules that a hashed key must pass, as (name shown to the user, rule's key)."""
    section, *rest = path.split(".")
    if section == "changes":
        return [(section, section)]
    if section == "methods":
        shown = ".".join([section, *rest[:2]])
        return [(shown, section), (shown, f"regularizer.{rest[1]}")]
    return [(key := ".".join([section, *rest[:1]]), key)]


def _always(value: object, spec: RunSpec) -> None:
    return None


def _never(value: object, spec: RunSpec) -> str:
    return "it does not implement that"


def _any_value(*keys: str) -> dict[str, Rule]:
    return dict.fromkeys(keys, _always)


def _one_of(*allowed: str) -> Rule:
    return lambda value, _: (
        None if value in allowed else f"the engine has only {', '.join(allowed)}"
    )


def _own_model(_: object, spec: RunSpec) -> str | None:
    return "it reads a built-in model's usual layers" if spec.model.built_in else None


def _geomdr_once(kind: str, spec: RunSpec) -> str | None:
    count = sum(method.is_geomdr for method in spec.named_methods.values())
    return "it takes GeomDR once in a run" if kind == GEOMDR and count > 1 else None


def _own_in_a_batch(_: object, spec: RunSpec) -> str | None:
    changed = changed_numbers(spec)
    return (
        None if changed <= {"lr", "weight_decay"} else "the runs of a batch share Adam's settings"
    )


# These keys are handled before an engine starts or outside it. They decide the data, the initial
# weights, the schedules and when to evaluate.
_GIVEN = _any_value(
    *("seed", "replica", "eval_every", "model.init_scale", "model.position_std", "model.loaded"),
    *("task.modulus", "task.degree", "task.table"),
    *("task.train_fraction", "task.validation_fraction", "task.split_seed", "task.label_noise"),
    *("regularizer.lambda_max", "regularizer.start", "regularizer.ramp", "regularizer.ramp_shape"),
    *("optimizer.warmup", "optimizer.schedule", "optimizer.horizon", "changes"),
)
_ADAMW = _any_value("optimizer.lr", "optimizer.weight_decay", "optimizer.betas", "optimizer.eps")
_GEOMDR = _any_value("regularizer.d_star", "regularizer.normalize", "regularizer.layers")
_EVERY_ENGINE = _GIVEN | _ADAMW | _GEOMDR | {"loss.dtype": _one_of("float32", "float64")}
# An engine gets _SIZES by using the models' own torch code, _LEARNER by using
# updates.learner.Learner, and _PLUGINS by using autograd.
_SIZES = _any_value(
    *("model.width", "model.depth", "model.heads", "model.feedforward"),
    *("model.embedding", "model.input", "model.block"),
)
_LEARNER = _any_value(
    *("optimizer.momentum", "optimizer.clip_norm", "optimizer.no_decay", "optimizer.batch_size"),
    *("regularizer.params", "regularizer.source", "regularizer.sample", "methods"),
)
_PLUGINS = _any_value(
    *("model.kind", "model.params", "model.source", "model.hidden"),
    *("task.name", "task.params", "task.source", "task.data"),
    *("loss.kind", "loss.params", "loss.source"),
    *("optimizer.kind", "optimizer.params", "optimizer.source", "optimizer.groups"),
    "regularizer.kind",
)

TORCH = Capabilities(_EVERY_ENGINE | _SIZES | _LEARNER | _PLUGINS)
# Whether a user's model or loss can be stacked shows only when it runs: see batched/admission.py.
BATCHED = Capabilities(
    dict.fromkeys(_PLUGINS | _LEARNER, _never)
    | {key: rule for key, rule in _PLUGINS.items() if key.startswith(("model.", "task.", "loss."))}
    | _any_value("optimizer.batch_size", "optimizer.momentum")
    | _EVERY_ENGINE
    | _SIZES
    | {
        "model.hidden": _own_model,
        "changes": _own_in_a_batch,
        "optimizer.kind": _one_of("adamw", "adam", "sgd"),
        "regularizer.kind": _one_of(GEOMDR),
    }
)
NATIVE = Capabilities(
    _EVERY_ENGINE
    | _LEARNER
    | _PLUGINS
    | dict.fromkeys(("model.params", "model.source", "model.hidden"), _never)
    | _any_value("model.depth", "model.heads", "model.input", "model.block")
    | MODEL_RULES
    | {"regularizer.kind": _geomdr_once}
)
