"""How many directions a layer's representations use."""

from collections.abc import Sequence

import torch
from torch import Tensor


def spectrum(covariances: Tensor) -> Tensor:
    """Eigenvalues μ₁ ≥ … ≥ μ_d ≥ 0, in float64 on the CPU (Apple's GPUs have no float64)."""
    values: Tensor = torch.linalg.eigvalsh(covariances.cpu().double())
    return values.flip(-1).clamp_min(0)


def effective_dimension(values: Tensor) -> Tensor:
    """The participation ratio (Σμ)² / Σμ²; 0 for a layer without variance."""
    return (values.sum(-1).square() / values.square().sum(-1)).nan_to_num()


def entropy_rank(values: Tensor) -> Tensor:
    """exp(−Σ pᵢ ln pᵢ), with pᵢ = μᵢ / Σμ; 0 for a layer without variance."""
    shares = values / values.sum(-1, keepdim=True)
    return (-torch.xlogy(shares, shares).sum(-1)).exp().nan_to_num()


def spectra_of(layers: Sequence[Tensor], runs: int) -> Tensor:
    """Covariances (runs, width, width) → (runs, layers, the largest width), filled up with zeros.
    NaN for a layer that has diverged."""
    widest = max((layer.shape[-1] for layer in layers), default=0)
    values = torch.zeros(runs, len(layers), widest, dtype=torch.float64)
    for i, layer in enumerate(map(Tensor.cpu, layers)):
        finite = layer.isfinite().all(-1, keepdim=True).all(-2, keepdim=True)
        found = spectrum(layer.where(finite, 0)).where(finite[..., 0], torch.nan)
        values[:, i, : layer.shape[-1]] = found
    return values
