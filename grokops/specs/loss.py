"""The `[loss]` section."""

from typing import Any, Literal

from pydantic import Field, JsonValue, model_validator

from grokops.plugins.interfaces import Loss
from grokops.plugins.registries import LOSSES
from grokops.specs.pluggable import Pluggable


class LossSpec(Pluggable[Loss]):
    REGISTRY = LOSSES

    kind: str = Field(
        "softmax",
        description="Cross-entropy under `softmax` or `stablemax`; `mse`, `hinge`, or your own as "
        "`file.py:Class`.",
    )
    dtype: Literal["float32", "float64"] = Field(
        "float32",
        description="Precision of the loss alone; the network stays in float32. In float32 the "
        "label's gradient rounds to zero at losses near 1e-7. `stablemax`: float64.",
    )
    params: dict[str, JsonValue] = Field({}, description="The parameters of your own loss.")
    source: str | None = Field(None, description="Filled in from its file.", repr=False)

    @model_validator(mode="before")
    @classmethod
    def _stablemax_in_float64(cls, data: Any) -> Any:
        """Default to float64 for StableMax, as its authors do. In float32 its gradient is zero at
        logits of 1e5."""
        if isinstance(data, dict) and data.get("kind") == "stablemax":
            return {"dtype": "float64"} | data
        return data
