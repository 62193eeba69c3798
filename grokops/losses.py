"""Cross-entropy under softmax or StableMax."""

import torch
import torch.nn.functional as F
from torch import Tensor

from grokops.specs.run import LossSpec


def cross_entropy(logits: Tensor, labels: Tensor, spec: LossSpec) -> Tensor:
    """−ln p(label) of each example: (..., classes) → (...), with `labels` broadcast to that.

    StableMax (Prieto et al., arXiv:2501.04697) puts s(x) = x + 1 for x ≥ 0, else 1 / (1 − x),
    in place of exp. That is a softmax of ln s(x).
    """
    if spec.dtype == "float64":
        logits = logits.double()
    if spec.kind == "stablemax":
        sign = torch.where(logits >= 0, 1.0, -1.0)
        logits = sign * torch.log1p(sign * logits)
    chosen = labels.expand(logits.shape[:-1])
    return F.cross_entropy(logits.flatten(0, -2), chosen.flatten(), reduction="none").view_as(
        chosen
    )
