"""Egalitarian gradient descent, which moves equally fast along each singular direction."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from grokops.plugins.interfaces import Context, GradientTransform

# A singular value below this share of the largest is lost in a float32 gradient's rounding.
_NOISE = 1e-6


class EGD(GradientTransform):
    """A matrix's gradient G = U S Vᵀ becomes U Vᵀ = (G Gᵀ)^(−1/2) G.

    A singular value s below a floor becomes s / floor, so that noise is not scaled up to 1. The
    floor is `eps`, or a millionth of the largest singular value if that is more.
    """

    matrices: Literal["hidden", "all"] = Field(
        "hidden", description="The matrices that Muon would take, or all, with the embeddings."
    )
    eps: float = Field(1e-9, gt=0, description="A singular value s below this becomes s / eps.")

    def transform(  # type: ignore[override]
        self, weight: Tensor, grad: Tensor, state: dict[str, Tensor], context: Context
    ) -> Tensor:
        if self.matrices == "all":
            return equalised(grad, self.eps) if grad.ndim == 2 else grad
        if not context.hidden_matrices:
            raise ValueError("egd found no hidden linear layer; set its params.matrices to all")
        return equalised(grad, self.eps) if context.name in context.hidden_matrices else grad


def equalised(grad: Tensor, eps: float) -> Tensor:
    """Return U (S / max(S, floor)) Vᵀ, from the eigenvectors of the smaller of G Gᵀ and Gᵀ G.

    In float64 this takes about as long as a float32 SVD, which gets a real gradient's small
    singular directions wrong, and is quicker than a float64 SVD.
    """
    if grad.shape[0] > grad.shape[1]:
        return equalised(grad.T, eps).T
    g = grad.cpu().double()  # some devices have no float64
    gram = g @ g.T
    if not gram.trace().isfinite():
        return grad  # so that the run is found to have diverged, and does not fail here
    squares, u = torch.linalg.eigh(gram)
    s = squares.clamp_min(0).sqrt()
    floor = max(eps, _NOISE * s[-1].item())
    whitening: Tensor = (u / s.clamp_min(floor)) @ u.T  # (G Gᵀ)^(−1/2)
    return (whitening @ g).to(grad)
