"""The layers that the built-in networks share."""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from grokops.errors import InputError
from grokops.plugins.interfaces import TaskShape


class ReLU(nn.Module):
    """A ReLU that works in place only in the fast form, as that overwrites what a hook has read."""

    def forward(self, h: Tensor, fast: bool = False) -> Tensor:
        return F.relu(h, inplace=fast)


class Attention(nn.Module):
    """Attention. The module's output is the pattern, so that a hook can read it."""

    def __init__(self, heads: int, causal: bool) -> None:
        super().__init__()
        self.heads, self.causal = heads, causal

    def _by_head(self, rows: Tensor) -> Tensor:
        by_head: Tensor = rows.unflatten(-1, (self.heads, -1))
        return by_head.transpose(1, 2)

    def forward(self, q: Tensor, k: Tensor) -> Tensor:
        """Return the pattern softmax(q kᵀ / √head size), as (n, heads, query, key)."""
        q, k = self._by_head(q), self._by_head(k)
        scores: Tensor = q @ k.mT * q.shape[-1] ** -0.5
        if self.causal:
            scores = scores + scores.new_full(scores.shape[-2:], -torch.inf).triu(1)
        return scores.softmax(-1)

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Return each head's pattern times its values. All tensors are (n, positions, width)."""
        mixed: Tensor = self(q, k) @ self._by_head(v)
        return mixed.transpose(1, 2).flatten(2)


def is_eager_on_cpu(tensor: Tensor) -> bool:
    """Return whether shortcuts for a CPU apply: not on a GPU, nor in a stack of runs."""
    return tensor.is_cpu and not torch._C._are_functorch_transforms_active()


def head_sigmoid(terms: Tensor, heads: int) -> Tensor:
    """Return, for each feature, σ(the sum of `terms` over the feature's head / √head size). Both
    `terms` and the result have shape (..., 2, n, width)."""
    size = terms.shape[-1] // heads
    if not is_eager_on_cpu(terms):
        by_head = terms.unflatten(-1, (heads, size))
        weights = torch.sigmoid(by_head.sum(-1, keepdim=True) * size**-0.5)
        return weights.expand_as(by_head).flatten(-2)
    # Uncompiled, sums and broadcasts over so few features are slower than products with 0s and 1s.
    member = torch.eye(heads, dtype=terms.dtype, device=terms.device).repeat_interleave(size, 0)
    return torch.sigmoid(terms @ (member * size**-0.5)) @ member.T


class Network(nn.Module, ABC):
    """A model that computes one function in two ways, from the same parameters.

    The plain form calls every submodule, with the examples first, so torch's hooks work on it. The
    engines ask for the `fast` form, which shares work between examples and skips some submodules.
    """

    blocks: nn.ModuleList

    @abstractmethod
    def activations(self, inputs: Tensor, fast: bool = False) -> tuple[Tensor, list[Tensor]]:
        """Return the logits, and each hidden layer as (rows, width)."""

    def hidden(self, inputs: Tensor) -> list[Tensor]:
        """Return each hidden layer as (rows, width). The Transformer has a's n rows, then b's."""
        return self.activations(inputs)[1]

    def forward(self, inputs: Tensor, fast: bool = False) -> Tensor:
        return self.activations(inputs, fast)[0]


class FeedForward(nn.Module):
    """A residual block. With `pre-single` or `post-single`, the block has no W₂.

    pre:  h + W₂ gelu(W₁ layernorm(h))
    post: layernorm(h + W₂ gelu(W₁ h))
    """

    def __init__(self, width: int, inner: int, block: str = "pre") -> None:
        super().__init__()
        self.post_norm, single = block.startswith("post"), block.endswith("single")
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, width if single else inner)
        self.down = nn.Identity() if single else nn.Linear(inner, width)

    def forward(self, h: Tensor) -> Tensor:
        total: Tensor = h + self.down(F.gelu(self.up(h if self.post_norm else self.norm(h))))
        out: Tensor = self.norm(total) if self.post_norm else total
        return out


def pair_vocabulary(task: TaskShape, name: str) -> int:
    """Return the size of the task's vocabulary, or refuse inputs that are not two tokens."""
    if task.vocabulary is None or task.length != 2:
        inputs = f"{task.length} {'real values' if task.vocabulary is None else 'tokens'}"
        raise InputError(
            f"the {name} reads two tokens, and this task's inputs are {inputs}; "
            "model.kind may also be decoder, relu, quadratic or your own"
        )
    return task.vocabulary
