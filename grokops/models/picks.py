"""Weighted sums of a few rows of a table, and dot products with them, without copying the rows."""

import functools
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from grokops.models.layers import is_eager_on_cpu


def check_tokens(tokens: Tensor, vocabulary: int) -> None:
    """Refuse an unknown token, whose index could pick another token's row."""
    if is_eager_on_cpu(tokens) and ((tokens < 0) | (tokens >= vocabulary)).any():
        raise IndexError(f"the model's tokens go from 0 to {vocabulary - 1}")


class Picks:
    """A choice of k rows from a table for each of n items, on the CPU.

    `index` is (n, k), and the table is (`rows`, width). The index is not checked against `rows`.
    """

    def __init__(self, index: Tensor, rows: int) -> None:
        self.index, self.rows = index.contiguous(), rows

    def mix(self, weights: Tensor, table: Tensor) -> Tensor:
        """Return Σₖ weights[i, k] · table[index[i, k]] for each item i, as (n, width)."""
        return _derivative(self, None, weights, table)

    def dots(self, items: Tensor, table: Tensor) -> Tensor:
        """Return items[i] · table[index[i, k]] for each item i and each k, as (n, k)."""
        return _derivative(self, items, None, table)

    @functools.cached_property
    def by_row(self) -> tuple[Tensor, Tensor, Tensor]:
        """The order that sorts the picks by row, their items in that order, and where each row's
        picks begin."""
        picks = self.index.flatten()
        if self.rows <= 2**16:  # NumPy sorts such keys several times as fast as torch does
            order = torch.from_numpy(picks.numpy().astype(np.uint16).argsort(kind="stable"))
        else:
            order = picks.argsort(stable=True)
        counts = picks.bincount(minlength=self.rows)
        return order, self.items.index_select(0, order), counts.cumsum(0) - counts

    @functools.cached_property
    def items(self) -> Tensor:
        """The item that makes each pick, (n · k,)."""
        return torch.arange(len(self.index))[:, None].expand_as(self.index).flatten().contiguous()


class _Derivative(torch.autograd.Function):
    """The derivative of Σ weights[i, k] · items[i] · table[index[i, k]] by the factor that is None.

    The sum is linear in each of its three factors, so the derivatives of one of these derivatives
    are the other two. That gives autograd every order.
    """

    @staticmethod
    def forward(ctx: Any, picks: Picks, items: Any, weights: Any, table: Any) -> Tensor:
        ctx.picks = picks
        ctx.save_for_backward(items, weights, table)
        if items is None:
            return _bags(picks.index, table, None, weights)
        if table is None:
            order, pickers, starts = picks.by_row
            return _bags(pickers, items, starts, weights.flatten().index_select(0, order))
        flat = picks.index.flatten()
        starts = torch.arange(0, len(flat), picks.index.shape[1])
        if odd := -table.shape[1] % 4:  # MKL takes three times as long over such rows
            items, table = F.pad(items, (0, odd)), F.pad(table, (0, odd))
        dots: Tensor = torch.ops.aten._embedding_bag_per_sample_weights_backward(
            items.contiguous(), table.contiguous(), flat, starts, picks.items, 0
        )
        return dots.view_as(picks.index)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        factors = [upstream if factor is None else factor for factor in ctx.saved_tensors]
        gradients = [
            _derivative(ctx.picks, *factors[:i], None, *factors[i + 1 :]) if wanted else None
            for i, wanted in enumerate(ctx.needs_input_grad[1:])
        ]
        return None, *gradients


def _derivative(picks: Picks, *factors: Tensor | None) -> Tensor:
    out: Tensor = _Derivative.apply(picks, *factors)
    return out


def _bags(index: Tensor, table: Tensor, starts: Tensor | None, weights: Tensor) -> Tensor:
    # torch has its quick kernel only for contiguous tensors, and does more if they need gradients.
    table, weights = table.detach().contiguous(), weights.detach().contiguous()
    return F.embedding_bag(index, table, starts, mode="sum", per_sample_weights=weights)
