"""One of a run's methods as it trains: its object, and what it keeps between steps."""

import zlib
from collections.abc import Mapping

import numpy as np
from torch import Tensor

from grokops.attributes import PREFIX, Attributes
from grokops.specs.interfaces import Regularizer, takes_context
from grokops.specs.regularizer import RegularizerSpec
from grokops.training.jobs import Arrays, State
from grokops.training.method_state import MethodState

_IDLE = "penalty/idle_steps"
_NAMED = "@"  # in a state, the arrays of `methods.NAME` begin with @NAME/


class ActiveMethod:
    def __init__(
        self,
        name: str,
        spec: RegularizerSpec,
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
        # Steps on which a penalty had a value but no gradient, until it first has one; then −1.
        self.idle_steps = int(state.optimizer.get(self._prefix + _IDLE, np.zeros((), np.int64)))

    def arrays(self) -> Arrays:
        """For `State.method`."""
        arrays = {**self.state.arrays(), **self.attributes.arrays()}
        return {self._prefix + key: array for key, array in arrays.items()}

    def counters(self) -> Arrays:
        """For `State.optimizer`."""
        idle = np.array(self.idle_steps, np.int64)
        return {self._prefix + _IDLE: idle} if self.is_own_penalty else {}


def forgetting_the_regularizer(state: State) -> State:
    """For a change that brings another kind, which must not get what this one has kept."""
    optimizer = {key: array for key, array in state.optimizer.items() if key != _IDLE}
    named = {key: array for key, array in state.method.items() if key.startswith(_NAMED)}
    return State(state.step, state.weights, optimizer, named)
