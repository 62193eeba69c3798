"""How many directions a layer's representations use."""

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
