"""The decoder as one would first write it, with every layer at every position."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from grokops import RunSpec


class PlainBlock(nn.Module):
    def __init__(self, spec: RunSpec) -> None:
        super().__init__()
        model, self.heads, self.norm = spec.model, spec.model.heads, spec.model.params["norm"]
        for name in ("query", "key", "value", "out"):
            self.add_module(name, nn.Linear(model.width, model.width, bias=False))
        self.up = nn.Linear(model.width, model.feedforward, bias=model.params["biases"])
        self.down = nn.Linear(model.feedforward, model.width, bias=model.params["biases"])
        if self.norm != "none":
            self.attention_norm = nn.LayerNorm(model.width)
            self.feedforward_norm = nn.LayerNorm(model.width)

    def attention(self, x: Tensor) -> Tensor:
        n, length, width = x.shape
        q, k, v = (
            layer(x).view(n, length, self.heads, -1).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        future = torch.ones(length, length, dtype=torch.bool).triu(1)
        scores = (q @ k.mT / math.sqrt(q.shape[-1])).masked_fill(future, -math.inf)
        return self.out((scores.softmax(-1) @ v).transpose(1, 2).reshape(n, length, width))

    def feedforward(self, x: Tensor) -> Tensor:
        return self.down(F.relu(self.up(x)))

    def forward(self, h: Tensor) -> Tensor:
        if self.norm == "post":
            h = self.attention_norm(h + self.attention(h))
            return self.feedforward_norm(h + self.feedforward(h))
        if self.norm == "pre":
            h = h + self.attention(self.attention_norm(h))
            return h + self.feedforward(self.feedforward_norm(h))
        h = h + self.attention(h)
        return h + self.feedforward(h)


class PlainDecoder(nn.Module):
    """The tokens are the task's, then `=`, then the operator."""

    def __init__(self, spec: RunSpec) -> None:
        super().__init__()
        task, width, switches = spec.task.shape, spec.model.width, spec.model.params
        self.equals, self.operator = task.vocabulary, switches["operator"]
        length = 2 * task.length if self.operator else task.length + 1
        self.embedding = nn.Embedding(task.vocabulary + 1 + self.operator, width)
        if switches["positions"] == "learned":
            self.position = nn.Parameter(torch.randn(length, width) / math.sqrt(width))
        else:
            waves = [
                [
                    (math.cos if i % 2 else math.sin)(t / 10000 ** (i // 2 * 2 / width))
                    for i in range(width)
                ]
                for t in range(length)
            ]
            self.position = torch.tensor(waves)
        self.blocks = nn.Sequential(*(PlainBlock(spec) for _ in range(spec.model.depth)))
        self.norm = nn.LayerNorm(width) if switches["norm"] == "pre" else nn.Identity()
        self.classifier = nn.Linear(width, task.classes, bias=False)

    def forward(self, inputs: Tensor) -> Tensor:
        columns = []
        for column in inputs.T:
            columns += [column, torch.full_like(column, self.equals + 1)][: 1 + self.operator]
        columns[len(self.position) - 1 :] = [torch.full_like(columns[0], self.equals)]
        h = self.blocks(self.embedding(torch.stack(columns, dim=1)) + self.position)
        return self.classifier(self.norm(h[:, -1]))
