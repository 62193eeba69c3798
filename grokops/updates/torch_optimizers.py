"""A wrapper for any `torch.optim.Optimizer`, which stores the optimiser's state as arrays."""

import inspect
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from grokops.errors import InputError
from grokops.plugins.attributes import Attributes
from grokops.specs.optimizer import OptimizerSpec
from grokops.updates.groups import Group, decay_groups, spared
from grokops.updates.schedules import learning_rate
from grokops.updates.state import Arrays

# The first release stored only `state` and `param_groups`, with their outline under this key.
_OUTLINE = "torch/outline"
# A state without optimiser arrays counts as weights only, so a stateless optimiser stores this.
_PLACEHOLDER = {"whole": np.ones((), np.uint8)}


def _differences(group: OptimizerSpec, usual: OptimizerSpec) -> dict[str, Any]:
    """Return the settings of a group that are not those given to the optimiser's constructor."""
    own, given = (
        s.settings() | {"lr": s.lr, "weight_decay": s.weight_decay} for s in (group, usual)
    )
    return {key: value for key, value in own.items() if key not in given or value != given[key]}


class WrappedOptimizer:
    def __init__(
        self,
        spec: OptimizerSpec,
        groups: list[Group],
        model: nn.Module,
        gradients: dict[str, Tensor],
        stored: Arrays,
    ) -> None:
        self.spec, self.gradients = spec, gradients
        self.parameters = {name: p for group in groups for name, p in group.parameters.items()}
        self._specs = {id(p): group.spec for group in groups for p in group.parameters.values()}
        free = spared(spec, model)
        torch_groups = [
            _differences(group.spec, spec) | part
            for group in groups
            for part in decay_groups(group.parameters, free)
        ]
        kind, settings = spec.torch_class(), spec.settings() | {"lr": spec.lr}
        # A weight decay of zero is passed too, as the optimiser's own default may not be zero.
        if spec.weight_decay or "weight_decay" in inspect.signature(kind).parameters:
            settings["weight_decay"] = spec.weight_decay
        with spec.calling():
            self.optimizer = kind(torch_groups, **settings)
            # A schedule-free optimiser has one set of weights to train and another to evaluate.
            self.has_modes = hasattr(self.optimizer, "train") and hasattr(self.optimizer, "eval")
            if self.has_modes:
                self.optimizer.train()
        self._check_honoured(groups)
        # SAM needs its optional closure, so any user's optimiser that accepts a closure gets one.
        takes = inspect.signature(self.optimizer.step).parameters
        self.takes_closure = not spec.built_in and bool(takes.keys() & {"closure", "args"})
        device = str(next(iter(gradients.values())).device)
        self.attributes = Attributes(self.optimizer, self.parameters, device)
        self.attributes.restore(stored)
        if _OUTLINE in stored:
            self._restore(*self.attributes.read(json.loads(stored[_OUTLINE].tobytes()), stored))

    def _check_honoured(self, groups: list[Group]) -> None:
        """Refuse a group's setting that the optimiser would ignore, as torch accepts any key."""
        known = getattr(self.optimizer, "defaults", {})
        for group in (group for group in groups if not group.has_kind):
            if ignored := sorted(_differences(group.spec, self.spec).keys() - known):
                raise InputError(
                    f"optimizer.groups.{group.name} sets {', '.join(ignored)}, but a group of "
                    f"{self.spec.short_name} has only: {', '.join(known) or 'nothing'}. With a "
                    "`kind`, the group gets an optimiser of its own"
                )

    def _restore(self, state: Any, groups: Any, given: Any) -> None:
        self.optimizer.state.update(state)
        for group, kept, then in zip(self.optimizer.param_groups, groups, given, strict=True):
            changed = {key for key in then if repr(group.get(key)) != repr(then[key])}
            group.update({key: value for key, value in kept.items() if key not in changed})

    def update(
        self, step: int, unused: set[str], loss: Tensor | None, again: Callable[[], Tensor]
    ) -> None:
        """Take one step, skipping the `unused` parameters. `again` recomputes the gradient."""
        self._attach(unused)
        if self.spec.is_scheduled:
            for group in self.optimizer.param_groups:
                first = next(iter(group["params"]), None)
                group["lr"] = learning_rate(self._specs.get(id(first), self.spec), step)
        closure = [self._closure(unused, loss, again)] if self.takes_closure else []
        with self.spec.calling():
            self.optimizer.step(*closure)

    def _attach(self, unused: set[str]) -> None:
        for name, parameter in self.parameters.items():
            parameter.grad = None if name in unused else self.gradients[name]

    def _closure(
        self, unused: set[str], loss: Tensor | None, again: Callable[[], Tensor]
    ) -> Callable[[], Tensor]:
        """Return the closure that the optimiser calls for the loss and the gradient.

        Most optimisers call it before they move the weights. That call gets the known gradient,
        since a second pass would count as a second step for batch norm and for the methods.
        """
        start, known = self._flat(), {name: g.clone() for name, g in self.gradients.items()}

        def closure() -> Tensor:
            nonlocal loss
            if loss is not None and torch.equal(self._flat(), start):
                for name, gradient in known.items():
                    self.gradients[name].copy_(gradient)
                found = loss
            else:
                found = again()
            loss = None
            self._attach(unused)
            return found

        return closure

    @torch.no_grad()
    def _flat(self) -> Tensor:
        return parameters_to_vector(self.parameters.values())

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Put the optimiser in evaluation mode, then restore its saved attributes. Calling
        `train()` instead would round, making the run depend on when it is evaluated."""
        before = self.attributes.arrays()
        with self.spec.calling():
            self.optimizer.eval()
        yield
        self.attributes.restore(before)

    def arrays(self) -> Arrays:
        return self.attributes.arrays() or _PLACEHOLDER
