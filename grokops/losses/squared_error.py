"""Squared error on one-hot targets."""

import torch
from torch import Tensor

from grokops.specs.interfaces import Loss


class SquaredError(Loss):
    """The mean over the classes of (z − one-hot)²."""

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        classes = torch.arange(logits.shape[-1], device=logits.device)
        return (logits - (labels[:, None] == classes).to(logits.dtype)).square().mean(-1)
