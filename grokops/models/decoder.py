"""A causal decoder that reads `a b =` or `a op b =`, and answers at the `=`.

This file has its parameters and its plain form. The fast form is in `fast_decoder.py`.
"""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from grokops.errors import InputError
from grokops.models.fast_decoder import Attend, FastPass
from grokops.models.layers import Attention, Network, ReLU
from grokops.plugins.interfaces import Model, TaskShape


class Decoder(Model):
    """A causal decoder, whose defaults are those of Nanda et al. (arXiv:2301.05217)."""

    width: int
    depth: int
    feedforward: int
    heads: int
    norm: Literal["none", "pre", "post"] = Field(
        "none", description="LayerNorm before each branch and the classifier, or after each sum."
    )
    positions: Literal["learned", "sinusoidal"] = Field(
        "learned", description="Added to the tokens."
    )
    operator: bool = Field(False, description="Put a token for the operation between the inputs.")
    biases: bool = Field(True, description="In the feed-forward. No other matrix has any.")
    init: Literal["normal", "torch"] = Field(
        "normal", description="N(0, 1/width), the classifier N(0, 1/tokens); or torch's defaults."
    )

    def build(self, task: TaskShape) -> nn.Module:
        if task.vocabulary is None:
            raise InputError("the decoder reads tokens, and this task's inputs are real values")
        network = DecoderNetwork(self, task.length, task.vocabulary, task.classes)
        if self.init == "normal":
            for name, parameter in network.named_parameters():
                if name == "classifier.weight":
                    nn.init.normal_(parameter, std=(task.classes + 1) ** -0.5)
                elif parameter.ndim == 2:
                    nn.init.normal_(parameter, std=self.width**-0.5)
                elif name.endswith("bias"):
                    nn.init.zeros_(parameter)
        return network


def _sinusoids(count: int, width: int) -> Tensor:
    """Return sin (even features) and cos (odd features) of position / 10000^(2i / width)."""
    feature = torch.arange(width, dtype=torch.float64)
    angles = torch.arange(count)[:, None] / 10000 ** ((feature - feature % 2) / width)
    return torch.where(feature % 2 == 0, angles.sin(), angles.cos()).float()


class Block(nn.Module):
    def __init__(self, spec: Decoder) -> None:
        super().__init__()
        self.heads, self.post_norm = spec.heads, spec.norm == "post"
        self.query, self.key, self.value, self.out = (
            nn.Linear(spec.width, spec.width, bias=False) for _ in range(4)
        )
        self.attention = Attention(spec.heads, causal=True)
        self.up = nn.Linear(spec.width, spec.feedforward, spec.biases)
        self.activation = ReLU()
        self.down = nn.Linear(spec.feedforward, spec.width, spec.biases)
        self.attention_norm, self.feedforward_norm = (
            nn.Identity() if spec.norm == "none" else nn.LayerNorm(spec.width) for _ in range(2)
        )

    def forward(self, h: Tensor, attend: Attend | None = None) -> Tensor:
        """Map (n, positions, width) to the same shape.

        The fast form passes its own way to `attend`. Then the input and the output are tables of
        shape (rows, width), and `attend` decides which rows the output has.
        """
        x = h if self.post_norm else self.attention_norm(h)
        if attend:
            h, mixed = attend(self, h, x)
        else:
            mixed = self.attention.attend(self.query(x), self.key(x), self.value(x))
        h = h + self.out(mixed)
        if self.post_norm:
            h = self.attention_norm(h)
        x = h if self.post_norm else self.feedforward_norm(h)
        h = h + self.down(self.activation(self.up(x), fast=attend is not None))
        out: Tensor = self.feedforward_norm(h) if self.post_norm else h
        return out


class DecoderNetwork(Network):
    position: Tensor

    def __init__(self, spec: Decoder, length: int, vocabulary: int, classes: int) -> None:
        super().__init__()
        self.has_norms = spec.norm != "none"
        self.stride = 2 if spec.operator else 1  # positions from one input token to the next
        count = self.stride * (length - 1) + 2
        self.embedding = nn.Embedding(vocabulary, spec.width)
        self.markers = nn.Embedding(self.stride, spec.width)  # `=`, then the operator
        if spec.positions == "learned":
            self.position = nn.Parameter(torch.randn(count, spec.width))
        else:
            self.register_buffer("position", _sinusoids(count, spec.width))
        self.blocks = nn.ModuleList(Block(spec) for _ in range(spec.depth))
        self.norm = nn.LayerNorm(spec.width) if spec.norm == "pre" else nn.Identity()
        self.classifier = nn.Linear(spec.width, classes, bias=False)

    def embedded(self, inputs: Tensor) -> Tensor:
        """Embed `a b =` or `a op b =` and add the positions, giving (n, positions, width)."""
        tokens, equals = self.embedding(inputs), torch.zeros_like(inputs[:, :1])
        if self.stride == 1:
            return torch.cat([tokens, self.markers(equals)], dim=1) + self.position
        markers = self.markers(torch.cat([torch.ones_like(inputs[:, 1:]), equals], dim=1))
        return torch.stack([tokens, markers], dim=2).flatten(1, 2) + self.position

    def activations(self, inputs: Tensor, fast: bool = False) -> tuple[Tensor, list[Tensor]]:
        """Return the logits and the hidden layers. The last layer has only the rows at `=`."""
        if fast:
            return FastPass(self, inputs).activations(with_hidden=True)
        h, layers = self.embedded(inputs), []
        for block in self.blocks:
            h = block(h)
            layers.append(h)
        hidden = [*(layer.flatten(0, 1) for layer in layers[:-1]), h[:, -1]]
        return self.classifier(self.norm(hidden[-1])), hidden

    def forward(self, inputs: Tensor, fast: bool = False) -> Tensor:
        if fast:
            return FastPass(self, inputs).activations(with_hidden=False)[0]
        return self.activations(inputs)[0]
