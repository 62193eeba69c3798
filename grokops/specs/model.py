"""The `[model]` section."""

import functools
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, JsonValue, ValidationInfo, field_validator, model_validator

from grokops.plugins.interfaces import Model
from grokops.plugins.registries import MODELS
from grokops.specs import limits
from grokops.specs.base import Float, Int, Refusal, is_stored, read_once
from grokops.specs.overrides import Document
from grokops.specs.pluggable import Pluggable
from grokops.specs.weights import Weights, read_weights


class ModelTraits:
    """The facts about a kind of model that are known without building it.

    The defaults suit most models. A model that differs names a subclass in its registry entry.
    """

    noun: str | None = None  # starts a sentence, as in "An MLP"; if None, the kind is used
    is_papers = False  # True for the paper's two models
    rows_per_example = 1  # the rows that one example gives in a hidden layer

    def run_defaults(self, given: Mapping[str, Any], permutes: bool) -> Document:
        """Return the run's defaults that differ for this model. `given` is the `[model]` table."""
        return {}

    def geomdr_defaults(self) -> Document:
        return {"start": 1000, "ramp": 1000}

    def unused(self, given: Mapping[str, Any]) -> dict[str, str]:
        """Return the keys that the `given` settings make meaningless, and where each applies."""
        return {}

    def first_layer_rank(self, model: "ModelSpec") -> int | None:
        """Return a bound on the first hidden layer's rank, or None if the width is the only one."""
        return None


@functools.cache
def traits_of(kind: str) -> ModelTraits:
    built_in = MODELS.built_in.get(kind)
    traits: ModelTraits = (
        pkgutil.resolve_name(built_in.traits)() if built_in and built_in.traits else ModelTraits()
    )
    return traits


class ModelSpec(Pluggable[Model]):
    REGISTRY = MODELS

    kind: str = Field(
        MODELS.default,
        description="The paper's `transformer` or `mlp`; `decoder`, `quadratic`, `relu`, or your "
        "own as `file.py:Class`.",
    )
    width: Int = Field(
        32,
        ge=2,
        le=limits.WIDTH,
        description="Hidden width; 64 on `perm` tasks. MLP: 128, and 256 on `perm` tasks.",
    )
    depth: Int = Field(
        2,
        ge=1,
        le=limits.DEPTH,
        description="Layers; 3 on `perm` tasks. MLP: its residual blocks, 3.",
    )
    heads: Int = Field(4, ge=1, description="Attention heads.")
    feedforward: Int = Field(
        64,
        ge=1,
        le=limits.FEEDFORWARD,
        description="Inner width of a two-matrix block. On `perm` tasks 128; MLP: its width.",
    )
    input: Literal["gelu-norm", "linear"] = Field(
        "gelu-norm",
        description="The MLP's h₀: LayerNorm(GELU(W z₀ + b)), or W z₀ + b alone.",
    )
    block: Literal["pre", "pre-single", "post", "post-single"] = Field(
        "post-single",
        description="The MLP's block: LayerNorm first or last, and two matrices or one.",
    )
    embedding: Int = Field(
        8, ge=1, le=limits.WIDTH, description="The MLP's embedding width; 16 on `perm` tasks."
    )
    position_std: Float = Field(
        0.02, ge=0, description="Standard deviation of the Transformer's initial positions."
    )
    init_scale: Float = Field(1.0, gt=0, description="Multiplies every initial parameter.")
    hidden: tuple[str, ...] | None = Field(
        None,
        description="The submodules whose outputs are the hidden layers, deepest last. Absent: a "
        "built-in model's own, or none.",
    )
    weights: str | None = Field(
        None,
        description="A safetensors file or a `torch.save` state dict to start from, with some or "
        "all of the model's tensors.",
    )
    loaded: Weights | None = Field(None, description="Filled in from `weights`.", repr=False)
    params: dict[str, JsonValue] = Field(
        {}, description="The parameters of `decoder`, or of your own model."
    )
    source: str | None = Field(None, description="Filled in from its file.", repr=False)

    @property
    def traits(self) -> ModelTraits:
        return traits_of(self.kind)

    @property
    def hidden_names(self) -> tuple[str, ...]:
        """The names of the submodules whose outputs are the model's hidden layers."""
        if self.hidden is not None:
            return self.hidden
        patterns = self.built_in.hidden if self.built_in else ()
        names = (name.replace("*", str(i)) for name in patterns for i in range(self.depth))
        return tuple(dict.fromkeys(names))

    @property
    def hidden_layers(self) -> int:
        return len(self.hidden_names)

    def unused(self) -> dict[str, str]:
        return super().unused() | self.traits.unused(vars(self))

    @model_validator(mode="before")
    @classmethod
    def _read_weights(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, dict) or is_stored(info):
            return data
        if not isinstance(data.get("weights"), str | Path):
            return data | {"loaded": None}
        path = Path(data["weights"]).expanduser()
        return data | {"weights": str(path), "loaded": read_once(info, read_weights, path)}

    @field_validator("hidden")
    @classmethod
    def _each_once(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if names and len(set(names)) < len(names):
            raise ValueError("a layer is repeated; each may appear once")
        return names

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if "heads" not in self.unused() and self.width % self.heads:
            divisors = [str(k) for k in range(1, self.width + 1) if self.width % k == 0]
            reason = f"must divide model.width = {self.width}: one of {', '.join(divisors)}"
            raise Refusal("heads", self.heads, reason)
        return self
