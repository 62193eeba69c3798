"""The usual cross-entropy."""

import torch.nn.functional as F
from torch import Tensor

from grokops.specs.interfaces import Loss


class Softmax(Loss):
    """−ln softmax(z)[label]."""

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits, labels, reduction="none")
