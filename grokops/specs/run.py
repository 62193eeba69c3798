"""One run: its model, optimiser, loss and grok criterion, around a task and a method."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, Field, ValidationInfo, model_validator

from grokops.specs import limits
from grokops.specs.base import Float, Frozen, Int, Refusal, Seed, is_stored
from grokops.specs.dotted import NO_METHOD, Document, digest
from grokops.specs.given import with_names
from grokops.specs.interfaces import Regularizer, takes_context
from grokops.specs.loss import LossSpec
from grokops.specs.model import ModelSpec
from grokops.specs.optimizer import DECOUPLED, OptimizerSpec
from grokops.specs.pluggable import Pluggable
from grokops.specs.plugins import source_digest
from grokops.specs.registries import TASKS
from grokops.specs.regularizer import GEOMDR, RegularizerSpec
from grokops.specs.task import TaskSpec

# Keys newer than the first release, at the values that keep its behaviour. There they stay out of
# every digest, since stored hashes and the names of Optuna's studies may never change.
_ADDED_KEYS: Document = {
    "model.block": "pre",
    "model.hidden": None,
    "model.weights": None,
    "model.loaded": None,
    "optimizer.batch_size": None,
    "optimizer.warmup": 0,
    "optimizer.schedule": "constant",
    "optimizer.horizon": None,
    "optimizer.no_decay": [],
    "regularizer.normalize": False,
    "task.layout": None,
    "task.split_column": None,
    "task.table.train": None,
}
_UNHASHED: Any = {"name": True, "steps": True, "grok": True} | {
    # How a file was found; its content is the identity.
    "task": {"path", "layout", "split_column"},
    "model": {"weights"},
}


class GrokSpec(Frozen):
    threshold: Float = Field(
        0.99, gt=0, le=1, description="The train and test accuracy that count as grokked."
    )
    tail: Int = Field(1000, ge=0, description="Steps that a run goes on for after it groks.")
    sustain: Int = Field(
        5,
        ge=1,
        description="Successive evaluations that make a grok sustained or a collapse lasting.",
    )
    relapse_below: Float = Field(
        0.9,
        gt=0,
        le=1,
        description="Falling below this is a relapse for test accuracy after grokking, and a crash "
        "for train accuracy before it.",
    )
    collapse_ratio: Float = Field(
        0.5,
        gt=0,
        lt=1,
        description="Collapse: the deepest layer's effective dimension is under this share of its "
        "initial value.",
    )


class RunSpec(Frozen):
    """One training run. Sections may be given as dicts; defaults are the paper's."""

    name: str | None = Field(
        None, min_length=1, max_length=200, description="The run's name in MLflow."
    )
    seed: Seed = Field(0, description="Seeds the initial weights, the minibatches and dropout.")
    steps: Int = Field(200_000, ge=1, le=limits.STEPS, description="The budget. MLP: 500,000.")
    eval_every: Int = Field(100, ge=1, le=limits.STEPS, description="Steps between evaluations.")
    replica: Int = Field(
        0, ge=0, description="Raise it to train a run again instead of reusing it."
    )
    task: TaskSpec = Field(TaskSpec(), description="What is learnt.")
    model: ModelSpec = Field(ModelSpec(), description="What learns it.")
    optimizer: OptimizerSpec = Field(OptimizerSpec(), description="How the weights are updated.")
    loss: LossSpec = Field(LossSpec(), description="What is lowered.")
    regularizer: RegularizerSpec | None = Field(None, description="Absent: the baseline.")
    grok: GrokSpec = Field(GrokSpec(), description="How outcomes are read off the curve.")

    @property
    def spec_hash(self) -> str:
        """Identifies the curve: runs with equal hashes are the same run."""
        return digest(identity(self))

    @property
    def plugins(self) -> list[Pluggable[Any]]:
        """The sections that name one."""
        sections = (self.task, self.model, self.optimizer, self.loss, self.regularizer)
        return [section for section in sections if section is not None]

    @model_validator(mode="before")
    @classmethod
    def _paper_defaults(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        data = {
            key: value.model_dump() if isinstance(value, BaseModel) else value
            for key, value in with_names(data).items()
        }
        method = data.get("regularizer")
        if isinstance(method, Mapping) and str(method.get("kind", "")).lower() == NO_METHOD:
            data["regularizer"] = None
        for key, default in _dependent_defaults(data).items():
            given = data.setdefault(key, default)
            if isinstance(given, Mapping) and isinstance(default, dict):
                data[key] = default | dict(given)
        return data

    @model_validator(mode="after")
    def _check(self, info: ValidationInfo) -> Self:
        model, method = self.model, self.regularizer
        if method and not model.hidden_layers and not is_stored(info) and _needs_layers(method):
            reason = "a penalty acts on hidden layers; name their submodules in model.hidden"
            raise Refusal("regularizer.kind", method.kind, reason)
        known_width = model.built_in and model.hidden is None
        if method and method.is_geomdr and known_width and method.d_star >= model.width:
            reason = f"must be below model.width = {model.width}"
            raise Refusal("regularizer.d_star", method.d_star, reason)
        if method and method.layers and not set(method.layers) <= set(range(model.hidden_layers)):
            reason = f"this model's hidden layers are 0 to {model.hidden_layers - 1}"
            raise Refusal("regularizer.layers", list(method.layers), reason)
        if model.built_in and not is_stored(info):
            _check_memory(self)
        return self


def _needs_layers(method: RegularizerSpec) -> bool:
    plugin = method.plugin()
    return isinstance(plugin, Regularizer) and not takes_context(plugin)


def _check_memory(spec: RunSpec) -> None:
    """By the floats that the torch engine holds, named by the key that drives each part."""
    model, train, classes = spec.model, spec.task.sizes[0], spec.task.shape.classes
    train = min(train, spec.optimizer.batch_size or train)
    inner = model.width if model.single else model.feedforward
    attention = 4 * model.width if "heads" not in model.unused() else 0
    weights = model.width * (model.depth * (attention + 2 * inner) + 2 * classes)
    parts = {
        "activations": 2 * train * model.depth * (8 * model.width + 2 * inner),
        "logits": 3 * train * classes,  # with their log-probabilities and their gradient
        "weights": 10 * weights,  # with their gradient, two moments, and copies on the way out
    }
    if sum(parts.values()) <= limits.FLOATS:
        return
    sizes = ", ".join(f"{floats * 4 / 2**30:.1f} GB of {name}" for name, floats in parts.items())
    reason = f"a step on {train:,} examples would hold {sizes}; the limit is 8 GB"
    if max(parts, key=parts.__getitem__) == "logits":
        raise Refusal("task.train_fraction", spec.task.train_fraction, reason)
    raise Refusal("model.width", model.width, reason)


def without_added_keys(document: Document) -> Document:
    """A dumped spec as the first release would have dumped it, if that could express it."""
    for key, neutral in _ADDED_KEYS.items():
        *sections, leaf = key.split(".")
        table = document
        for section in sections:
            table = table.get(section) or {}
        if table.get(leaf, neutral) == neutral:
            table.pop(leaf, None)
    return document


def identity(spec: RunSpec) -> Document:
    """What decides a run's curve, and so its hash."""
    document = without_added_keys(
        spec.model_dump(mode="json", exclude_none=True, exclude=_UNHASHED)
    )
    for section in spec.plugins:
        if (text := section.own_text) is not None:
            named = {section.REGISTRY.key: section.short_name, "source": source_digest(text)}
            document[section.REGISTRY.section] |= named
    if spec.regularizer and spec.regularizer.layers == tuple(range(spec.model.hidden_layers)):
        del document["regularizer"]["layers"]
    return document


def _dependent_defaults(data: Mapping[str, Any]) -> Document:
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


def yardstick(spec: RunSpec) -> Document:
    """The settings that decide how a run is measured. Runs that differ in one do not compare."""
    return {
        "steps": spec.steps,
        "eval_every": spec.eval_every,
        "task.validation_fraction": spec.task.validation_fraction,
    } | {f"grok.{key}": value for key, value in spec.grok}


def penalised_layers(spec: RunSpec) -> tuple[int, ...]:
    chosen = spec.regularizer and spec.regularizer.layers
    return chosen or tuple(range(spec.model.hidden_layers))


def layers_with_a_tail(spec: RunSpec) -> tuple[int, ...]:
    """The layers on which GeomDR acts. The MLP's h₀ is linear in two embeddings: with no more
    dimensions than d*, its penalty and gradient are exactly zero."""
    model, method, layers = spec.model, spec.regularizer, penalised_layers(spec)
    usual = model.kind == "mlp" and model.hidden is None
    if method and usual and 2 * model.embedding <= method.d_star:
        return tuple(layer for layer in layers if layer > 0)
    return layers
