"""All the optimisers of a run. There is one, unless `optimizer.groups` calls for more."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn

from grokops.specs.optimizer import OptimizerSpec
from grokops.specs.run import RunSpec
from grokops.updates.adamw import FlatAdamW
from grokops.updates.groups import groups_of
from grokops.updates.layout import FlatLayout
from grokops.updates.state import Arrays
from grokops.updates.torch_optimizers import WrappedOptimizer


def is_flat(spec: RunSpec, optimizer: OptimizerSpec) -> bool:
    """Return whether `FlatAdamW` stands in for torch's optimiser. With AdamW, a user's model gets
    torch's, because the model may leave parameters out of a step, and torch then skips them."""
    return optimizer.kind == "muon" or (optimizer.kind == "adamw" and bool(spec.model.built_in))


class Optimizers:
    """Updates each group of parameters with its optimiser.

    As in torch, the groups share the run's optimiser. A group with a `kind` has one to itself.
    """

    def __init__(
        self, spec: RunSpec, model: nn.Module, packed: Tensor, gradient: Tensor, stored: Arrays
    ) -> None:
        self._gradient, gradients = gradient, FlatLayout(model).views(gradient)
        groups = groups_of(spec.optimizer, model)
        self.frozen = {name for group in groups if group.spec.lr == 0 for name in group.parameters}
        self._flat = [
            FlatAdamW(spec, group, model, packed, gradient, stored)
            for group in groups
            if is_flat(spec, group.spec)
        ]
        others = [group for group in groups if not is_flat(spec, group.spec)]
        self.wrapped: dict[str, WrappedOptimizer] = {}  # by the prefix of its arrays in a state
        if shared := [group for group in others if not group.has_kind]:
            self.wrapped[""] = WrappedOptimizer(spec.optimizer, shared, model, gradients, stored)
        for group in (group for group in others if group.has_kind):
            prefix = f"groups/{group.name}/"
            kept = {k.removeprefix(prefix): a for k, a in stored.items() if k.startswith(prefix)}
            # Some constructors refuse a rate of zero, which they accept for a parameter group.
            built = group.spec.model_copy(update={"lr": group.spec.lr or spec.optimizer.lr})
            self.wrapped[prefix] = WrappedOptimizer(built, [group], model, gradients, kept)
        # Whether the update is AdamW alone, with the same settings for every parameter.
        self.is_plain = not (spec.optimizer.groups or self.wrapped) and self._flat[0].is_plain
        self.has_modes = any(optimizer.has_modes for optimizer in self.wrapped.values())

    def update(
        self, step: int, unused: set[str], loss: Tensor | None, again: Callable[[], Tensor]
    ) -> None:
        """Take one step. Every optimiser starts from the step's gradient, even if an earlier one
        has called `again`, which overwrites it."""
        every: list[WrappedOptimizer | FlatAdamW] = [*self.wrapped.values(), *self._flat]
        known = self._gradient.clone() if self.wrapped and len(every) > 1 else None
        for optimizer in every:
            if known is not None:
                self._gradient.copy_(known)
            optimizer.update(step, unused, loss, again)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Put the optimisers that have an evaluation mode into it."""
        with ExitStack() as modes:
            for optimizer in self.wrapped.values():
                if optimizer.has_modes:
                    modes.enter_context(optimizer.evaluating())
            yield

    def arrays(self) -> dict[str, Any]:
        arrays = {key: array for flat in self._flat for key, array in flat.arrays().items()}
        for prefix, optimizer in self.wrapped.items():
            arrays |= {prefix + key: array for key, array in optimizer.arrays().items()}
        return arrays
