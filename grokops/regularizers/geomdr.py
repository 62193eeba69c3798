"""GeomDR (Kazanskii, arXiv:2607.11666): penalise the variance outside d* leading directions."""

import operator
from typing import Any

import torch
from torch import Tensor

from grokops.geometry import centre, covariance
from grokops.specs.interfaces import Regularizer


class GeomDR(Regularizer):
    d_star: int
    normalize: bool
    sample: float  # the engine draws the sample, and hands over only its rows

    def penalty(self, hidden: list[Tensor], state: dict[str, Tensor]) -> Tensor:
        tails = (geomdr_penalty(rows, self.d_star, normalize=self.normalize) for rows in hidden)
        return sum(tails, torch.zeros(()))


def geomdr_penalty(hidden: Tensor, d_star: int, *, normalize: bool = False) -> Tensor:
    """Σ μᵢ over i > d*, where μ₁ ≥ … ≥ μ_d are the eigenvalues of the covariance of `hidden`.

    With `normalize` it is divided by Σ μᵢ over all i, and is 0 for a layer without variance.
    The last dimension holds the features, and all others together the rows. The result is a
    scalar in float64 for float64 input, else in float32, also under autocast. It can be
    differentiated once.
    """
    if not isinstance(hidden, Tensor):
        raise TypeError("hidden must be one layer's tensor; for several, sum their penalties")
    if hidden.ndim < 2 or not hidden.is_floating_point() or hidden.numel() == 0:
        raise ValueError(
            f"hidden must be floats of shape (..., rows, features), not {hidden.dtype} "
            f"of shape {tuple(hidden.shape)}"
        )
    if not 0 <= operator.index(d_star) < hidden.shape[-1]:
        raise ValueError(f"d_star = {d_star} must be from 0 to below the width, {hidden.shape[-1]}")
    rows = hidden.flatten(0, -2).to(torch.promote_types(hidden.dtype, torch.float32))
    with torch.autocast(hidden.device.type, enabled=False):
        penalty: Tensor = _TailVariance.apply(rows, d_star, normalize)
    return penalty


class _TailVariance(torch.autograd.Function):
    """The gradient is 2 / (n − 1) · (H − mean)(I − U Uᵀ), U being the top d* eigenvectors. That of
    the share s of the variance V is 2 / ((n − 1) V) · (H − mean)((1 − s) I − U Uᵀ).

    Written out, because that is cheaper than autograd's way through the covariance, and because
    differentiating eigenvectors gives NaN at the repeated eigenvalues that the MLP has.
    """

    @staticmethod
    def forward(ctx: Any, rows: Tensor, d_star: int, normalize: bool) -> Tensor:
        centred = centre(rows)
        matrix = covariance(centred).cpu().double()
        tail = len(matrix) - d_star
        if matrix.isfinite().all():
            values, vectors = torch.linalg.eigh(matrix)  # ascending
        else:  # a diverging run yields NaN, where eigh would raise
            values, vectors = matrix[0] * torch.nan, matrix * torch.nan
        ctx.save_for_backward(centred, vectors[:, tail:].to(rows))
        penalty: Tensor = values[:tail].sum().clamp_min(0)
        ctx.factor, ctx.kept = 1.0, 1.0
        if normalize:
            variance = float(matrix.trace())
            ctx.factor = 1 / variance if variance else 0.0
            penalty = penalty * ctx.factor
            ctx.kept = 1 - float(penalty)
        return penalty.to(rows)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        centred, leading = ctx.saved_tensors
        scale = 2 * float(upstream) * ctx.factor / max(len(centred) - 1, 1)
        with torch.autocast(centred.device.type, enabled=False):
            along = centred @ leading
            gradient = torch.addmm(centred, along, leading.T, beta=scale * ctx.kept, alpha=-scale)
        return gradient, None, None
