"""The built-in losses, and how a run's loss is applied to a model's outputs."""

import torch.nn.functional as F
from torch import Tensor

from grokops.errors import InputError
from grokops.losses.standard import Hinge, SquaredError
from grokops.plugins.interfaces import Loss


def as_logits(outputs: Tensor) -> Tensor:
    """Return the outputs as (..., classes). A single output z for two classes becomes (0, z)."""
    return F.pad(outputs, (1, 0)) if outputs.shape[-1] == 1 else outputs


def example_losses(loss: Loss, dtype: str, outputs: Tensor, labels: Tensor) -> Tensor:
    """Return each example's loss, (...), from outputs (..., classes or 1). `labels` broadcasts."""
    if dtype == "float64":
        outputs = outputs.double()
    chosen = labels.expand(outputs.shape[:-1])
    if outputs.shape[-1] == 1 and isinstance(loss, SquaredError):
        # The targets are ±1. With logits (0, z) they would be 0 and 1, which would put one
        # target on the decision boundary, z = 0.
        return (outputs[..., 0] - (2 * chosen - 1)).square()
    if outputs.shape[-1] == 1 and type(loss) is Hinge:  # the same value, in a third of the calls
        return F.relu(1 - (2 * chosen - 1) * outputs[..., 0])
    losses: object = loss.loss(as_logits(outputs).flatten(0, -2), chosen.flatten())
    if not isinstance(losses, Tensor) or losses.shape != (chosen.numel(),):
        found = tuple(losses.shape) if isinstance(losses, Tensor) else type(losses).__name__
        raise InputError(
            f"{type(loss).__name__}.loss must return a value for each example, of shape "
            f"({chosen.numel()},), and not {found}; torch's losses do with reduction='none'"
        )
    return losses.view_as(chosen)
