"""The `[optimizer]` section."""

# This has the effect of `lazy import`, which Python 3.12 cannot read.
__lazy_modules__ = ["torch.optim"]

import importlib
import inspect
import sys
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, ValidationInfo, model_validator
from torch.optim import Optimizer

from grokops.plugins.loader import is_trusted, plugin_class
from grokops.plugins.local_imports import installed_packages
from grokops.plugins.registries import OPTIMIZERS
from grokops.specs import limits
from grokops.specs.base import Float, Int, Refusal
from grokops.specs.overrides import Document
from grokops.specs.pluggable import Pluggable

Beta = Annotated[Float, Field(ge=0, lt=1)]
DECOUPLED = ("adamw", "muon")  # the kinds whose weight decay is decoupled from the gradient
_SECTION_KEYS = ("lr", "weight_decay")  # every optimiser takes these from its section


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
    params: dict[str, JsonValue] = Field({}, description="The parameters of a `module:Class`.")
    source: str | None = Field(None, description="Filled in from its file.", repr=False)

    @property
    def is_scheduled(self) -> bool:
        return self.warmup > 0 or self.schedule != "constant"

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

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.schedule == "constant" and self.horizon is not None:
            raise Refusal("horizon", self.horizon, "applies only to a linear or cosine schedule")
        if self.schedule != "constant" and (self.horizon or 0) <= self.warmup:
            reason = f"a {self.schedule} schedule needs a horizon above warmup = {self.warmup}"
            raise Refusal("horizon", self.horizon, reason)
        return self
