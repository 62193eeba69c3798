"""⊥Grad (Prieto et al., arXiv:2501.04697): keep the gradient from merely scaling the weights."""

from torch import Tensor

from grokops.specs.interfaces import GradientTransform

TINY = 1e-30  # biases start at zero, and a gradient may lie wholly along its weight


class OrthoGrad(GradientTransform):
    """g⊥ = g − (w·g / w·w) w, rescaled to the norm of g."""

    def transform(self, weight: Tensor, grad: Tensor, state: dict[str, Tensor]) -> Tensor:
        w, g = weight.flatten(), grad.flatten()
        across = g - w * (w.dot(g) / (w.dot(w) + TINY))
        return (across * (g.dot(g).sqrt() / (across.dot(across).sqrt() + TINY))).view_as(grad)
