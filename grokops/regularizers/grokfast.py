"""Grokfast (Lee et al., arXiv:2405.20233): amplify the gradient's slow component."""

from pydantic import Field
from torch import Tensor

from grokops.specs.interfaces import GradientTransform


class Grokfast(GradientTransform):
    """h ← αh + (1 − α)g, starting at the first g; the optimiser sees g + gain · h."""

    alpha: float = Field(0.98, ge=0, lt=1, description="Decay of the moving average.")
    gain: float = Field(2.0, ge=0, description="Weight of the moving average (the paper's λ).")

    def transform(self, weight: Tensor, grad: Tensor, state: dict[str, Tensor]) -> Tensor:
        state["average"] = state.get("average", grad).lerp(grad, 1 - self.alpha)
        return grad.add(state["average"], alpha=self.gain)
