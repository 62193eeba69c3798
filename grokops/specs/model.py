"""The `[model]` section."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, JsonValue, ValidationInfo, field_validator, model_validator

from grokops.specs import limits
from grokops.specs.base import Float, Int, Refusal, is_stored, read_once
from grokops.specs.interfaces import Model
from grokops.specs.pluggable import Pluggable
from grokops.specs.registries import MODELS
from grokops.specs.weights import Weights, read_weights


class ModelSpec(Pluggable[Model]):
    REGISTRY = MODELS

    kind: str = Field(
        "transformer",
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
    def is_papers(self) -> bool:
        """One of the two that the native and batched engines know."""
        return self.kind in ("transformer", "mlp")

    @property
    def hidden_names(self) -> tuple[str, ...]:
        """The submodules whose outputs are its hidden layers."""
        if self.hidden is not None:
            return self.hidden
        patterns = self.built_in.hidden if self.built_in else ()
        names = (name.replace("*", str(i)) for name in patterns for i in range(self.depth))
        return tuple(dict.fromkeys(names))

    @property
    def hidden_layers(self) -> int:
        return len(self.hidden_names)

    @property
    def rows_per_example(self) -> int:
        """In a hidden layer."""
        return 2 if self.kind == "transformer" else 1

    @property
    def single(self) -> bool:
        """Whether its blocks have one matrix each."""
        return self.kind == "mlp" and self.block.endswith("single")

    def unused(self) -> dict[str, str]:
        single = {"feedforward": "blocks with two matrices"} if self.single else {}
        return super().unused() | single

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
