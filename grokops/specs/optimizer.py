"""The `[optimizer]` section."""

# This has the effect of `lazy import`, which Python 3.12 cannot read.
__lazy_modules__ = ["torch.optim"]

import importlib
import inspect
import sys
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, ValidationInfo, model_validator
from torch.optim import Optimizer

from grokops.plugins.interfaces import Frozen
from grokops.plugins.loader import is_trusted, plugin_class
from grokops.plugins.local_imports import installed_packages
from grokops.plugins.registries import OPTIMIZERS
from grokops.specs import limits
from grokops.specs.base import Files, Float, Int, Refusal, check_named_table, is_stored
from grokops.specs.overrides import Document, override
from grokops.specs.pluggable import Pluggable
from grokops.specs.validation import validate

Beta = Annotated[Float, Field(ge=0, lt=1)]
DECOUPLED = ("adamw", "muon")  # the kinds whose weight decay is decoupled from the gradient
_SECTION_KEYS = ("lr", "weight_decay")  # every optimiser takes these from its section


class GroupSpec(Frozen):
    """One of `[optimizer.groups]`: some parameters, and the settings in which they differ."""

    match: tuple[str, ...] = Field(
        min_length=1, description="The group's parameters, as patterns like those of `no_decay`."
    )
    lr: Float | None = Field(
        None, ge=0, description="Its learning rate; 0 freezes it. Absent: the run's."
    )
    weight_decay: Float | None = Field(
        None,
        ge=0,
        description="Absent: the run's. With another `kind` it is 0, unless the two are `adamw` "
        "and `muon`.",
    )
    kind: str | None = Field(
        None, description="An optimiser for this group alone. Absent: it shares the run's."
    )
    params: dict[str, JsonValue] = Field(
        {}, description="The optimiser's other settings, such as `betas` or `momentum`."
    )
    source: str | None = Field(None, description="Filled in from its file.", repr=False)


class OptimizerSpec(Pluggable[None]):
    REGISTRY = OPTIMIZERS

    kind: str = Field(
        "adamw",
        description="`adamw`, `adam`, `sgd`, or any torch optimiser as `module:Class` or "
        "`file.py:Class`. `muon` takes the hidden matrices, and leaves the rest to AdamW.",
    )
    lr: Float = Field(1e-3, gt=0, description="Learning rate. Transformer on `perm` tasks: 3e-4.")
    weight_decay: Float = Field(
        0.1,
        ge=0,
        description="As the optimiser applies it. Transformer on `perm` tasks: 1.0. "
        "Other kinds than `adamw` and `muon`: 0.",
    )
    betas: tuple[Beta, Beta] = Field((0.9, 0.999), description="Adam's moment decays.")
    eps: Float = Field(1e-8, gt=0, description="Adam's ε.")
    momentum: Beta = Field(0.95, description="Muon's momentum. `sgd`: 0.")
    clip_norm: Float | None = Field(
        None, gt=0, description="Clips the whole gradient to this norm. Absent: no clipping."
    )
    batch_size: Int | None = Field(
        None,
        ge=1,
        description="Examples a step. Absent: all. `auto`: 512, or half the train set if that is "
        "less.",
    )
    warmup: Int = Field(
        0, ge=0, le=limits.STEPS, description="Steps in which the learning rate rises to `lr`."
    )
    schedule: Literal["constant", "linear", "cosine"] = Field(
        "constant", description="How it then falls, to zero at `horizon`."
    )
    horizon: Int | None = Field(
        None, ge=1, le=limits.STEPS, description="The step at which a schedule ends."
    )
    no_decay: tuple[str, ...] = Field(
        (), description="Parameters spared from decay, as patterns such as `*.bias`."
    )
    groups: dict[str, GroupSpec] = Field(
        {}, description="By name: parameters with settings of their own."
    )
    params: dict[str, JsonValue] = Field({}, description="The parameters of a `module:Class`.")
    source: str | None = Field(None, description="Filled in from its file.", repr=False)

    @property
    def is_scheduled(self) -> bool:
        return self.warmup > 0 or self.schedule != "constant"

    @property
    def every_kind(self) -> list["OptimizerSpec"]:
        """This optimiser, followed by those of the groups that have a `kind`."""
        return [self, *(self.for_group(n) for n, group in self.groups.items() if group.kind)]

    def for_group(self, name: str) -> "OptimizerSpec":
        """Return this section with the group's settings in place of its own."""
        group, values = self.groups[name], dict[str, Any](groups={})
        if group.kind not in (None, self.kind):
            momentum = (
                0.0 if group.kind == "sgd" else OptimizerSpec.model_fields["momentum"].default
            )
            values |= {"kind": group.kind, "source": group.source, "params": {}}
            values["momentum"] = momentum
            if not (self.kind in DECOUPLED and group.kind in DECOUPLED):
                values["weight_decay"] = 0.0  # the same number would mean something else
        values |= group.model_dump(include=set(_SECTION_KEYS), exclude_none=True)
        spec = self.model_copy(update=values)
        for key, value in group.params.items():
            if key in _SECTION_KEYS:
                reason = f"did you mean optimizer.groups.{name}.{key}?"
                raise Refusal(f"groups.{name}.params.{key}", value, reason)
            if spec.built_in and key not in spec.built_in.keys:
                reason = f"{spec.kind} has only {', '.join(spec.built_in.keys)}"
                raise Refusal(f"groups.{name}.params.{key}", value, reason)
        if not spec.built_in:
            return spec.model_copy(update={"params": override(spec.params, group.params)})
        prefix = f"optimizer.groups.{name}.params."
        checked = validate(OptimizerSpec, {"kind": spec.kind, **group.params}, prefix)
        return spec.model_copy(update={key: getattr(checked, key) for key in group.params})

    def is_trusted(self, *, is_own: bool) -> bool:
        """Return whether this optimiser may run without the user's consent. Even an installed
        module needs trust, because importing it runs it, and an archive could name any module."""
        module = self.kind.rpartition(":")[0]
        if self.built_in or self.source is not None:
            return super().is_trusted(is_own=is_own)
        return (
            f"{module}.".startswith("torch.optim.")
            or module in sys.modules
            or is_trusted(self.kind, self.kind, is_own=False)
        )

    def torch_class(self) -> Any:
        return self._class(self.kind, self.own_text)

    @classmethod
    def _source(cls, where: str, info: ValidationInfo) -> str | None:
        """Return None for an installed package's optimiser, which is imported as torch's are."""
        installed = not where.endswith(".py") and where.partition(".")[0] in installed_packages()
        return None if installed else super()._source(where, info)

    @classmethod
    def _class(cls, which: str, source: str | None) -> Any:
        if source is not None:
            return plugin_class(which, source, (Optimizer,))
        built_in = OPTIMIZERS.built_in.get(which)
        module, _, name = (built_in.where if built_in else which).rpartition(":")
        found = getattr(importlib.import_module(module), name)
        if not (isinstance(found, type) and issubclass(found, Optimizer)):
            raise TypeError(f"{name} is not a torch.optim.Optimizer")
        return found

    @classmethod
    def _checked_params(cls, plugin: Any, data: Document, which: str) -> Any:
        """Refuse keys in the wrong place. The constructor checks the rest before training."""
        params, takes = data.get("params", {}), inspect.signature(plugin).parameters
        for key in data.keys() & takes.keys() - {*_SECTION_KEYS, "params"}:
            if key in ("betas", "eps", "momentum") or key not in cls.model_fields:
                raise Refusal(key, data[key], f"did you mean optimizer.params.{key}?")
        for key in params.keys() & set(_SECTION_KEYS) if isinstance(params, dict) else ():
            raise Refusal(f"params.{key}", params[key], f"did you mean optimizer.{key}?")
        return params

    @model_validator(mode="before")
    @classmethod
    def _resolve_groups(cls, data: Any, info: ValidationInfo) -> Any:
        """Check each new group, and complete it with the text of its own optimiser."""
        if is_stored(info) or not (
            isinstance(data, dict) and isinstance(data.get("groups"), Mapping)
        ):
            return data
        files, groups = info.context if isinstance(info.context, Files) else None, {}
        for name, given in data["groups"].items():
            check_named_table("groups", name, given)
            prefix = f"optimizer.groups.{name}."
            for key in given.keys() & {"betas", "eps", "momentum"}:
                reason = f"did you mean {prefix}params.{key}?"
                raise Refusal(f"groups.{name}.{key}", given[key], reason)
            group, source = validate(GroupSpec, given, prefix), None
            if group.kind is not None:
                source = validate(cls, {"kind": group.kind}, prefix, files).source
            groups[name] = group.model_copy(update={"source": source})
        return data | {"groups": groups}

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in self.groups:
            self.for_group(name)  # refuses params that the group's optimiser does not have
        if self.schedule == "constant" and self.horizon is not None:
            raise Refusal("horizon", self.horizon, "applies only to a linear or cosine schedule")
        if self.schedule != "constant" and (self.horizon or 0) <= self.warmup:
            reason = f"a {self.schedule} schedule needs a horizon above warmup = {self.warmup}"
            raise Refusal("horizon", self.horizon, reason)
        return self
