"""Calling a penalty, and checking that it has a gradient."""

import copy
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from grokops.plugins.interfaces import Context, Regularizer
from grokops.specs.run import layers_with_a_tail, penalised_layers
from grokops.updates.learner import Learner
from grokops.updates.methods import ActiveMethod, Kept

_IDLE_STEPS_ALLOWED = 10
Hidden = Sequence[Tensor] | Mapping[int, Tensor]  # by layer, of which a method's own are enough


def penalty_term(
    learner: Learner, method: ActiveMethod, hidden: Hidden, logits: Tensor | None, labels: Tensor
) -> Tensor:
    """Return the penalty for a training step, before it is multiplied by λ."""
    assert isinstance(method.plugin, Regularizer)
    if not method.is_own_penalty:
        layers = layers_with_a_tail(learner.spec.model, method.spec)
        return method.plugin.penalty([hidden[i] for i in layers], {})
    context = learner.context(learner.parameters, logits=logits, labels=labels)
    penalty = _call(learner, method, hidden, context, method.state[""])
    method.state.settle("")
    _check_gradient(learner, method, penalty)
    return penalty


def penalty_value(
    learner: Learner, method: ActiveMethod, hidden: Hidden, logits: Tensor | None, labels: Tensor
) -> float:
    """Return the penalty for an evaluation, leaving the method's state unchanged."""
    context = learner.context(learner.parameters, logits=logits, labels=labels)
    return _call(learner, method, hidden, context, copy.deepcopy(method.state[""])).item()


def _call(
    learner: Learner, method: ActiveMethod, hidden: Hidden, context: Context, state: Kept
) -> Tensor:
    assert isinstance(method.plugin, Regularizer)
    layers = [hidden[i] for i in penalised_layers(learner.spec.model, method.spec)]
    with learner.calling(method):
        penalty: object = method.plugin.penalty(
            layers, state, **{"context": context} if method.with_context else {}
        )
    if isinstance(penalty, int | float):
        return learner.gradient.new_tensor(penalty)
    if not isinstance(penalty, Tensor) or penalty.numel() != 1:
        raise TypeError(f"{type(method.plugin).__name__}.penalty must return a scalar tensor")
    return penalty


def _check_gradient(learner: Learner, method: ActiveMethod, penalty: Tensor) -> None:
    """Refuse a penalty with no gradient, which would train the baseline under the method's name."""
    if (method.idle_steps < 0 and penalty.requires_grad) or penalty.item() == 0:
        return
    gradients: Sequence[Tensor | None] = ()
    if penalty.requires_grad:
        weights = list(learner.parameters.values())
        gradients = torch.autograd.grad(penalty, weights, retain_graph=True, allow_unused=True)
    reached = [gradient for gradient in gradients if gradient is not None]
    method.idle_steps = -1 if any(g.any() for g in reached) else method.idle_steps + 1
    if not reached or method.idle_steps >= _IDLE_STEPS_ALLOWED:
        cause = (
            "its gradient has only ever been zero, as that of a count, a sign or a rounding is"
            if reached
            else "it is cut off from `hidden`: detached, a constant, a rank or made in NumPy"
        )
        raise TypeError(
            f"{type(method.plugin).__name__}.penalty is {penalty.item():.3g} at step "
            f"{learner.step}, but has no gradient; {cause}"
        )
