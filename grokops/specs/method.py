"""The `[regularizer]` section, and each `[methods.NAME]`: a method, and its schedule."""

from typing import Any, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from grokops.plugins.interfaces import Method, Regularizer
from grokops.plugins.registries import METHODS
from grokops.specs import limits
from grokops.specs.base import Float, Int, Refusal
from grokops.specs.overrides import NO_METHOD, Document
from grokops.specs.pluggable import Pluggable

GEOMDR = "geomdr"


def method_section(name: str) -> str:
    """Return the spec's section for the method of this name. The empty name is `regularizer`."""
    return f"methods.{name}" if name else "regularizer"


def method_column(name: str, measure: str) -> str:
    """Return the curve's column for the `lambda` or the `penalty` of the method of this name."""
    return f"methods/{name}/{measure}" if name else f"reg/{measure}"


class MethodSpec(Pluggable[Method]):
    """A method, which is a penalty, a gradient transform or a constraint, and the schedule of λ."""

    REGISTRY = METHODS

    kind: str = Field(
        GEOMDR,
        description=f"`{'`, `'.join(METHODS.built_in)}`, your own as `file.py:Class` or "
        "`module:Class`, or `none` for the baseline.",
    )
    d_star: Int = Field(
        4, ge=0, description="GeomDR's d*: the leading eigenvalues left alone. MLP: 16."
    )
    normalize: bool = Field(
        False,
        description="GeomDR on the tail's share of the variance, which shrinking cannot lower.",
    )
    sample: Float = Field(
        1.0,
        gt=0,
        le=1,
        description="The share of a step's examples from which GeomDR takes its covariance. They "
        "are drawn anew at each step.",
    )
    lambda_max: Float = Field(1.0, ge=0, description="The strength λ after the ramp.")
    start: Int = Field(
        0,
        ge=0,
        le=limits.STEPS,
        description="t_s, the step where the ramp begins; it may lie beyond the budget. "
        "GeomDR: 1000, on the MLP 2000.",
    )
    ramp: Int = Field(
        0,
        ge=0,
        le=limits.STEPS,
        description="Steps that λ takes to reach `lambda_max`. GeomDR: 1000, on the MLP 333.",
    )
    ramp_shape: Literal["linear", "cosine"] = Field("cosine", description="How λ rises.")
    layers: tuple[Int, ...] | None = Field(
        None, min_length=1, description="The hidden layers penalised, counted from 0. Absent: all."
    )
    params: dict[str, JsonValue] = Field({}, description="The parameters of any kind but `geomdr`.")
    source: str | None = Field(None, description="Filled in from your method's file.", repr=False)

    @property
    def is_geomdr(self) -> bool:
        """Whether this is GeomDR, the only method that the engines compute themselves, and the only
        one whose penalty can be computed from a spectrum."""
        return self.kind == GEOMDR

    def sample_size(self, examples: int) -> int:
        """Return how many of a step's examples are drawn for the covariance."""
        return round(self.sample * examples)

    @classmethod
    def _choices(cls) -> list[str]:
        return [NO_METHOD, *super()._choices()]

    @classmethod
    def _checked_params(cls, plugin: Any, data: Document, which: str) -> Document:
        if data.get("layers") is not None and not issubclass(plugin, Regularizer):
            raise Refusal("layers", data["layers"], "applies only to penalties on hidden layers")
        return super()._checked_params(plugin, data, which)

    @model_validator(mode="after")
    def _normalised_spares_something(self) -> Self:
        if self.normalize and self.d_star == 0:
            reason = "with normalize = true the tail is then all the variance, so its share stays 1"
            raise Refusal("d_star", self.d_star, reason)
        return self

    @field_validator("layers")
    @classmethod
    def _as_set(cls, layers: tuple[int, ...] | None) -> tuple[int, ...] | None:
        return layers and tuple(sorted(set(layers)))
