"""A run's methods as they train, and what each keeps from one step to the next."""

import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from grokops.plugins.attributes import PREFIX, Attributes
from grokops.plugins.interfaces import Regularizer, takes_context
from grokops.specs.method import MethodSpec
from grokops.updates.state import Arrays, State

_IDLE = "penalty/idle_steps"
_NAMED = "@"  # in a state, the arrays of `methods.NAME` begin with @NAME/


class ActiveMethod:
    """One of a run's methods during training, with its plug-in and its state."""

    def __init__(
        self,
        name: str,
        spec: MethodSpec,
        parameters: Mapping[str, Tensor],
        state: State,
        device: str,
    ) -> None:
        self.name, self.spec, self.plugin = name, spec, spec.plugin()
        self.with_context = takes_context(self.plugin)
        # GeomDR's value is read off the spectrum, and its gradient is known to be sound.
        self.is_own_penalty = isinstance(self.plugin, Regularizer) and not spec.is_geomdr
        self.stream = zlib.crc32(name.encode())  # so that two methods draw different numbers
        self._prefix = f"{_NAMED}{name}/" if name else ""
        stored = {
            key.removeprefix(self._prefix): array
            for key, array in state.method.items()
            if (key.startswith(self._prefix) if name else not key.startswith(_NAMED))
        }
        self.attributes = Attributes(self.plugin, parameters, device)
        self.attributes.restore(stored)
        in_state = {key: array for key, array in stored.items() if not key.startswith(PREFIX)}
        self.state = MethodState(("", *parameters), in_state, device)
        # The number of steps on which a penalty had a value but no gradient; −1 once it has one.
        self.idle_steps = int(state.optimizer.get(self._prefix + _IDLE, np.zeros((), np.int64)))

    def arrays(self) -> Arrays:
        """Return the method's state and attributes, to be stored in `State.method`."""
        arrays = {**self.state.arrays(), **self.attributes.arrays()}
        return {self._prefix + key: array for key, array in arrays.items()}

    def counters(self) -> Arrays:
        """Return the idle steps of a user's penalty, to be stored in `State.optimizer`."""
        idle = np.array(self.idle_steps, np.int64)
        return {self._prefix + _IDLE: idle} if self.is_own_penalty else {}


def forgetting_the_regularizer(state: State) -> State:
    """Return the state without what the regulariser has kept, which a new kind must not get."""
    optimizer = {key: array for key, array in state.optimizer.items() if key != _IDLE}
    named = {key: array for key, array in state.method.items() if key.startswith(_NAMED)}
    return State(state.step, state.weights, optimizer, named)


Kept = dict[str, Any]
_FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool)


class MethodState:
    """The `state` dicts of one method. A transform or a constraint has one per parameter, owned by
    the parameter's name, and a penalty has one whose owner is "".

    An array is stored as `PLACE:FORM:OWNER/KEY`, where PLACE keeps the order of the keys.
    """

    def __init__(self, owners: Iterable[str], stored: Arrays, device: str) -> None:
        self._device = device
        self._kept: dict[str, Kept] = {owner: {} for owner in owners}
        for name in sorted(stored):
            head, _, key = name.partition("/")
            _, form, owner = head.split(":")
            if form == "number":
                self._kept[owner][key] = stored[name].item()
            else:
                tensor = torch.tensor(stored[name], device=device)
                self._kept[owner][key] = tensor.bfloat16() if form == "bfloat16" else tensor

    def __getitem__(self, owner: str) -> Kept:
        return self._kept[owner]

    def copy(self) -> "MethodState":
        return MethodState(self._kept, self.arrays(), self._device)

    def settle(self, owner: str) -> None:
        """Check that the owner's dict can be stored, after each call of the method. Tensors are
        replaced by copies that share nothing with this step's graph or with the weights."""
        kept = self._kept[owner]
        for key, value in kept.items():
            if type(key) is not str:
                raise TypeError(f"state[{key!r}]: a key must be text, as in state['{key}']")
            if isinstance(value, Tensor) and _storable(value):
                layout = torch.contiguous_format
                kept[key] = value.detach().to(self._device, copy=True, memory_format=layout)
            elif not (type(value) in (bool, float) or (type(value) is int and abs(value) < 2**63)):
                found = value.dtype if isinstance(value, Tensor) else type(value).__name__
                raise TypeError(
                    f"state[{key!r}] is {found}, which could not be stored: keep dense real "
                    "tensors, and Python's int, float or bool"
                )

    def arrays(self) -> Arrays:
        arrays = {}
        for owner, kept in self._kept.items():
            for place, (key, value) in enumerate(kept.items()):
                if not isinstance(value, Tensor):
                    form, array = "number", np.array(value)
                elif value.dtype == torch.bfloat16:  # which NumPy lacks
                    form, array = "bfloat16", value.float().cpu().numpy()
                else:
                    form, array = "tensor", value.cpu().numpy().copy()
                arrays[f"{place:09}:{form}:{owner}/{key}"] = array
        return arrays


def _storable(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and tensor.dtype in (*_FLOATS, *_INTEGERS)
