"""The built-in methods that change the gradient."""

from pydantic import Field
from torch import Tensor

from grokops.plugins.interfaces import GradientTransform


class Grokfast(GradientTransform):
    """h ← αh + (1 − α)g, starting at the first g; the optimiser sees g + gain · h."""

    alpha: float = Field(0.98, ge=0, lt=1, description="Decay of the moving average.")
    gain: float = Field(2.0, ge=0, description="Weight of the moving average (the paper's λ).")

    def transform(self, weight: Tensor, grad: Tensor, state: dict[str, Tensor]) -> Tensor:
        state["average"] = state.get("average", grad).lerp(grad, 1 - self.alpha)
        return grad.add(state["average"], alpha=self.gain)


# This avoids dividing by zero: biases start at zero, and a gradient may be parallel to its weight.
TINY = 1e-30


class OrthoGrad(GradientTransform):
    """g⊥ = g − (w·g / w·w) w, rescaled to the norm of g."""

    def transform(self, weight: Tensor, grad: Tensor, state: dict[str, Tensor]) -> Tensor:
        w, g = weight.flatten(), grad.flatten()
        across = g - w * (w.dot(g) / (w.dot(w) + TINY))
        return (across * (g.dot(g).sqrt() / (across.dot(across).sqrt() + TINY))).view_as(grad)
