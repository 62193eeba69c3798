"""The hinge loss, for any number of classes."""

import torch
import torch.nn.functional as F
from torch import Tensor

from grokops.specs.interfaces import Loss


class Hinge(Loss):
    """max(0, 1 − (z[label] − the largest other z)). For one output that is max(0, 1 − y z)."""

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        own = logits.gather(1, labels[:, None])[:, 0]
        rival = logits.scatter(1, labels[:, None], -torch.inf).amax(1)
        return F.relu(1 - (own - rival))
