"""AdamW on the flat vector, with Muon for the hidden matrices if the spec asks for it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from grokops.errors import InputError
from grokops.specs.optimizer import OptimizerSpec
from grokops.specs.run import RunSpec
from grokops.updates.groups import Group, decay_groups, hidden_matrices, spared
from grokops.updates.layout import FlatLayout, to_arrays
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
    """Apply `torch.optim.AdamW`'s update in place to (weights, first moment, second moment)."""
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
        self.spec, self.packed, self.gradient = group.spec, packed, gradient
        self.layout = FlatLayout(model)
        self.spans = self.layout.spans(group.parameters)
        free = spared(self.spec, model)
        matrices = _for_muon(spec, group, model) if self.spec.kind == "muon" else {}
        self.is_plain = not (free or matrices)
        self.decayed, self.moved = self._all_but({*free, *matrices}), self._all_but({*matrices})
        self.muon = (
            torch.optim.Muon(
                decay_groups(matrices, free),
                lr=self.spec.lr,
                weight_decay=self.spec.weight_decay,
                momentum=self.spec.momentum,
                adjust_lr_fn="match_rms_adamw",
            )
            if matrices
            else None
        )
        self.momenta: dict[str, Tensor] = {}
        for name, weight in matrices.items():
            assert self.muon
            weight.grad = self.layout.views(gradient)[name]
            kept = stored.get(f"muon/{name}")
            momentum = torch.zeros_like(weight) if kept is None else weight.new_tensor(kept)
            self.momenta[f"muon/{name}"] = momentum
            self.muon.state[weight]["momentum_buffer"] = momentum

    def _all_but(self, names: set[str]) -> Tensor:
        mask = torch.ones_like(self.gradient, dtype=torch.bool)
        for name in names:
            self.layout.views(mask)[name].fill_(False)
        return mask

    def update(
        self, step: int, unused: set[str], loss: Tensor | None, again: Callable[[], Tensor]
    ) -> None:
        decay, size, correction = adamw_factors(self.spec, step + 1)
        if self.muon:
            for group in self.muon.param_groups:
                group["lr"] = learning_rate(self.spec, step)
            self.muon.step()
        for span in self.spans:
            decays = decay if self.is_plain else torch.where(self.decayed[span], decay, 1.0)
            sizes = size if self.is_plain else size * self.moved[span]
            adamw(self.packed[:, span], self.gradient[span], self.spec, decays, sizes, correction)

    def arrays(self) -> Arrays:
        return {**self.layout.unpack(self.packed)[1], **to_arrays(self.momenta)}
