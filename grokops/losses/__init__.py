"""The built-in losses, one a file, and how a run's is applied."""

import torch.nn.functional as F
from torch import Tensor

from grokops.errors import InputError
from grokops.losses.standard import SquaredError
from grokops.plugins.interfaces import Loss


def as_logits(outputs: Tensor) -> Tensor:
    """(..., classes). With two classes a model may give one output z, which stands for (0, z)."""
    return F.pad(outputs, (1, 0)) if outputs.shape[-1] == 1 else outputs


def example_losses(loss: Loss, dtype: str, outputs: Tensor, labels: Tensor) -> Tensor:
    """(..., classes or 1) → (...), with `labels` broadcast to that."""
    if dtype == "float64":
        outputs = outputs.double()
    chosen = labels.expand(outputs.shape[:-1])
    if outputs.shape[-1] == 1 and isinstance(loss, SquaredError):
        # Towards ±1. On (0, z) the targets would be 0 and 1, with the classes parting at 0.
        return (outputs[..., 0] - (2 * chosen - 1)).square()
    losses: object = loss.loss(as_logits(outputs).flatten(0, -2), chosen.flatten())
    if not isinstance(losses, Tensor) or losses.shape != (chosen.numel(),):
        found = tuple(losses.shape) if isinstance(losses, Tensor) else type(losses).__name__
        raise InputError(
            f"{type(loss).__name__}.loss must return a value for each example, of shape "
            f"({chosen.numel()},), and not {found}; torch's losses do with reduction='none'"
        )
    return losses.view_as(chosen)
