"""The paper's two networks. Each maps token pairs (n, 2) to logits (n, classes)."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from grokops.layers import LayerNorm, Linear, head_sigmoid, linear, take_rows
from grokops.specs.run import ModelSpec, RunSpec

_SEEDING = threading.Lock()  # torch's generator is shared by all of a process's threads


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
    """A residual block. A single one has no W₂.

    pre:  h + W₂ gelu(W₁ layernorm(h))
    post: layernorm(h + W₂ gelu(W₁ h))
    """

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.post_norm = spec.post_norm
        self.norm = LayerNorm(spec.width)
        self.up = Linear(spec.width, spec.width if spec.single else spec.feedforward)
        self.down = nn.Identity() if spec.single else Linear(spec.feedforward, spec.width)

    def forward(self, h: Tensor) -> Tensor:
        total: Tensor = h + self.down(F.gelu(self.up(h if self.post_norm else self.norm(h))))
        out: Tensor = self.norm(total) if self.post_norm else total
        return out


class MLP(Network):
    def __init__(self, spec: ModelSpec, vocabulary: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, spec.embedding)
        self.project = Linear(2 * spec.embedding, spec.width)
        self.blocks = nn.ModuleList(FeedForward(spec) for _ in range(spec.depth))
        self.classifier = Linear(spec.width, vocabulary)

    def activations(self, pairs: Tensor) -> tuple[Tensor, list[Tensor]]:
        a, b = (take_rows(self.embedding.weight, tokens) for tokens in pairs.unbind(-1))
        hidden = [self.project(torch.cat([a, b], dim=-1))]
        for block in self.blocks:
            hidden.append(block(hidden[-1]))
        return self.classifier(hidden[-1]), hidden


class EncoderLayer(nn.Module):
    """A pre-norm `nn.TransformerEncoderLayer`, initialised alike, for exactly two tokens."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.heads = spec.heads
        self.norm = LayerNorm(spec.width)
        self.qkv = Linear(spec.width, 3 * spec.width)
        self.out = Linear(spec.width, spec.width)
        self.feedforward = FeedForward(spec)
        nn.init.xavier_uniform_(self.qkv.weight)
        nn.init.zeros_(self.qkv.bias)
        nn.init.zeros_(self.out.bias)

    def forward(self, h: Tensor, index: Tensor | None = None) -> Tensor:
        """(2n, width) → (2n, width). With `index`, the input is h[index], projected before it
        is gathered: the first layer has only 2 · vocabulary distinct rows."""
        x = self.norm(h)
        weights, biases = self.qkv.weight.chunk(3, dim=-2), self.qkv.bias.chunk(3, dim=-1)
        q, k, v = (linear(x, w, b) for w, b in zip(weights, biases, strict=True))
        if index is not None:
            h, q, k, v = (take_rows(rows, index) for rows in (h, q, k, v))
        q, k, v = (rows.unflatten(-2, (2, -1)) for rows in (q, k, v))  # (2, n, width)
        (k0, k1), (v0, v1) = k.split(1, dim=-3), v.split(1, dim=-3)
        # A softmax over two keys is a sigmoid: each head gives v1 + σ(q·(k0 − k1)/√d) (v0 − v1).
        mixed = torch.addcmul(v1, head_sigmoid(q * (k0 - k1), self.heads), v0 - v1)
        out: Tensor = self.feedforward(h + self.out(mixed.flatten(-3, -2)))
        return out


class Transformer(Network):
    def __init__(self, spec: ModelSpec, vocabulary: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, spec.width)
        self.position = nn.Parameter(spec.position_std * torch.randn(2, spec.width))
        self.blocks = nn.ModuleList(EncoderLayer(spec) for _ in range(spec.depth))
        self.norm = LayerNorm(spec.width)
        self.classifier = Linear(spec.width, vocabulary)

    def activations(self, pairs: Tensor) -> tuple[Tensor, list[Tensor]]:
        # Row 2 · token + position; a token outside the vocabulary then lies outside the table.
        table = (self.embedding.weight.unsqueeze(-2) + self.position.unsqueeze(-3)).flatten(-3, -2)
        index = torch.cat([2 * pairs[..., 0], 2 * pairs[..., 1] + 1], dim=-1)
        hidden = [self.blocks[0](table, index)]
        for block in list(self.blocks)[1:]:
            hidden.append(block(hidden[-1]))
        first, second = hidden[-1].unflatten(-2, (2, -1)).unbind(-3)
        return self.classifier(self.norm((first + second) / 2)), hidden


def build_model(spec: RunSpec) -> Network:
    """The run's network at step 0, on the CPU. The caller's random state is left alone."""
    architecture = Transformer if spec.model.kind == "transformer" else MLP
    with _SEEDING, torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(spec.seed)
        model = architecture(spec.model, spec.task.vocabulary)
        for parameter in model.parameters():
            parameter.mul_(spec.model.init_scale)
    return model


def load_model(spec: RunSpec, weights: Mapping[str, NDArray[np.generic]]) -> Network:
    model = build_model(spec)
    model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return model.eval()
