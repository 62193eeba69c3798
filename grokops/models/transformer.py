"""The GeomDR paper's Transformer, an encoder of two tokens."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from grokops.models.layers import Attention, FeedForward, Network, head_sigmoid, pair_vocabulary
from grokops.plugins.interfaces import Model, TaskShape


class Transformer(Model):
    width: int
    depth: int
    feedforward: int
    heads: int
    position_std: float

    def build(self, task: TaskShape) -> nn.Module:
        return _Transformer(self, pair_vocabulary(task, "transformer"), task.classes)


class EncoderLayer(nn.Module):
    """A pre-norm `nn.TransformerEncoderLayer` for exactly two tokens, initialised as torch's is."""

    def __init__(self, spec: Transformer) -> None:
        super().__init__()
        self.heads = spec.heads
        self.norm = nn.LayerNorm(spec.width)
        self.qkv = nn.Linear(spec.width, 3 * spec.width)
        self.attention = Attention(spec.heads, causal=False)
        self.out = nn.Linear(spec.width, spec.width)
        self.feedforward = FeedForward(spec.width, spec.feedforward)
        nn.init.xavier_uniform_(self.qkv.weight)
        nn.init.zeros_(self.qkv.bias)
        nn.init.zeros_(self.out.bias)

    def forward(self, h: Tensor, index: Tensor | None = None, fast: bool = False) -> Tensor:
        """Map (n, 2, width) to the same shape. The fast form takes other shapes: see `_fast`."""
        if fast:
            return self._fast(h, index)
        q, k, v = self.qkv(self.norm(h)).chunk(3, dim=-1)
        out: Tensor = self.feedforward(h + self.out(self.attention.attend(q, k, v)))
        return out

    def _fast(self, h: Tensor, index: Tensor | None) -> Tensor:
        """Map (2n, width) to the same shape. With `index`, the input is h[index]. The rows are
        projected before they are gathered, as the first layer has only 2 · vocabulary of them."""
        x = self.norm(h)
        weights, biases = self.qkv.weight.chunk(3, dim=-2), self.qkv.bias.chunk(3, dim=-1)
        q, k, v = (F.linear(x, w, b) for w, b in zip(weights, biases, strict=True))
        if index is not None:
            h, q, k, v = (rows.index_select(0, index) for rows in (h, q, k, v))
        q, k, v = (rows.unflatten(-2, (2, -1)) for rows in (q, k, v))  # (2, n, width)
        (k0, k1), (v0, v1) = k.split(1, dim=-3), v.split(1, dim=-3)
        # A softmax over two keys is a sigmoid: each head gives v1 + σ(q·(k0 − k1)/√d) (v0 − v1).
        mixed = torch.addcmul(v1, head_sigmoid(q * (k0 - k1), self.heads), v0 - v1)
        out: Tensor = self.feedforward(h + self.out(mixed.flatten(-3, -2)))
        return out


class _Transformer(Network):
    def __init__(self, spec: Transformer, vocabulary: int, classes: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, spec.width)
        self.position = nn.Parameter(spec.position_std * torch.randn(2, spec.width))
        self.blocks = nn.ModuleList(EncoderLayer(spec) for _ in range(spec.depth))
        self.norm = nn.LayerNorm(spec.width)
        self.classifier = nn.Linear(spec.width, classes)

    def activations(self, inputs: Tensor, fast: bool = False) -> tuple[Tensor, list[Tensor]]:
        if fast:
            return self._fast(inputs)
        h, hidden = self.embedding(inputs) + self.position, []
        for block in self.blocks:
            h = block(h)
            hidden.append(h.transpose(0, 1).flatten(0, 1))
        return self.classifier(self.norm(h.mean(1))), hidden

    def _fast(self, pairs: Tensor) -> tuple[Tensor, list[Tensor]]:
        # A token's row is 2 · token + position, so that an unknown token lies outside the table.
        table = (self.embedding.weight.unsqueeze(-2) + self.position.unsqueeze(-3)).flatten(-3, -2)
        index = torch.cat([2 * pairs[..., 0], 2 * pairs[..., 1] + 1], dim=-1)
        hidden = [self.blocks[0](table, index, fast=True)]
        for block in list(self.blocks)[1:]:
            hidden.append(block(hidden[-1], fast=True))
        first, second = hidden[-1].unflatten(-2, (2, -1)).unbind(-3)
        return self.classifier(self.norm((first + second) / 2)), hidden
