"""The paper's two networks. Each maps token pairs (n, 2) to logits (n, classes)."""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from grokops.specs.run import ModelSpec, RunSpec


class Network(nn.Module, ABC):
    blocks: nn.ModuleList

    @abstractmethod
    def activations(self, pairs: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The logits, and each hidden layer as (rows, width)."""

    def hidden(self, pairs: Tensor) -> list[Tensor]:
        """Each hidden layer as (rows, width). The Transformer has a's n rows, then b's."""
        return self.activations(pairs)[1]

    def forward(self, pairs: Tensor) -> Tensor:
        return self.activations(pairs)[0]


class FeedForward(nn.Module):
    """h + W₂ gelu(W₁ layernorm(h))"""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(spec.width)
        self.up = nn.Linear(spec.width, spec.feedforward)
        self.down = nn.Linear(spec.feedforward, spec.width)

    def forward(self, h: Tensor) -> Tensor:
        out: Tensor = h + self.down(F.gelu(self.up(self.norm(h))))
        return out


class MLP(Network):
    def __init__(self, spec: ModelSpec, vocabulary: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, spec.embedding)
        self.project = nn.Linear(2 * spec.embedding, spec.width)
        self.blocks = nn.ModuleList(FeedForward(spec) for _ in range(spec.depth))
        self.classifier = nn.Linear(spec.width, vocabulary)

    def activations(self, pairs: Tensor) -> tuple[Tensor, list[Tensor]]:
        hidden = [self.project(self.embedding(pairs).flatten(1))]
        for block in self.blocks:
            hidden.append(block(hidden[-1]))
        return self.classifier(hidden[-1]), hidden


class EncoderLayer(nn.Module):
    """A pre-norm `nn.TransformerEncoderLayer`, initialised alike, for exactly two tokens."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.heads = spec.heads
        self.norm = nn.LayerNorm(spec.width)
        self.qkv = nn.Linear(spec.width, 3 * spec.width)
        self.out = nn.Linear(spec.width, spec.width)
        self.feedforward = FeedForward(spec)
        nn.init.xavier_uniform_(self.qkv.weight)
        nn.init.zeros_(self.qkv.bias)
        nn.init.zeros_(self.out.bias)

    def forward(self, h: Tensor, index: Tensor | None = None) -> Tensor:
        """(2n, width) → (2n, width). With `index`, the input is h[index], projected before it
        is gathered: the first layer has only 2 · vocabulary distinct rows."""
        width = h.shape[-1]
        x = self.norm(h)
        weights, biases = self.qkv.weight.chunk(3), self.qkv.bias.chunk(3)
        q, k, v = (F.linear(x, w, b) for w, b in zip(weights, biases, strict=True))
        if index is not None:
            h, q, k, v = (rows.index_select(0, index) for rows in (h, q, k, v))
        k0, k1 = k.view(2, -1, width).unbind()
        v0, v1 = v.view(2, -1, width).unbind()
        # A softmax over two keys is a sigmoid: each head gives v1 + σ(q·(k0 − k1)/√d) (v0 − v1).
        # Products with `member` sum over a head's features, and spread its weight back over them.
        size = width // self.heads
        member = torch.eye(self.heads, dtype=h.dtype, device=h.device).repeat_interleave(size, 0)
        scores = (q.view(2, -1, width) * (k0 - k1)) @ (member * size**-0.5)  # (2, n, heads)
        mixed = torch.addcmul(v1, scores.sigmoid() @ member.T, v0 - v1)
        out: Tensor = self.feedforward(h + self.out(mixed.view(-1, width)))
        return out


class Transformer(Network):
    def __init__(self, spec: ModelSpec, vocabulary: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, spec.width)
        self.position = nn.Parameter(spec.position_std * torch.randn(2, spec.width))
        self.blocks = nn.ModuleList(EncoderLayer(spec) for _ in range(spec.depth))
        self.norm = nn.LayerNorm(spec.width)
        self.classifier = nn.Linear(spec.width, vocabulary)

    def activations(self, pairs: Tensor) -> tuple[Tensor, list[Tensor]]:
        # Row 2 · token + position; a token outside the vocabulary then lies outside the table.
        table = (self.embedding.weight[:, None] + self.position).flatten(0, 1)
        index = torch.cat([2 * pairs[:, 0], 2 * pairs[:, 1] + 1])
        hidden = [self.blocks[0](table, index)]
        for block in list(self.blocks)[1:]:
            hidden.append(block(hidden[-1]))
        first, second = hidden[-1].view(2, -1, table.shape[-1]).unbind()
        return self.classifier(self.norm((first + second) / 2)), hidden


def build_model(spec: RunSpec) -> Network:
    """The run's network at step 0, on the CPU. The caller's random state is left alone."""
    architecture = Transformer if spec.model.kind == "transformer" else MLP
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(spec.seed)
        model = architecture(spec.model, spec.task.vocabulary)
        for parameter in model.parameters():
            parameter.mul_(spec.model.init_scale)
    return model
