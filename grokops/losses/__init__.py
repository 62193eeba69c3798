"""The built-in losses, one a file, and how a run's is applied."""

from torch import Tensor

from grokops.specs.interfaces import Loss


def example_losses(loss: Loss, dtype: str, logits: Tensor, labels: Tensor) -> Tensor:
    """(..., classes) → (...), with `labels` broadcast to that."""
    if dtype == "float64":
        logits = logits.double()
    chosen = labels.expand(logits.shape[:-1])
    return loss.loss(logits.flatten(0, -2), chosen.flatten()).view_as(chosen)
