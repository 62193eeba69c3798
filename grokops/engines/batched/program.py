"""The arithmetic of a step for one shape of run, and any number of runs."""

import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from grokops.losses import example_losses
from grokops.methods.geomdr import leading_projector, purify
from grokops.models.building import build_model
from grokops.models.layers import Network
from grokops.specs.run import RunSpec
from grokops.tasks import splits
from grokops.updates.adamw import adamw
from grokops.updates.layout import FlatLayout

# A weight's gradient is a long, thin matrix product, which a single block of GPU threads would have
# to sum. So the examples are cut into shards, each shard is stacked as if it were a run, and the
# shards' gradients are added.
SHARD_EXAMPLES = 352


class _Shards:
    """Examples arranged as (shards, size). `real` is 0 for the padding in the last shard."""

    def __init__(self, pairs: Tensor, labels: Tensor, device: str) -> None:
        self.count = len(labels)
        shards = -(-self.count // SHARD_EXAMPLES)
        size = -(-self.count // shards)
        index = torch.arange(shards * size).view(shards, size)
        self.real = (index < self.count).float().to(device)
        self.pairs, self.labels = (x[index % self.count].to(device) for x in (pairs, labels))


class _Activations(nn.Module):
    def __init__(self, model: Network) -> None:
        super().__init__()
        self.model = model

    def forward(self, pairs: Tensor) -> tuple[Tensor, list[Tensor]]:
        return self.model.activations(pairs, fast=True)


class Program:
    def __init__(self, spec: RunSpec, device: str) -> None:
        self.spec, self.device = spec, device
        self.module = _Activations(cast(Network, build_model(spec).to(device)))
        self.example_losses = functools.partial(example_losses, spec.loss.plugin(), spec.loss.dtype)
        self.layout = FlatLayout(self.module.model)
        self.data = {
            name: _Shards(torch.tensor(pairs), torch.tensor(labels), device)
            for name, (pairs, labels) in splits(spec.task).items()
        }
        self._chosen: dict[tuple[str, bytes], _Shards] = {}
        tokens = spec.model.traits.rows_per_example
        train = self.data["train"]
        self.rows = tokens * train.count
        self.real_rows = train.real.repeat(1, tokens)[..., None]  # (shards, rows, 1)
        self.notices: list[str] = []
        self.use(None)

    def use(self, compiler: Callable[[Any], Any] | None) -> None:
        """Compile the parts of a step with `compiler`, or leave them uncompiled if it is None."""
        self.compiled = compiler is not None
        jit: Callable[[Any], Any] = compiler or (lambda function: function)
        self.losses, self.forward = jit(self._losses), jit(self._forward)
        self.purify, self.update = jit(purify), jit(self._update)

    def shards_of(self, split: str, chosen: NDArray[np.int64]) -> _Shards:
        """Return the chosen examples as shards. They are cached, as the same few choices recur."""
        if (key := (split, chosen.tobytes())) not in self._chosen:
            pairs, labels = (column[chosen] for column in splits(self.spec.task)[split])
            self._chosen[key] = _Shards(torch.tensor(pairs), torch.tensor(labels), self.device)
        return self._chosen[key]

    def run_shards(self, weights: Tensor, shards: _Shards) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Return the summed losses, the numbers of right answers, and the hidden layers.

        The first two are (runs, shards), and each layer is (runs, shards, rows, width).
        """
        runs, count = weights.shape[0], shards.pairs.shape[0]
        copies = weights[:, None].expand(-1, count, -1).flatten(0, 1)
        named = {f"model.{name}": view for name, view in self.layout.views(copies).items()}
        pairs = shards.pairs.repeat(runs, 1, 1)
        logits, hidden = torch.func.functional_call(self.module, named, pairs)
        logits = logits.unflatten(0, (runs, count))
        losses = self.example_losses(logits, shards.labels) * shards.real
        right = (logits.argmax(-1) == shards.labels) * shards.real
        return losses.sum(-1), right.sum(-1), [rows.unflatten(0, (runs, count)) for rows in hidden]

    def centred(self, hidden: list[Tensor]) -> Tensor:
        """Return the centred layers as (runs, layers, shards, rows, width), with zero padding."""
        real = self.real_rows
        means = [
            (h.detach() * real).sum(2, keepdim=True).sum(1, keepdim=True) / self.rows
            for h in hidden
        ]
        return torch.stack(
            [(h - mean) * real for h, mean in zip(hidden, means, strict=True)], dim=1
        )

    def covariances(self, centred: Tensor) -> Tensor:
        return (centred.mT @ centred).sum(2) / max(self.rows - 1, 1)

    def _losses(self, weights: Tensor) -> Tensor:
        train = self.data["train"]
        return self.run_shards(weights, train)[0].sum(1) / train.count

    def _forward(self, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        train = self.data["train"]
        losses, _, hidden = self.run_shards(weights, train)
        centred = self.centred(hidden)
        return losses.sum(1) / train.count, centred, self.covariances(centred.detach())

    def plain_gradient(self, weights: Tensor) -> Tensor:
        """Return the gradient of the loss without a penalty, as (runs, parameters)."""
        weights = weights.detach().requires_grad_()
        losses = self.losses(self._any_count(weights))
        return torch.autograd.grad(losses, weights, torch.ones_like(losses))[0]

    def penalised_gradient(
        self, weights: Tensor, ranks: Tensor, strengths: Tensor, normalised: Tensor
    ) -> Tensor:
        """Return the gradient of the loss plus GeomDR, as (runs, parameters).

        `ranks`, `strengths` and `normalised` hold d*, λ and `normalize`, each as (runs, layers).
        """
        weights, any_count = weights.detach().requires_grad_(), self._any_count
        losses, centred, covariances = self.forward(any_count(weights))
        flat, rank = covariances.flatten(0, 1), any_count(ranks.flatten())
        leading = leading_projector(flat, rank, lambda x, r: self.purify(any_count(x), r))
        leading = leading.view_as(covariances)
        # GeomDR's gradient (see methods/geomdr.py) is computed directly, and passed to autograd as
        # the upstream gradient of the centred layers.
        variance = covariances.diagonal(dim1=-2, dim2=-1).sum(-1)
        inverse = torch.where(variance > 0, 1 / variance, 0)
        kept = torch.where(normalised, (covariances * leading).sum((-2, -1)) * inverse, 1)
        scale = strengths * torch.where(normalised, inverse, 1) * (2 / max(self.rows - 1, 1))
        identity = torch.eye(leading.shape[-1], device=self.device)
        tail = (kept[..., None, None] * identity - leading) * scale[..., None, None]
        pushes = (centred.detach().flatten(2, 3) @ tail).view_as(centred)
        upstream = [torch.ones_like(losses), pushes]
        return torch.autograd.grad([losses, centred], weights, upstream)[0]

    def apply(self, packed: Tensor, gradient: Tensor, factors: Tensor) -> None:
        """Take an AdamW step in place. A run's `factors` are λ and then its `adamw_factors`."""
        self.update(self._any_count(packed, 1), self._any_count(gradient), self._any_count(factors))

    def _update(self, packed: Tensor, gradient: Tensor, factors: Tensor) -> None:
        adamw(
            packed, gradient, self.spec.optimizer, factors[:, 1:2], factors[:, 2:3], factors[:, 3:4]
        )

    def _any_count(self, tensor: Tensor, dim: int = 0) -> Tensor:
        """Mark a dimension as dynamic, so that one compilation serves any number of runs."""
        if self.compiled:
            torch._dynamo.maybe_mark_dynamic(tensor, dim)
        return tensor
