"""From a gradient to new weights: clipping, a method's transform, then the optimiser."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor

from grokops.errors import InputError
from grokops.models import load_model, tensors_of
from grokops.specs.interfaces import Context, GradientTransform, Regularizer, takes_context
from grokops.specs.isolation import seeded
from grokops.specs.run import RunSpec
from grokops.specs.schedules import strength
from grokops.training.engine import Layout, initial_state, to_arrays
from grokops.training.jobs import Arrays, State
from grokops.training.method_state import MethodState
from grokops.training.optimizers.flat import FlatAdamW
from grokops.training.optimizers.groups import trained
from grokops.training.optimizers.wrapped import WrappedOptimizer

IDLE = "penalty/idle_steps"
# Apart in a seed's low 32 bits, which are all that torch's generator reads.
_STREAMS = {"method": 0, "model": 2**30, "optimizer": 2**31}


class Learner:
    """One run's state as tensors, and all that happens to it once a gradient is known."""

    def __init__(self, spec: RunSpec, state: State | None, device: str) -> None:
        self.spec = spec
        state = state or initial_state(spec)
        self.step = state.step
        self.model = load_model(spec, state.weights).to(device)
        self.parameters = trained(self.model)
        self.layout = Layout(self.model)
        if {parameter.dtype for parameter in self.parameters.values()} != {torch.float32}:
            raise InputError("the model must have parameters to train, all of them in float32")
        self.packed = self.layout.pack(state).to(device)
        self.gradient = torch.zeros_like(self.packed[0])
        self.weights = self.layout.views(self.packed[0])
        self.gradients = self.layout.views(self.gradient)
        self.unused: set[str] = set()  # the parameters that this step's loss does not depend on
        self._link()
        section = spec.regularizer
        self.method = section.plugin() if section else None
        self.with_context = self.method is not None and takes_context(self.method)
        # GeomDR's value is read off the spectrum, and its gradient is known to be sound.
        self.own_penalty = isinstance(self.method, Regularizer) and not (
            section and section.is_geomdr
        )
        self.method_state = MethodState(("", *self.weights), state.method, device)
        # Steps on which a penalty had a value but no gradient, until it first has one; then −1.
        self.idle_steps = int(state.optimizer.get(IDLE, np.zeros((), np.int64)))
        self._has_own_code = any(
            s.built_in is None for s in spec.plugins if s is not section and s is not spec.task
        )
        self.optimizer = self._optimizer(state.optimizer)

    def _optimizer(self, stored: Arrays) -> FlatAdamW | WrappedOptimizer:
        """A user's model may leave parameters out of a step, which torch's AdamW then skips."""
        spec = self.spec
        if spec.optimizer.kind == "muon" or (
            spec.optimizer.kind == "adamw" and spec.model.built_in
        ):
            return FlatAdamW(spec, self.model, self.packed, self.gradient, stored)
        return WrappedOptimizer(spec.optimizer, self.model, self.gradients, stored)

    def _link(self) -> None:
        """Have each parameter lie in the flat vector, also after someone assigned to its `data`."""
        for name, parameter in self.parameters.items():
            if parameter.data_ptr() != self.weights[name].data_ptr():
                self.weights[name].copy_(parameter.detach())
                parameter.data = self.weights[name]

    def drawing(self, stream: str) -> AbstractContextManager[None]:
        """For a user's model, loss or optimiser: random numbers that depend only on the step."""
        return self._seeded(stream) if self._has_own_code else nullcontext()

    @contextmanager
    def _seeded(self, stream: str) -> Iterator[None]:
        seed = (self.spec.seed * 2_654_435_761 + self.step + _STREAMS[stream]) % 2**63
        with seeded(seed):
            if self.packed.is_mps:
                torch.mps.manual_seed(seed)
            yield

    @contextmanager
    def calling_method(self) -> Iterator[None]:
        assert self.spec.regularizer
        with self._seeded("method"), self.spec.regularizer.calling():
            yield

    def shape_gradient(self) -> None:
        """Clip the gradient, then move it a share λ(t) of the way to its transform."""
        if limit := self.spec.optimizer.clip_norm:
            self.gradient.mul_((limit / (self.gradient.norm() + 1e-6)).clamp_max(1))
        share = strength(self.spec, self.step)
        if isinstance(self.method, GradientTransform) and share:
            with self.calling_method():
                for name in self.gradients:
                    if name not in self.unused:
                        self._transform(self.method, name, share)

    def _transform(self, method: GradientTransform, name: str, share: float) -> None:
        gradient = self.gradients[name]
        extra = (
            {"context": Context(self.step, self.weights, name=name)} if self.with_context else {}
        )
        # A copy, since the method may change it in place.
        new = method.transform(
            self.weights[name], gradient.clone(), self.method_state[name], **extra
        )
        if not isinstance(new, Tensor) or new.shape != gradient.shape:
            raise TypeError(f"transform must return a tensor shaped like {name}'s gradient")
        self.method_state.settle(name)
        gradient.copy_(new if share == 1 else gradient.lerp(new.to(gradient), share))

    def update(self, compute_gradient: Callable[[], Tensor]) -> None:
        """`compute_gradient` is for an optimiser that asks for the loss again, as L-BFGS does."""

        def again() -> Tensor:
            loss = compute_gradient()
            self.shape_gradient()
            return loss

        with self.drawing("optimizer"):
            self.optimizer.update(self.step, self.unused, again)
        self.step += 1
        if self._has_own_code:
            self._link()

    def state(self) -> State:
        optimizer = dict(self.optimizer.arrays())
        if self.own_penalty:
            optimizer[IDLE] = np.array(self.idle_steps, np.int64)
        weights = to_arrays(tensors_of(self.model))
        return State(self.step, weights, optimizer, self.method_state.arrays())
