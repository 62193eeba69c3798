"""The `[optimizer]` section."""

from typing import Annotated, Literal

from pydantic import Field

from grokops.specs.base import Float, Section

Beta = Annotated[Float, Field(ge=0, lt=1)]


class OptimizerSpec(Section):
    kind: Literal["adamw", "muon"] = Field(
        "adamw", description="`muon` takes the blocks' matrices, and leaves the rest to AdamW."
    )
    lr: Float = Field(1e-3, gt=0, description="Learning rate. Transformer on `perm` tasks: 3e-4.")
    weight_decay: Float = Field(
        0.1, ge=0, description="Decoupled, on every parameter. Transformer on `perm` tasks: 1.0."
    )
    betas: tuple[Beta, Beta] = Field((0.9, 0.999), description="AdamW's moment decays.")
    eps: Float = Field(1e-8, gt=0, description="AdamW's ε.")
    momentum: Beta = Field(0.95, description="Muon's momentum.")
    clip_norm: Float | None = Field(
        None, gt=0, description="Clips the whole gradient to this norm. Absent: no clipping."
    )

    def unused(self) -> dict[str, str]:
        return {} if self.kind == "muon" else {"momentum": "muon"}
