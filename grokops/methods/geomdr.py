"""GeomDR (Kazanskii, arXiv:2607.11666): penalise the variance outside d* leading directions."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from grokops.plugins.interfaces import Regularizer


class GeomDR(Regularizer):
    d_star: int
    normalize: bool
    sample: float  # the engine draws the sample, and hands over only its rows

    def penalty(self, hidden: list[Tensor], state: dict[str, Tensor]) -> Tensor:
        tails = (geomdr_penalty(rows, self.d_star, normalize=self.normalize) for rows in hidden)
        return sum(tails, torch.zeros(()))


def geomdr_penalty(hidden: Tensor, d_star: int, *, normalize: bool = False) -> Tensor:
    """Return Σ μᵢ over i > d*, where μ₁ ≥ … ≥ μ_d are the eigenvalues of `hidden`'s covariance.

    With `normalize`, the sum is divided by Σ μᵢ over all i, and is 0 for a layer without variance.
    The last dimension holds the features, and all the others together hold the rows. The result is
    a scalar: float64 for float64 input, and otherwise float32, even under autocast. It can be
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
    """The GeomDR penalty, with its gradient written out.

    For the top d* eigenvectors U, the gradient is 2 / (n − 1) · (H − mean)(I − U Uᵀ). When the
    penalty is a share s of the variance V, it is 2 / ((n − 1) V) · (H − mean)((1 − s) I − U Uᵀ).
    This is cheaper than autograd's way through the covariance. Also, differentiating
    eigenvectors gives NaN at the repeated eigenvalues that the MLP has.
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


# After 6 × 8 rounds of purification, the projector is as exact as a float32 covariance allows.
_CALLS, _ROUNDS = 6, 8


def centre(hidden: Tensor) -> Tensor:
    return hidden - hidden.mean(dim=-2, keepdim=True)


def covariance(centred: Tensor) -> Tensor:
    """Return Hᵀ H / (n − 1) for centred rows H: (..., n, d) → (..., d, d)."""
    return centred.mT @ centred / max(centred.shape[-2] - 1, 1)


def purify(x: Tensor, rank: Tensor) -> Tensor:
    """Apply a few rounds of trace-correcting purification to (m, d, d) with spectra in [0, 1].

    X² pushes eigenvalues towards 0 and 2X − X² towards 1, and both keep their order. Each round
    takes whichever brings the trace nearer to `rank`, (m,), until `rank` eigenvalues are 1.
    """
    identity = torch.eye(x.shape[-1], dtype=x.dtype, device=x.device)
    for _ in range(_ROUNDS):
        square = x @ x
        lowered = (square * identity).sum((1, 2))
        raised = 2 * (x * identity).sum((1, 2)) - lowered
        lower = (lowered - rank).abs() <= (raised - rank).abs()
        x = torch.where(lower[:, None, None], square, 2 * x - square)
    return x


def leading_projector(
    covariances: Tensor, rank: Tensor, purify: Callable[[Tensor, Tensor], Tensor] = purify
) -> Tensor:
    """Return U Uᵀ for the top `rank`, (m,), eigenvectors U of `covariances`, (m, d, d).

    This uses only matrix products so, unlike `eigh`, it never makes a GPU wait for its host.
    Eigenvalues tied across the cut share the remaining weight, which is a valid subgradient. The
    work stays in the input's precision, as consumer GPUs do float64 at 1/64 of their float32 rate.
    The argument `purify` may be a compiled copy of the function above.
    """
    tiny = torch.finfo(covariances.dtype).tiny
    x = covariances + covariances.mT
    x = x / x.abs().amax((1, 2), keepdim=True).clamp_min(tiny)  # so that the squares stay in range
    size = x.square().sum((1, 2), keepdim=True).sqrt().clamp_min(1)
    # Rounding can leave a zero eigenvalue just below 0, where 2X − X² would run away with it.
    x = x / size * 0.99 + 1e-5 * torch.eye(x.shape[-1], dtype=x.dtype, device=x.device)
    for _ in range(_CALLS):
        x = purify(x, rank)
    return x
