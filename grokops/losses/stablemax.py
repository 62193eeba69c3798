"""StableMax (Prieto et al., arXiv:2501.04697): a cross-entropy that does not collapse."""

import torch
import torch.nn.functional as F
from torch import Tensor

from grokops.specs.interfaces import Loss


class StableMax(Loss):
    """s(x) = x + 1 for x ≥ 0, else 1 / (1 − x), in place of exp. That is a softmax of ln s(x)."""

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        sign = torch.where(logits >= 0, 1.0, -1.0)
        return F.cross_entropy(sign * torch.log1p(sign * logits), labels, reduction="none")
