"""A causal decoder that reads `a b =` or `a op b =`, and answers at the `=`.

Its fast form saves work in two ways. The first layer's q, k and v depend only on a token and its
position, so they are computed once for each such pair. And the last layer is computed only at `=`.
"""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from grokops.errors import InputError
from grokops.models.layers import Attention, Network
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
        network = _Decoder(self, task.length, task.vocabulary, task.classes)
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


def _gather(table: Tensor, index: Tensor) -> Tensor:
    """Look up `index`, (n, positions), in `table`, (rows, ...), giving (n, positions, ...)."""
    return table.index_select(0, index.flatten()).view(-1, index.shape[1], *table.shape[1:])


class _ReLU(nn.Module):
    """A ReLU that works in place only in the fast form, as that overwrites what a hook has read."""

    def forward(self, h: Tensor, inplace: bool = False) -> Tensor:
        return F.relu(h, inplace)


class _Block(nn.Module):
    def __init__(self, spec: Decoder, last: bool) -> None:
        super().__init__()
        self.heads, self.last, self.post_norm = spec.heads, last, spec.norm == "post"
        self.query, self.key, self.value, self.out = (
            nn.Linear(spec.width, spec.width, bias=False) for _ in range(4)
        )
        self.attention = Attention(spec.heads, causal=True)
        self.up = nn.Linear(spec.width, spec.feedforward, spec.biases)
        self.activation = _ReLU()
        self.down = nn.Linear(spec.feedforward, spec.width, spec.biases)
        self.attention_norm, self.feedforward_norm = (
            nn.Identity() if spec.norm == "none" else nn.LayerNorm(spec.width) for _ in range(2)
        )

    def forward(self, h: Tensor, index: Tensor | None = None, fast: bool = False) -> Tensor:
        """Map (n, positions, width) to the same shape, or to (n, width) in a fast last block.

        With `index`, which only the fast form takes, the input is h[index], and row 0 of h is `=`.
        """
        x = h if self.post_norm else self.attention_norm(h)
        if fast:
            h, mixed = self._attend_at_end(h, x, index) if self.last else self._attend(h, x, index)
            mixed = mixed.flatten(-2)
        else:
            mixed = self.attention.attend(self.query(x), self.key(x), self.value(x))
        h = h + self.out(mixed)
        if self.post_norm:
            h = self.attention_norm(h)
        x = h if self.post_norm else self.feedforward_norm(h)
        if fast:
            # x is flattened to rows first. Otherwise the ReLU would change a view in place, and
            # autograd would copy the activations to track that.
            h = h + self.down(self.activation(self.up(x.flatten(0, -2)), inplace=True)).view_as(h)
        else:
            h = h + self.down(self.activation(self.up(x)))
        out: Tensor = self.feedforward_norm(h) if self.post_norm else h
        return out

    def _by_head(self, rows: Tensor) -> Tensor:
        return rows.view(*rows.shape[:-1], self.heads, -1)

    def _attend(self, h: Tensor, x: Tensor, index: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the residual stream, and the heads' outputs as (n, positions, heads, size)."""
        q, k, v = (self._by_head(project(x)) for project in (self.query, self.key, self.value))
        if index is not None:
            h, q, k, v = (_gather(rows, index) for rows in (h, q, k, v))
        q, k, v = (rows.transpose(1, 2) for rows in (q, k, v))
        return h, F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)

    def _attend_at_end(self, h: Tensor, x: Tensor, index: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the residual stream at `=`, and the heads' outputs there as (n, heads, size)."""
        k, v = self._by_head(self.key(x)), self._by_head(self.value(x))
        if index is None:
            h, scores = h[:, -1], (self._by_head(self.query(x[:, -1:])) * k).sum(-1)
        else:
            h, scores = h[:1], (self._by_head(self.query(x[:1])) * k).sum(-1)
            scores, v = _gather(scores, index), _gather(v, index)
        weights = (scores * k.shape[-1] ** -0.5).softmax(1)  # (n, positions, heads)
        return h, (weights[..., None] * v).sum(1)


class _Decoder(Network):
    position: Tensor

    def __init__(self, spec: Decoder, length: int, vocabulary: int, classes: int) -> None:
        super().__init__()
        self.length, self.stride = length, 2 if spec.operator else 1
        count = self.stride * (length - 1) + 2
        self.embedding = nn.Embedding(vocabulary, spec.width)
        self.markers = nn.Embedding(self.stride, spec.width)  # `=`, then the operator
        if spec.positions == "learned":
            self.position = nn.Parameter(torch.randn(count, spec.width))
        else:
            self.register_buffer("position", _sinusoids(count, spec.width))
        self.blocks = nn.ModuleList(_Block(spec, i == spec.depth - 1) for i in range(spec.depth))
        self.norm = nn.LayerNorm(spec.width) if spec.norm == "pre" else nn.Identity()
        self.classifier = nn.Linear(spec.width, classes, bias=False)

    def _distinct_rows(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return a table with a row for each token at each position that the token can take, and an
        index, (n, positions), that picks each example's rows from the table."""
        markers = [self.markers.weight[:1] + self.position[-1:]]
        if self.stride == 2:
            markers.append(self.markers.weight[1:] + self.position[1:-1:2])
        first = sum(len(rows) for rows in markers)
        # These rows come last, in token order, so that an unknown token lies outside the table.
        tokens = self.embedding.weight[:, None] + self.position[: -1 : self.stride]
        columns = []
        for i, column in enumerate(inputs.unbind(1)):
            if self.stride == 2 and i > 0:
                columns.append(torch.full_like(column, i))
            columns.append(first + self.length * column + i)
        columns.append(torch.zeros_like(columns[0]))
        return torch.cat([*markers, tokens.flatten(0, 1)]), torch.stack(columns, 1)

    def _embedded(self, inputs: Tensor) -> Tensor:
        """Embed `a b =` or `a op b =` and add the positions, giving (n, positions, width)."""
        tokens, equals = self.embedding(inputs), torch.zeros_like(inputs[:, :1])
        if self.stride == 1:
            return torch.cat([tokens, self.markers(equals)], dim=1) + self.position
        markers = self.markers(torch.cat([torch.ones_like(inputs[:, 1:]), equals], dim=1))
        return torch.stack([tokens, markers], dim=2).flatten(1, 2) + self.position

    def activations(self, inputs: Tensor, fast: bool = False) -> tuple[Tensor, list[Tensor]]:
        """Return the logits and the hidden layers. The last layer has only the rows at `=`."""
        h, index = self._distinct_rows(inputs) if fast else (self._embedded(inputs), None)
        *earlier, last = self.blocks
        hidden = []
        for block in earlier:
            h, index = block(h, index, fast=True) if fast else block(h), None
            hidden.append(h.flatten(0, 1))
        h = last(h, index, fast=True) if fast else last(h)[:, -1]
        return self.classifier(self.norm(h)), [*hidden, h]
