"""The spec of one run, and the checks that span several of its sections."""

import math
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, Field, ValidationInfo, field_validator, model_validator

from grokops.plugins.interfaces import Frozen, Regularizer, takes_context
from grokops.plugins.script_classes import with_names
from grokops.specs import limits
from grokops.specs.base import Files, Int, Refusal, Seed, check_named_table, is_stored
from grokops.specs.changes import ChangeSpec, applied_to, check_groups
from grokops.specs.defaults import dependent_defaults, method_defaults
from grokops.specs.grok import GrokSpec, spelled_out, under_noise
from grokops.specs.hashing import hashed_settings
from grokops.specs.loss import LossSpec
from grokops.specs.memory import check_memory
from grokops.specs.method import GEOMDR, MethodSpec, method_section
from grokops.specs.model import ModelSpec
from grokops.specs.optimizer import OptimizerSpec
from grokops.specs.overrides import NO_METHOD, Document, digest, flatten, override
from grokops.specs.pluggable import Pluggable
from grokops.specs.probe import ProbeSpec, TraceSpec
from grokops.specs.task import TaskSpec
from grokops.specs.validation import validate

_AUTO_BATCH = 512


class RunSpec(Frozen):
    """One training run. Sections may be given as dicts; the defaults are the paper's."""

    name: str | None = Field(
        None, min_length=1, max_length=200, description="The run's name in MLflow."
    )
    seed: Seed = Field(0, description="Seeds the initial weights, the minibatches and dropout.")
    steps: Int = Field(
        200_000,
        ge=0,
        le=limits.STEPS,
        description="The budget. MLP: 500,000. 0 scores the weights as they are.",
    )
    eval_every: Int = Field(100, ge=1, le=limits.STEPS, description="Steps between evaluations.")
    replica: Int = Field(
        0, ge=0, description="Raise it to train a run again instead of reusing it."
    )
    task: TaskSpec = Field(TaskSpec(), description="What is learnt.")
    model: ModelSpec = Field(ModelSpec(), description="What learns it.")
    optimizer: OptimizerSpec = Field(OptimizerSpec(), description="How the weights are updated.")
    loss: LossSpec = Field(LossSpec(), description="What is lowered.")
    regularizer: MethodSpec | None = Field(None, description="Absent: the baseline.")
    methods: dict[str, MethodSpec] = Field(
        {},
        description="By name: further methods, with the keys of `regularizer`. That applies first, "
        "then these in the order of their names.",
    )
    grok: GrokSpec = Field(GrokSpec(), description="How outcomes are read off the curve.")
    changes: dict[str, ChangeSpec] = Field({}, description="By name: what changes during the run.")
    trace: TraceSpec = Field(TraceSpec(), description="Weights kept along the way.")
    probes: tuple[ProbeSpec, ...] = Field(
        (), description="Measured at each step of the trace; without one, at each evaluation."
    )

    @property
    def spec_hash(self) -> str:
        """The hash that identifies the curve. Runs with equal hashes are the same run."""
        return digest(hashed_settings(self))

    @property
    def examples_per_step(self) -> int:
        train = self.task.sizes[0]
        return min(train, self.optimizer.batch_size or train)

    @property
    def named_methods(self) -> dict[str, MethodSpec]:
        """The methods that the run starts with, by name, in the order in which they apply. The
        method in `regularizer` has the name ""."""
        first = {"": self.regularizer} if self.regularizer else {}
        return first | dict(sorted(self.methods.items()))

    @property
    def every_method(self) -> list[MethodSpec]:
        """The methods that the run starts with, followed by the methods that its changes set."""
        brought = (self.changes[name].method for name in sorted(self.changes))
        return [*self.named_methods.values(), *filter(None, brought)]

    @property
    def plugins(self) -> list[Pluggable[Any]]:
        """The sections whose plug-ins affect training. Probes are not among them."""
        return [self.task, self.model, *self.optimizer.every_kind, self.loss, *self.every_method]

    def __hash__(self) -> int:
        return hash((self.seed, self.task, self.model))

    @model_validator(mode="before")
    @classmethod
    def _complete(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, Mapping):
            return data
        data = {
            key: value.model_dump() if isinstance(value, BaseModel) else value
            for key, value in with_names(data).items()
        }
        if _is_switched_off(data.get("regularizer")):
            data["regularizer"] = None
        if isinstance(data.get("methods"), Mapping):
            data["methods"] = _completed_methods(data)
        if isinstance(data.setdefault("grok", {}), Mapping):
            rows = data.get("eval_every", cls.model_fields["eval_every"].default)
            data["grok"] = spelled_out(data["grok"], rows)
        if data.get("changes") and isinstance(data["changes"], Mapping) and not is_stored(info):
            data["changes"] = _resolved_changes(data, info)
        for key, default in dependent_defaults(data).items():
            given = data.setdefault(key, default)
            if isinstance(given, Mapping) and isinstance(default, dict):
                data[key] = default | dict(given)
        return data

    @field_validator("optimizer", mode="before")
    @classmethod
    def _count_the_batch(cls, optimizer: Any, info: ValidationInfo) -> Any:
        """Replace `batch_size = "auto"` with the number that the rule of Power et al. gives."""
        if isinstance(optimizer, Mapping) and optimizer.get("batch_size") == "auto":
            task = info.data.get("task", TaskSpec())  # absent if the task failed validation
            return {**optimizer, "batch_size": min(_AUTO_BATCH, math.ceil(task.sizes[0] / 2))}
        return optimizer

    @field_validator("grok", mode="before")
    @classmethod
    def _allow_for_noise(cls, grok: Any, info: ValidationInfo) -> Any:
        task = info.data.get("task", TaskSpec())
        return under_noise(grok) if task.label_noise and isinstance(grok, Mapping) else grok

    @model_validator(mode="after")
    def _check(self, info: ValidationInfo) -> Self:
        for name, method in self.named_methods.items():
            _check_method(self, method_section(name), method, is_new=not is_stored(info))
        _check_conditions(self)
        if len(names := [probe.short_name for probe in self.probes]) > len(set(names)):
            raise Refusal("probes", names, "a probe is repeated; each may appear once")
        if self.model.built_in and not is_stored(info):
            check_memory(self)
        return self


def _is_switched_off(method: object) -> bool:
    return isinstance(method, Mapping) and str(method.get("kind", "")).lower() == NO_METHOD


def _completed_methods(data: Document) -> Document:
    methods = {}
    for name, given in data["methods"].items():
        check_named_table("methods", name, given)
        if not _is_switched_off(given):
            methods[name] = method_defaults(data, given) | dict(given)
    return methods


def _check_method(spec: RunSpec, section: str, method: MethodSpec, is_new: bool) -> None:
    model = spec.model
    if not model.hidden_layers and is_new and _needs_layers(method):
        reason = "a penalty acts on hidden layers; name their submodules in model.hidden"
        raise Refusal(f"{section}.kind", method.kind, reason)
    known_width = "width" not in model.unused() and model.hidden is None
    if method.is_geomdr and known_width and method.d_star >= model.width:
        reason = f"must be below model.width = {model.width}"
        raise Refusal(f"{section}.d_star", method.d_star, reason)
    if method.layers and not set(method.layers) <= set(range(model.hidden_layers)):
        reason = f"this model's hidden layers are 0 to {model.hidden_layers - 1}"
        raise Refusal(f"{section}.layers", list(method.layers), reason)
    drawn = method.sample_size(spec.examples_per_step)
    if method.sample < 1 and drawn * model.traits.rows_per_example <= method.d_star + 1:
        reason = (
            f"that is {drawn} example(s) a step, which lie within d* = {method.d_star} "
            "directions, so that the penalty would always be zero"
        )
        raise Refusal(f"{section}.sample", method.sample, reason)


def _resolved_changes(data: Document, info: ValidationInfo) -> dict[str, ChangeSpec]:
    """Validate each change by validating the run that results from it.

    A change is applied on top of the changes at earlier steps. If a method is set on a condition,
    the order is unknown, so each change is applied alone. The order of writing does not matter.
    """
    files = info.context if isinstance(info.context, Files) else None
    document = {key: value for key, value in data.items() if key not in ("changes", "probes")}
    unchanged = validate(RunSpec, document, files=files)
    changes = {}
    for name, given in data["changes"].items():
        check_named_table("changes", name, given)
        changes[name] = validate(ChangeSpec, {**given, "method": None}, f"changes.{name}.")
    check_groups(unchanged.optimizer, changes)
    timed = all(change.at is not None for change in changes.values() if change.sets_method)
    latest = (document.get("regularizer") or {}) if timed else _only_method(document, changes)
    for name in sorted(changes, key=lambda n: (changes[n].at is None, changes[n].at or 0, n)):
        changed = applied_to(document, (change := changes[name]).set, latest)
        after = validate(RunSpec, changed, f"changes.{name}.set.", files)
        resolved = flatten(after.model_dump(mode="json", include={"optimizer", "regularizer"}))
        values = {key: resolved.get(key, value) for key, value in flatten(change.set).items()}
        method = after.regularizer if change.sets_method else None
        if timed:
            document = changed if after.regularizer else changed | {"regularizer": None}
            latest = document["regularizer"] or latest
        changes[name] = change.model_copy(update={"set": override({}, values), "method": method})
    return changes


def _only_method(document: Document, changes: dict[str, ChangeSpec]) -> Document:
    """Return the method to which a change without a `kind` refers, whenever that change fires.
    Refuse such a change if several methods could be in force."""
    ordered = [changes[name] for name in sorted(changes)]
    given = [document.get("regularizer"), *(c.set["regularizer"] for c in ordered if c.names_kind)]
    methods: dict[str, Document] = {}
    for method in given:
        if isinstance(method, dict) and not _is_switched_off(method):
            methods.setdefault(str(method.get("kind", GEOMDR)), method)
    for name, change in sorted(changes.items()):
        if change.sets_method and not change.names_kind and len(methods) > 1:
            reason = f"needs a kind, as {' or '.join(methods)} may be in force when it fires"
            raise Refusal(f"changes.{name}.set.regularizer", change.set["regularizer"], reason)
    return next(iter(methods.values()), {})


def _check_conditions(spec: RunSpec) -> None:
    for name, change in spec.changes.items():
        metric = change.when.metric if change.when else ""
        layer = metric.partition("/layer")[2]
        if layer and int(layer) >= spec.model.hidden_layers:
            reason = f"this model has {spec.model.hidden_layers} hidden layers, counted from 0"
            raise Refusal(f"changes.{name}.when.metric", metric, reason)
        if metric.startswith("val/") and not spec.task.has_validation:
            raise Refusal(f"changes.{name}.when.metric", metric, "needs task.validation_fraction")
        split, _, score = metric.partition("/")
        if score in ("acc", "loss") and split not in (
            "train",
            "val",
            "test",
            *spec.task.named_sizes,
        ):
            raise Refusal(f"changes.{name}.when.metric", metric, f"the task has no split {split}")


def _needs_layers(method: MethodSpec) -> bool:
    plugin = method.plugin()
    return isinstance(plugin, Regularizer) and not takes_context(plugin)


def yardstick(spec: RunSpec) -> Document:
    """Return the settings that decide how a run is measured. Comparable runs agree on them all."""
    return {
        "eval_every": spec.eval_every,
        "task.validation_fraction": spec.task.validation_fraction,
    } | {f"grok.{key}": value for key, value in spec.grok}


def penalised_layers(model: ModelSpec, method: MethodSpec) -> tuple[int, ...]:
    return method.layers or tuple(range(model.hidden_layers))


def layers_with_a_tail(model: ModelSpec, method: MethodSpec) -> tuple[int, ...]:
    """Return the layers on which GeomDR acts. A layer of rank at most d* has no tail."""
    layers = penalised_layers(model, method)
    rank = model.traits.first_layer_rank(model) if model.hidden is None else None
    if rank is not None and rank <= method.d_star:
        return tuple(layer for layer in layers if layer > 0)
    return layers
