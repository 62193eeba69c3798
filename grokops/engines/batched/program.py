"""The arithmetic of one shape of run. It is written for a single run, and `vmap` stacks it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.backends import mha
from torch.nn.attention import SDPBackend, sdpa_kernel

from grokops.engines.base import evaluated_at_once
from grokops.losses import as_logits, example_losses
from grokops.methods.geomdr import centre, covariance, leading_projector
from grokops.models.building import build_model
from grokops.models.forward import forward
from grokops.specs.run import RunSpec
from grokops.updates.layout import FlatLayout

Fixed = dict[str, Tensor]  # a model's buffers and frozen parameters, by name
Projector = Callable[[Tensor, Tensor], Tensor]


class Penalty(NamedTuple):
    """GeomDR's λ, d* and `normalize` for each hidden layer."""

    strengths: Tensor
    ranks: Tensor
    normalised: Tensor


class _Forward(nn.Module):
    """`forward` as a module, which is what `functional_call` takes."""

    def __init__(self, spec: RunSpec, model: nn.Module) -> None:
        super().__init__()
        self.spec, self.model = spec, model

    def forward(self, inputs: Tensor, with_hidden: bool) -> tuple[Tensor, list[Tensor]]:
        if not self.spec.model.built_in:  # a user's model may change its inputs in place
            inputs = inputs.clone()
        return forward(self.spec, self.model, inputs, with_hidden)


class Program:
    def __init__(self, spec: RunSpec, device: str) -> None:
        self.spec, self.device = spec, device
        self.model, self.loss = build_model(spec).to(device), spec.loss.plugin()
        self.layout = FlatLayout(self.model)
        self._module = _Forward(spec, self.model)
        # What this process has learnt about the shape, which lasts from one segment to the next.
        self.admitted: set[int] = set()  # the seeds whose own code has been compared with this
        self.compiles = True  # until compiling fails
        self.compiled: dict[bool, Callable[..., Tensor]] = {}  # `gradient`, by whether penalised
        self.notices: list[str] = []

    @contextmanager
    def _mode(self, training: bool) -> Iterator[None]:
        # torch's fused attention kernels have no rules for `vmap`, and are made for long inputs.
        with sdpa_kernel(SDPBackend.MATH), ExitStack() as restore:
            restore.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
            mha.set_fastpath_enabled(False)
            self.model.train(training)
            yield

    def _run(
        self, named: dict[str, Tensor], inputs: Tensor, labels: Tensor, with_hidden: bool
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Return each example's loss, the model's outputs and, if asked for, the hidden layers."""
        named = {f"model.{name}": tensor for name, tensor in named.items()}
        outputs, hidden = torch.func.functional_call(self._module, named, (inputs, with_hidden))
        with self.spec.loss.calling():
            losses = example_losses(self.loss, self.spec.loss.dtype, outputs, labels)
        return losses, outputs, hidden if with_hidden else []

    def score(
        self,
        weights: Tensor,
        fixed: Fixed,
        inputs: Tensor,
        labels: Tensor,
        with_hidden: bool,
        training: bool = False,
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Return the mean loss, the number of right answers, and each hidden layer's covariance."""
        named, size = self.layout.views(weights) | fixed, evaluated_at_once(self.spec)
        with self._mode(training):
            pieces = zip(inputs.split(size), labels.split(size), strict=True)
            found = [(*self._run(named, x, y, with_hidden), y) for x, y in pieces]
        losses = torch.cat([losses for losses, *_ in found])
        right = torch.cat([as_logits(outputs).argmax(-1) == y for _, outputs, _, y in found])
        layers = zip(*(hidden for _, _, hidden, _ in found), strict=True)
        covariances = [covariance(centre(torch.cat(pieces))) for pieces in layers]
        return losses.double().mean(), right.sum(), covariances

    def gradient(
        self,
        weights: Tensor,
        fixed: Fixed,
        inputs: Tensor,
        labels: Tensor,
        *penalty: Tensor,
        projector: Projector = leading_projector,
    ) -> Tensor:
        """Return the flat gradient of the mean loss, plus GeomDR's if given a `Penalty`'s parts."""

        def loss_and_layers(named: dict[str, Tensor]) -> tuple[Tensor, list[Tensor]]:
            losses, _, hidden = self._run(named | fixed, inputs, labels, bool(penalty))
            return losses.mean(), hidden

        with self._mode(training=True):
            (loss, hidden), backward, *_ = torch.func.vjp(
                loss_and_layers, self.layout.views(weights)
            )
            pushes = _geomdr_gradients(hidden, Penalty(*penalty), projector) if penalty else []
            (gradients,) = backward((torch.ones_like(loss), pushes))
        return torch.cat([gradient.flatten() for gradient in gradients.values()])


def _geomdr_gradients(hidden: list[Tensor], penalty: Penalty, projector: Projector) -> list[Tensor]:
    """Return the gradient of λ · GeomDR for each hidden layer, as methods/geomdr.py derives it."""
    centred = [centre(rows.float()) for rows in hidden]
    # Narrow layers are padded with zeros, so that one call finds every layer's subspace.
    widest = max(rows.shape[1] for rows in hidden)
    covariances = torch.stack(
        [F.pad(covariance(rows), (0, widest - rows.shape[1]) * 2) for rows in centred]
    )
    leading = projector(covariances, penalty.ranks)
    identity = torch.eye(widest, device=leading.device)
    variance = (covariances * identity).sum((1, 2))
    inverse = torch.where(variance > 0, 1 / variance, 0)
    kept = torch.where(penalty.normalised, (covariances * leading).sum((1, 2)) * inverse, 1)
    scale = (penalty.strengths * torch.where(penalty.normalised, inverse, 1))[:, None, None]
    # A layer without a penalty gets exactly zero, even if its covariance has overflowed.
    tails = torch.where(scale != 0, (kept[:, None, None] * identity - leading) * scale, 0)
    gradients = []
    for layer, rows, tail in zip(hidden, centred, tails, strict=True):
        count, width = rows.shape
        gradients.append((rows @ (tail[:width, :width] * (2 / max(count - 1, 1)))).to(layer.dtype))
    return gradients
