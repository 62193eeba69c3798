"""The memory that a training step needs, and the refusal of a run that needs too much."""

from typing import TYPE_CHECKING

from grokops.specs import limits
from grokops.specs.base import Refusal

if TYPE_CHECKING:
    from grokops.specs.run import RunSpec


def floats_in_a_step(spec: "RunSpec") -> dict[str, int]:
    """Estimate the floats that the torch engine holds in one step of a built-in model, by use."""
    model, train, classes = spec.model, spec.examples_per_step, spec.task.shape.classes
    inner = model.width if "feedforward" in model.traits.unused(vars(model)) else model.feedforward
    attention = 4 * model.width if "heads" not in model.unused() else 0
    weights = model.width * (model.depth * (attention + 2 * inner) + 2 * classes)
    return {
        "activations": 2 * train * model.depth * (8 * model.width + 2 * inner),
        "logits": 3 * train * classes,  # with their log-probabilities and their gradient
        "weights": 10 * weights,  # with their gradient, two moments, and copies on the way out
    }


def check_memory(spec: "RunSpec") -> None:
    """Refuse a run that needs too much memory, naming the key that drives the largest part."""
    parts, train = floats_in_a_step(spec), spec.examples_per_step
    if sum(parts.values()) <= limits.FLOATS:
        return
    sizes = ", ".join(f"{floats * 4 / 2**30:.1f} GB of {name}" for name, floats in parts.items())
    reason = f"a step on {train:,} examples would hold {sizes}; the limit is 8 GB"
    if max(parts, key=parts.__getitem__) == "logits":
        raise Refusal("task.train_fraction", spec.task.train_fraction, reason)
    raise Refusal("model.width", spec.model.width, reason)
