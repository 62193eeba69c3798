"""Muon's update, as `torch.optim.Muon` makes it with `adjust_lr_fn="match_rms_adamw"`."""

from collections.abc import Container, Mapping

import torch
from torch import Tensor

from grokops.specs.optimizer import OptimizerSpec

_ROUNDS, _A, _B, _C = 5, 3.4445, -4.775, 2.0315


def _rounded(x: Tensor) -> Tensor:
    return x.bfloat16().float()


def orthogonalised(x: Tensor) -> Tensor:
    """Move the singular values of each matrix, (count, rows ≤ columns), near to 1.

    Each round sets X to a X + (b G + c G²) X, where G = X Xᵀ. Muon rounds to bfloat16, and that
    shapes its update of a gradient of low rank. So the results are rounded likewise, but the
    products are in float32, which most processors multiply many times as fast.
    """
    x = _rounded(x)
    x = _rounded(x / _rounded(x.norm(dim=(1, 2), keepdim=True)).clamp_min(1e-7))
    for _ in range(_ROUNDS):
        gram = _rounded(x @ x.mT)
        factor = _rounded(torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C))
        x = _rounded(torch.baddbmm(x, factor, x, beta=_A))
    return x


def muon(
    weights: Mapping[str, Tensor],
    gradients: Mapping[str, Tensor],
    momenta: Mapping[str, Tensor],
    spec: OptimizerSpec,
    lr: float,
    spared: Container[str],
) -> None:
    """Update the matrices that `momenta` names in place. The `spared` ones have no weight decay."""
    by_shape: dict[torch.Size, list[tuple[Tensor, Tensor]]] = {}
    for name, momentum in momenta.items():
        weight, gradient = weights[name].detach(), gradients[name]
        ahead = gradient.lerp(momentum.lerp_(gradient, 1 - spec.momentum), spec.momentum)
        if name not in spared:
            weight.mul_(1 - lr * spec.weight_decay)
        if weight.shape[0] > weight.shape[1]:
            weight, ahead = weight.T, ahead.T
        by_shape.setdefault(weight.shape, []).append((weight, ahead))
    for shape, pairs in by_shape.items():
        updates = orthogonalised(torch.stack([ahead for _, ahead in pairs]))
        for (weight, _), update in zip(pairs, updates, strict=True):
            weight.add_(update, alpha=-lr * 0.2 * shape[1] ** 0.5)
