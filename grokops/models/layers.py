"""The models' building blocks, for one run or for a stack of runs.

For one run these are torch's own. When every parameter and activation has one more leading
dimension, the same models train many runs at once. (`torch.vmap` would do that too, but under
`torch.compile` it fixes the number of runs, which changes all through a study.)
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.linear(x, weight, bias) if weight.ndim == 2 else x @ weight.mT + bias[:, None]


def take_rows(table: Tensor, index: Tensor) -> Tensor:
    if table.ndim == 2:
        return table.index_select(0, index)
    return table.gather(1, index[..., None].expand(-1, -1, table.shape[-1]))


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class LayerNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        if self.weight.ndim == 1:
            return super().forward(input)
        return (
            F.layer_norm(input, self.normalized_shape) * self.weight[:, None] + self.bias[:, None]
        )


def attend(q: Tensor, k: Tensor, v: Tensor, heads: int, causal: bool) -> Tensor:
    """softmax(q kᵀ / √head size) v for each head. All are (n, positions, width), for one run."""
    q, k, v = (rows.unflatten(-1, (heads, -1)).transpose(1, 2) for rows in (q, k, v))
    scores: Tensor = q @ k.mT * q.shape[-1] ** -0.5  # (n, heads, query, key)
    if causal:
        scores = scores + scores.new_full(scores.shape[-2:], -torch.inf).triu(1)
    return (scores.softmax(-1) @ v).transpose(1, 2).flatten(2)


def head_sigmoid(terms: Tensor, heads: int) -> Tensor:
    """For each feature, σ(the sum of `terms` over its head / √head size): (..., 2, n, width)."""
    size = terms.shape[-1] // heads
    if terms.ndim > 3:
        by_head = terms.unflatten(-1, (heads, size))
        weights = torch.sigmoid(by_head.sum(-1, keepdim=True) * size**-0.5)
        return weights.expand_as(by_head).flatten(-2)
    # Uncompiled, sums and broadcasts over so few features are slower than products with 0s and 1s.
    member = torch.eye(heads, dtype=terms.dtype, device=terms.device).repeat_interleave(size, 0)
    return torch.sigmoid(terms @ (member * size**-0.5)) @ member.T
