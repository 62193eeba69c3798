"""The built-in losses."""

import torch
import torch.nn.functional as F
from torch import Tensor

from grokops.plugins.interfaces import Loss


class Softmax(Loss):
    """−ln softmax(z)[label]."""

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits, labels, reduction="none")


class StableMax(Loss):
    """Cross-entropy with s(x) in place of exp(x), where s(x) = x + 1 for x ≥ 0 and 1 / (1 − x)
    otherwise. This is the same as a softmax of ln s(x)."""

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        sign = torch.where(logits >= 0, 1.0, -1.0)
        return F.cross_entropy(sign * torch.log1p(sign * logits), labels, reduction="none")


class SquaredError(Loss):
    """The mean over the classes of (z − one-hot)²."""

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        classes = torch.arange(logits.shape[-1], device=logits.device)
        return (logits - (labels[:, None] == classes).to(logits.dtype)).square().mean(-1)


class Hinge(Loss):
    """max(0, 1 − (z[label] − the largest other z)). For one output that is max(0, 1 − y z)."""

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        own = logits.gather(1, labels[:, None])[:, 0]
        rival = logits.scatter(1, labels[:, None], -torch.inf).amax(1)
        return F.relu(1 - (own - rival))
