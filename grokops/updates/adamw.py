"""AdamW on the flat vector, with Muon for the hidden matrices if the spec asks for it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from grokops.errors import InputError
from grokops.specs.optimizer import OptimizerSpec
from grokops.specs.run import RunSpec
from grokops.updates.groups import Group, hidden_matrices, spared
from grokops.updates.layout import FlatLayout, to_arrays
from grokops.updates.muon import muon
from grokops.updates.schedules import learning_rate
from grokops.updates.state import Arrays


def adamw_factors(spec: OptimizerSpec, t: int) -> tuple[float, float, float]:
    """Return the weight decay factor, the step size and √(1 − β₂ᵗ) for the update to step t."""
    beta1, beta2 = spec.betas
    lr = learning_rate(spec, t - 1)
    return 1 - lr * spec.weight_decay, lr / (1 - beta1**t), (1 - beta2**t) ** 0.5


def adamw(
    packed: Tensor,
    gradient: Tensor,
    spec: OptimizerSpec,
    decay: float | Tensor,
    size: float | Tensor,
    correction: float | Tensor,
) -> None:
    """Apply `torch.optim.AdamW`'s update in place to (weights, first moment, second moment), with
    factors that may differ between the runs of a batch."""
    weights, first, second = packed[0], packed[1], packed[2]
    first.lerp_(gradient, 1 - spec.betas[0])
    second.mul_(spec.betas[1]).addcmul_(gradient, gradient, value=1 - spec.betas[1])
    weights.mul_(decay).addcdiv_(
        first * size, second.sqrt().div_(correction).add_(spec.eps), value=-1
    )


def _for_muon(spec: RunSpec, group: Group, model: nn.Module) -> dict[str, nn.Parameter]:
    """Return the group's hidden matrices, or all its matrices if it asks for Muon itself."""
    if group.has_kind:
        if matrices := {name: p for name, p in group.parameters.items() if p.ndim == 2}:
            return matrices
        raise InputError(f"optimizer.groups.{group.name}.kind = muon: the group has no matrix")
    if hidden := hidden_matrices(spec.model, model):
        return {name: p for name, p in hidden.items() if name in group.parameters}
    raise InputError("optimizer.kind = muon: the model has no hidden linear layer")


class FlatAdamW:
    """AdamW on one group of parameters, optionally with Muon. Muon's update is scaled so that it
    shares AdamW's settings."""

    def __init__(
        self,
        spec: RunSpec,
        group: Group,
        model: nn.Module,
        packed: Tensor,
        gradient: Tensor,
        stored: Arrays,
    ) -> None:
        self.spec, self.packed, self.layout = group.spec, packed, FlatLayout(model)
        self.parameters, self.gradients = group.parameters, self.layout.views(gradient)
        self.spared = spared(self.spec, model)
        matrices = _for_muon(spec, group, model) if self.spec.kind == "muon" else {}
        self.is_plain = not (self.spared or matrices)
        self.momenta: dict[str, Tensor] = {}
        for name, weight in matrices.items():
            kept = stored.get(f"muon/{name}")
            self.momenta[name] = (
                torch.zeros_like(weight) if kept is None else weight.new_tensor(kept)
            )
        # Each stretch of the vector that AdamW updates, with its weight decay.
        rest = group.parameters.keys() - matrices.keys()
        self.stretches = [
            (packed[:, span].unbind(), gradient[span], decay)
            for names, decay in (
                (rest - self.spared, self.spec.weight_decay),
                (rest & self.spared, 0),
            )
            for span in self.layout.spans(names)
        ]

    def update(
        self, step: int, unused: set[str], loss: Tensor | None, again: Callable[[], Tensor]
    ) -> None:
        spec, lr = self.spec, learning_rate(self.spec, step)
        if self.momenta:
            muon(self.parameters, self.gradients, self.momenta, spec, lr, self.spared)
        count = self.packed.new_full((), step + 1)
        for (weights, first, second), gradient, decay in self.stretches:
            # This is the kernel of `torch.optim.AdamW(fused=True)`, which reads each vector once.
            torch._fused_adamw_(
                *([weights], [gradient], [first], [second], [], [count]),
                lr=lr,
                beta1=spec.betas[0],
                beta2=spec.betas[1],
                weight_decay=decay,
                eps=spec.eps,
                amsgrad=False,
                maximize=False,
            )

    def arrays(self) -> Arrays:
        momenta = {f"muon/{name}": momentum for name, momentum in self.momenta.items()}
        return {**self.layout.unpack(self.packed)[1], **to_arrays(momenta)}
