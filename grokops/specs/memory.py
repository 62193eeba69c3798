"""Refusing a run whose step would not fit in memory."""

from typing import TYPE_CHECKING

from grokops.specs import limits
from grokops.specs.base import Refusal

if TYPE_CHECKING:
    from grokops.specs.run import RunSpec


def check_memory(spec: "RunSpec") -> None:
    """By the floats that the torch engine holds, named by the key that drives each part."""
    model, train, classes = spec.model, spec.task.sizes[0], spec.task.shape.classes
    train = min(train, spec.optimizer.batch_size or train)
    inner = model.width if model.single else model.feedforward
    attention = 4 * model.width if "heads" not in model.unused() else 0
    weights = model.width * (model.depth * (attention + 2 * inner) + 2 * classes)
    parts = {
        "activations": 2 * train * model.depth * (8 * model.width + 2 * inner),
        "logits": 3 * train * classes,  # with their log-probabilities and their gradient
        "weights": 10 * weights,  # with their gradient, two moments, and copies on the way out
    }
    if sum(parts.values()) <= limits.FLOATS:
        return
    sizes = ", ".join(f"{floats * 4 / 2**30:.1f} GB of {name}" for name, floats in parts.items())
    reason = f"a step on {train:,} examples would hold {sizes}; the limit is 8 GB"
    if max(parts, key=parts.__getitem__) == "logits":
        raise Refusal("task.train_fraction", spec.task.train_fraction, reason)
    raise Refusal("model.width", model.width, reason)
