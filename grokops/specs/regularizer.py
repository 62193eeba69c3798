"""The `[regularizer]` section: the method under study, and its schedule."""

import math
from typing import Any, Literal, Self

from pydantic import Field, JsonValue, ValidationInfo, field_validator, model_validator

from grokops.specs import limits
from grokops.specs.base import Float, Int, Refusal, Section, is_stored, read_once
from grokops.specs.messages import validate
from grokops.specs.methods import BUILT_IN, Method, method_class, read_source


class RegularizerSpec(Section):
    kind: str = Field(
        "geomdr",
        description="`geomdr`, `grokfast`, `orthograd`, your own as `file.py:Class` or "
        "`module:Class`, or `none` for the baseline.",
    )
    d_star: Int = Field(
        4, ge=0, description="GeomDR's d*: the leading eigenvalues left alone. MLP: 16."
    )
    normalize: bool = Field(
        False,
        description="GeomDR on the tail's share of the variance, which shrinking cannot lower.",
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
    ramp_shape: Literal["linear", "cosine"] = Field("linear", description="How λ rises.")
    layers: tuple[Int, ...] | None = Field(
        None, min_length=1, description="The hidden layers penalised, counted from 0. Absent: all."
    )
    params: dict[str, JsonValue] = Field({}, description="The parameters of any kind but `geomdr`.")
    source: str | None = Field(None, description="Filled in from your method's file.", repr=False)

    @property
    def arm(self) -> str:
        """The method's name, without its file."""
        return self.kind.rpartition(":")[2]

    def strength(self, step: int) -> float:
        """λ(t), which weighs the update from step t to t + 1."""
        if step < self.start:
            return 0.0
        if step >= self.start + self.ramp:
            return self.lambda_max
        done = (step - self.start) / self.ramp
        if self.ramp_shape == "cosine":
            done = (1 - math.cos(math.pi * done)) / 2
        return self.lambda_max * done

    def method(self) -> Method | None:
        """The method as an object; None for GeomDR, which engines implement themselves."""
        if self.kind == "geomdr":
            return None
        return method_class(self.kind, self.source).model_validate(self.params)

    def unused(self) -> dict[str, str]:
        if self.kind == "geomdr":
            return {"params": "kinds other than geomdr", "source": "your own method"}
        return dict.fromkeys(
            ("d_star", "normalize"), "geomdr; other methods take regularizer.params"
        )

    @model_validator(mode="after")
    def _normalised_spares_something(self) -> Self:
        if self.normalize and self.d_star == 0:
            reason = (
                "with normalize = true the tail is then all the variance, a share of 1 for ever"
            )
            raise Refusal("d_star", self.d_star, reason)
        return self

    @field_validator("layers")
    @classmethod
    def _as_set(cls, layers: tuple[int, ...] | None) -> tuple[int, ...] | None:
        return layers and tuple(sorted(set(layers)))

    @model_validator(mode="before")
    @classmethod
    def _resolve_method(cls, data: Any, info: ValidationInfo) -> Any:
        kind = data.get("kind", "geomdr") if isinstance(data, dict) else "geomdr"
        if kind == "geomdr" or not isinstance(kind, str) or is_stored(info):
            return data
        if kind not in BUILT_IN and ":" not in kind:
            allowed = f"none, geomdr, {', '.join(BUILT_IN)}, file.py:Class or module:Class"
            raise Refusal("kind", kind, f"should be {allowed}")
        try:
            source = (
                None if kind in BUILT_IN else read_once(info, read_source, kind.rpartition(":")[0])
            )
            model = method_class(kind, source)
        except SystemExit:
            reason = 'its file calls sys.exit(); put that under if __name__ == "__main__"'
            raise Refusal("kind", kind, reason) from None
        except Exception as error:  # the user's file may raise anything
            raise Refusal("kind", kind, f"{type(error).__name__}: {error}") from None
        if model.__abstractmethods__:
            raise Refusal("kind", kind, f"does not define {', '.join(model.__abstractmethods__)}")
        if data.get("layers") is not None and not hasattr(model, "penalty"):
            raise Refusal("layers", data["layers"], "applies only to penalties on hidden layers")
        for key in data.keys() & (model.model_fields.keys() - cls.model_fields.keys()):
            raise Refusal(key, data[key], f"unknown key; did you mean regularizer.params.{key}?")
        params = validate(model, data.get("params", {}), "regularizer.params.")
        return data | {"params": params.model_dump(mode="json", by_alias=True), "source": source}
