"""The covariance of a layer's representations, and the subspace that GeomDR leaves alone."""

from collections.abc import Callable

import torch
from torch import Tensor

# 6 × 8 rounds of purification are as exact as a float32 covariance lets the projector be.
_CALLS, _ROUNDS = 6, 8


def centre(hidden: Tensor) -> Tensor:
    return hidden - hidden.mean(dim=-2, keepdim=True)


def covariance(centred: Tensor) -> Tensor:
    """Hᵀ H / (n − 1) of centred rows H: (..., n, d) → (..., d, d)."""
    return centred.mT @ centred / max(centred.shape[-2] - 1, 1)


def purify(x: Tensor, rank: Tensor) -> Tensor:
    """A few rounds of trace-correcting purification, on (m, d, d) with spectra in [0, 1].

    X² pushes eigenvalues towards 0 and 2X − X² towards 1, both keeping their order. Taking
    whichever brings the trace nearer to `rank`, (m,), in the end leaves `rank` ones.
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
    """U Uᵀ for the top `rank` eigenvectors U, by matrix products alone: (m, d, d), (m,).

    Unlike `eigh` this never waits for a GPU's host. Eigenvalues tied across the cut share the
    remaining weight, which is a valid subgradient. `purify` may be a compiled copy of the above.
    It stays in the input's precision, as consumer GPUs do float64 at 1/64 of their float32 rate.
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
