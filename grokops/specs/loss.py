"""The `[loss]` section."""

from typing import Literal

from pydantic import Field

from grokops.specs.interfaces import Loss
from grokops.specs.pluggable import Pluggable
from grokops.specs.registries import LOSSES


class LossSpec(Pluggable[Loss]):
    REGISTRY = LOSSES

    kind: Literal["softmax", "stablemax"] = Field(
        "softmax", description="What turns logits into probabilities for the cross-entropy."
    )
    dtype: Literal["float32", "float64"] = Field(
        "float32",
        description="Precision of the loss alone; the network stays in float32. In float32 the "
        "label's gradient rounds to zero at losses near 1e-7.",
    )
