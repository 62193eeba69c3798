"""Any `torch.optim.Optimizer`, with its state kept as arrays and JSON."""

import copy
import inspect
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from grokops.errors import InputError
from grokops.specs.optimizer import OptimizerSpec
from grokops.specs.schedules import learning_rate
from grokops.training.jobs import Arrays
from grokops.training.optimizers.groups import decay_groups, spared, trained

_OUTLINE = "torch/outline"


class WrappedOptimizer:
    is_plain = False

    def __init__(
        self, spec: OptimizerSpec, model: nn.Module, gradients: dict[str, Tensor], stored: Arrays
    ) -> None:
        self.spec, self.parameters, self.gradients = spec, trained(model), gradients
        self.device = next(iter(gradients.values())).device
        kind, settings = spec.torch_class(), spec.settings() | {"lr": spec.lr}
        # Also a zero, as an optimiser's own default may be another.
        if spec.weight_decay or "weight_decay" in inspect.signature(kind).parameters:
            settings["weight_decay"] = spec.weight_decay
        with spec.calling():
            self.optimizer = kind(decay_groups(self.parameters, spared(spec, model)), **settings)
        closure = inspect.signature(self.optimizer.step).parameters.get("closure")
        self.needs_closure = closure is not None and closure.default is closure.empty
        self.given = [
            {k: copy.deepcopy(v) for k, v in g.items() if k != "params"}
            for g in self.optimizer.param_groups
        ]
        if _OUTLINE in stored:
            self._restore(*self._restored(json.loads(stored[_OUTLINE].tobytes()), stored))

    def _restore(self, state: Any, groups: Any, given: Any) -> None:
        """Not by `load_state_dict`, which turns every tensor into float32, and would undo a change
        of the settings."""
        self.optimizer.state.update(state)
        for group, kept, then, now in zip(
            self.optimizer.param_groups, groups, given, self.given, strict=True
        ):
            changed = {key for key in now if repr(now[key]) != repr(then.get(key))}
            group.update({key: value for key, value in kept.items() if key not in changed})

    def update(self, step: int, unused: set[str], again: Callable[[], Tensor]) -> None:
        """`unused` parameters got no gradient, and so rest. `again` computes it anew."""

        def attach() -> None:
            for name, parameter in self.parameters.items():
                parameter.grad = None if name in unused else self.gradients[name]

        def closure() -> Tensor:
            loss = again()
            attach()
            return loss

        attach()
        for group in self.optimizer.param_groups if self.spec.is_scheduled else ():
            group["lr"] = learning_rate(self.spec, step)
        with self.spec.calling():
            self.optimizer.step(*([closure] if self.needs_closure else []))

    def arrays(self) -> Arrays:
        arrays: dict[str, Any] = {}
        outline = self._outline(
            [self.optimizer.state, self.optimizer.param_groups, self.given], arrays
        )
        return arrays | {_OUTLINE: np.frombuffer(json.dumps(outline).encode(), np.uint8)}

    def _outline(self, value: Any, arrays: dict[str, Any]) -> Any:
        """As JSON, in which anything but a scalar is a list that begins with what it is."""
        if isinstance(value, Tensor):
            if name := next((n for n, p in self.parameters.items() if p is value), None):
                return ["parameter", name]
            key, brain = f"torch/{len(arrays)}", value.dtype == torch.bfloat16  # which NumPy lacks
            arrays[key] = (value.float() if brain else value).detach().cpu().numpy().copy()
            return ["tensor", key, str(value.dtype).removeprefix("torch."), value.is_cpu]
        if isinstance(value, dict):
            return ["dict", *(self._outline(item, arrays) for item in value.items())]
        if isinstance(value, list | tuple):
            form = "list" if isinstance(value, list) else "tuple"
            return [form, *(self._outline(item, arrays) for item in value)]
        if value is None or isinstance(value, bool | int | float | str):
            return value
        raise InputError(f"the optimiser keeps a {type(value).__name__}, which cannot be stored")

    def _restored(self, outline: Any, arrays: Arrays) -> Any:
        match outline:
            case ["parameter", name]:
                return self.parameters[name]
            case ["tensor", key, dtype, on_cpu]:
                # Beside a GPU's parameters, only counters are kept on the CPU.
                device = "cpu" if on_cpu and arrays[key].ndim == 0 else self.device
                return torch.tensor(arrays[key], dtype=getattr(torch, dtype), device=device)
            case [form, *items]:
                container: Any = {"dict": dict, "list": list, "tuple": tuple}[form]
                return container(self._restored(item, arrays) for item in items)
        return outline
