"""From a gradient to new weights: clipping, a method's transform, then AdamW or Muon."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor

from grokops.models import build_model
from grokops.specs.interfaces import GradientTransform, Regularizer
from grokops.specs.optimizer import OptimizerSpec
from grokops.specs.run import RunSpec
from grokops.specs.schedules import strength
from grokops.training.engine import Layout, initial_state, to_arrays
from grokops.training.jobs import State
from grokops.training.method_state import MethodState

_IDLE = "penalty/idle_steps"


def adamw_factors(spec: OptimizerSpec, t: int) -> tuple[float, float, float]:
    """For the update to step t: the weights' decay, the step size, and √(1 − β₂ᵗ)."""
    beta1, beta2 = spec.betas
    return 1 - spec.lr * spec.weight_decay, spec.lr / (1 - beta1**t), (1 - beta2**t) ** 0.5


def adamw(
    packed: Tensor,
    gradient: Tensor,
    spec: OptimizerSpec,
    decay: float | Tensor,
    size: float | Tensor,
    correction: float | Tensor,
) -> None:
    """`torch.optim.AdamW`'s update of (weights, first moment, second moment), in place."""
    weights, first, second = packed[0], packed[1], packed[2]
    first.lerp_(gradient, 1 - spec.betas[0])
    second.mul_(spec.betas[1]).addcmul_(gradient, gradient, value=1 - spec.betas[1])
    weights.mul_(decay).addcdiv_(
        first * size, second.sqrt().div_(correction).add_(spec.eps), value=-1
    )


class Learner:
    """One run's state as tensors, and all that happens to it once a gradient is known."""

    def __init__(self, spec: RunSpec, state: State | None, device: str) -> None:
        self.spec = spec
        self.model = build_model(spec).to(device)
        self.layout = Layout(self.model)
        state = state or initial_state(self.model)
        self.step = state.step
        self.packed = self.layout.pack(state).to(device)
        self.gradient = torch.zeros_like(self.packed[0])
        self.weights = self.layout.views(self.packed[0])
        self.gradients = self.layout.views(self.gradient)
        section = spec.regularizer
        self.method = section.plugin() if section else None
        # GeomDR's value is read off the spectrum, and its gradient is known to be sound.
        self.own_penalty = isinstance(self.method, Regularizer) and not (
            section and section.is_geomdr
        )
        self.method_state = MethodState(("", *self.weights), state.method, device)
        # Steps on which a penalty had a value but no gradient, until it first has one; then −1.
        self.idle_steps = int(state.optimizer.get(_IDLE, np.zeros((), np.int64)))
        self.muon = _Muon(self, state) if spec.optimizer.kind == "muon" else None

    @contextmanager
    def calling_method(self) -> Iterator[None]:
        """With the files beside its own, and random numbers that depend only on the step."""
        seed = (self.spec.seed * 2_654_435_761 + self.step) % 2**63
        with self.spec.regularizer.calling() if self.spec.regularizer else nullcontext():
            torch.default_generator.manual_seed(seed)
            if self.packed.is_cuda:
                torch.cuda.manual_seed(seed)
            elif self.packed.is_mps:
                torch.mps.manual_seed(seed)
            yield

    def shape_gradient(self) -> None:
        """Clip the gradient, then move it a share λ(t) of the way to its transform."""
        if limit := self.spec.optimizer.clip_norm:
            self.gradient.mul_((limit / (self.gradient.norm() + 1e-6)).clamp_max(1))
        share = strength(self.spec, self.step)
        if isinstance(self.method, GradientTransform) and share:
            with self.calling_method():
                for name in self.gradients:
                    self._transform(self.method, name, share)

    def _transform(self, method: GradientTransform, name: str, share: float) -> None:
        gradient = self.gradients[name]
        # A copy, since the method may change it in place.
        new = method.transform(self.weights[name], gradient.clone(), self.method_state[name])
        if not isinstance(new, Tensor) or new.shape != gradient.shape:
            raise TypeError(f"transform must return a tensor shaped like {name}'s gradient")
        self.method_state.settle(name)
        gradient.copy_(new if share == 1 else gradient.lerp(new.to(gradient), share))

    def update(self) -> None:
        self.step += 1
        decay, size, correction = adamw_factors(self.spec.optimizer, self.step)
        if self.muon is None:
            adamw(self.packed, self.gradient, self.spec.optimizer, decay, size, correction)
            return
        self.muon.optimizer.step()
        rest = self.muon.rest
        decays = torch.where(rest, decay, 1.0)
        adamw(self.packed, self.gradient, self.spec.optimizer, decays, size * rest, correction)

    def state(self) -> State:
        weights, moments = self.layout.unpack(self.packed)
        optimizer = {**moments, **to_arrays(self.muon.momenta if self.muon else {})}
        if self.own_penalty:
            optimizer[_IDLE] = np.array(self.idle_steps, np.int64)
        return State(self.step, weights, optimizer, self.method_state.arrays())


class _Muon:
    """`torch.optim.Muon` on the blocks' matrices, scaled so that it shares AdamW's settings."""

    def __init__(self, learner: Learner, state: State) -> None:
        spec = learner.spec.optimizer
        matrices = {
            name: weight
            for name, weight in learner.weights.items()
            if name.startswith("blocks.") and weight.ndim == 2
        }
        self.optimizer = torch.optim.Muon(
            matrices.values(),
            lr=spec.lr,
            weight_decay=spec.weight_decay,
            momentum=spec.momentum,
            adjust_lr_fn="match_rms_adamw",
        )
        self.rest = torch.ones_like(learner.gradient, dtype=torch.bool)
        self.momenta: dict[str, Tensor] = {}
        for name, weight in matrices.items():
            weight.grad = learner.gradients[name]
            learner.layout.views(self.rest)[name].fill_(False)
            stored = state.optimizer.get(f"muon/{name}")
            momentum = torch.zeros_like(weight) if stored is None else weight.new_tensor(stored)
            self.momenta[f"muon/{name}"] = momentum
            self.optimizer.state[weight]["momentum_buffer"] = momentum
