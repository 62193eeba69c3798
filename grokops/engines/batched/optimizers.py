"""AdamW, Adam and SGD for a stack of runs, and their states in the form that other engines store.

A stack is one tensor, (3, runs, parameters): the weights and two moments. SGD uses the first moment
for its momentum.
"""

import torch
from torch import Tensor

from grokops.engines.base import CannotStack
from grokops.engines.batched.program import Fixed, Program
from grokops.models.building import tensors_of
from grokops.specs.optimizer import OptimizerSpec
from grokops.specs.run import RunSpec
from grokops.updates.adamw import adamw, adamw_factors
from grokops.updates.layout import to_arrays
from grokops.updates.learner import Learner
from grokops.updates.optimizers import is_flat
from grokops.updates.schedules import learning_rate
from grokops.updates.state import State

FACTORS = 3  # how many numbers `factors_at` returns


def factors_at(spec: OptimizerSpec, step: int) -> tuple[float, float, float]:
    """Return a run's weight decay, step size and bias correction for the update from this step."""
    if spec.kind == "sgd":
        return spec.weight_decay, learning_rate(spec, step), 1
    decay, size, correction = adamw_factors(spec, step + 1)
    return decay if spec.kind == "adamw" else spec.weight_decay, size, correction


def update(spec: OptimizerSpec, packed: Tensor, gradient: Tensor, factors: Tensor) -> None:
    """Take one step in place. `factors` has a row from `factors_at` for each run."""
    decay, size, correction = factors.split(1, dim=1)
    if spec.kind == "adamw":
        adamw(packed, gradient, spec, decay, size, correction)
    elif spec.kind == "adam":
        adamw(packed, gradient.addcmul(decay, packed[0]), spec, 1, size, correction)
    else:
        packed[1].mul_(spec.momentum).add_(gradient.addcmul(decay, packed[0]))
        packed[0].addcmul_(size, packed[1], value=-1)


def _moments(spec: OptimizerSpec) -> tuple[str, ...]:
    """Return the names under which torch's optimiser keeps the moments."""
    if spec.kind == "sgd":
        return ("momentum_buffer",) if spec.momentum else ()
    return "exp_avg", "exp_avg_sq"


def pack(program: Program, spec: RunSpec, state: State) -> tuple[Tensor, Fixed]:
    """Return a run's weights and moments, (3, parameters), and its model's other tensors."""
    own, layout = tensors_of(program.model), program.layout
    if {n: t.shape for n, t in own.items()} != {n: a.shape for n, a in state.weights.items()}:
        raise CannotStack("its runs do not all hold the same tensors")
    packed = layout.pack(state)
    if not is_flat(spec, spec.optimizer):
        learner = Learner(spec, state, "cpu")
        for name, parameter in learner.parameters.items():
            kept = learner.optimizer.wrapped[""].optimizer.state[parameter]
            for row, moment in zip(packed[1:], _moments(spec.optimizer), strict=False):
                layout.views(row)[name][...] = kept.get(moment, 0)
    return packed, {n: torch.tensor(state.weights[n]) for n in own if n not in layout.shapes}


def unpack(program: Program, spec: RunSpec, step: int, packed: Tensor, fixed: Fixed) -> State:
    """Return the state from which any engine can go on with this run."""
    layout, packed = program.layout, packed.cpu()
    trained, moments = layout.unpack(packed)
    weights = {**trained, **to_arrays(fixed)}
    if is_flat(spec, spec.optimizer):
        return State(step, weights, moments)
    learner = Learner(spec, State(step, weights), "cpu")
    if step and (names := _moments(spec.optimizer)):
        for name, parameter in learner.parameters.items():
            kept = learner.optimizer.wrapped[""].optimizer.state[parameter]
            if spec.optimizer.kind != "sgd":
                kept["step"] = torch.tensor(float(step))
            for row, moment in zip(packed[1:], names, strict=False):
                kept[moment] = layout.views(row)[name].clone()
    return learner.state()
