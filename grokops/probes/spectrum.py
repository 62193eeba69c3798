"""How many directions a layer's representations use."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

_THREADS = 8


def spectrum(covariances: Tensor) -> Tensor:
    """Return the eigenvalues μ₁ ≥ … ≥ μ_d ≥ 0 in float64, on the CPU as Apple's GPUs lack it."""
    values: Tensor = torch.linalg.eigvalsh(covariances.cpu().double())
    return values.flip(-1).clamp_min(0)


def effective_dimension(values: Tensor) -> Tensor:
    """Return the participation ratio (Σμ)² / Σμ², or 0 for a layer without variance."""
    return (values.sum(-1).square() / values.square().sum(-1)).nan_to_num()


def entropy_rank(values: Tensor) -> Tensor:
    """Return exp(−Σ pᵢ ln pᵢ) with pᵢ = μᵢ / Σμ, or 0 for a layer without variance."""
    shares = values / values.sum(-1, keepdim=True)
    return (-torch.xlogy(shares, shares).sum(-1)).exp().nan_to_num()


def spectra_of(layers: Sequence[Tensor], runs: int) -> Tensor:
    """Return the eigenvalues of each layer's covariances, (runs, width, width), padded with zeros
    to (runs, layers, the largest width). A layer that has diverged gets NaN."""
    widest = max((layer.shape[-1] for layer in layers), default=0)
    values = torch.zeros(runs, len(layers), widest, dtype=torch.float64)
    for i, layer in enumerate(map(Tensor.cpu, layers)):
        finite = layer.isfinite().all(-1, keepdim=True).all(-2, keepdim=True)
        found = _by_run(layer.where(finite, 0)).where(finite[..., 0], torch.nan)
        values[:, i, : layer.shape[-1]] = found
    return values


def _by_run(covariances: Tensor) -> Tensor:
    """Return each run's spectrum. A batch's are found in threads, as its GPU waits for them."""
    if len(covariances) == 1:
        return spectrum(covariances)
    with ThreadPoolExecutor(_THREADS) as threads:
        return torch.cat(list(threads.map(spectrum, covariances.chunk(_THREADS))))
