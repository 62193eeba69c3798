"""The GeomDR paper's MLP."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from grokops.models.layers import FeedForward, Network, pair_vocabulary
from grokops.plugins.interfaces import Model, TaskShape


class MLP(Model):
    width: int
    depth: int
    feedforward: int
    input: str
    block: str
    embedding: int

    def build(self, task: TaskShape) -> nn.Module:
        return _MLP(self, pair_vocabulary(task, "mlp"), task.classes)


class _NormedInput(nn.Linear):
    """h₀ = layernorm(gelu(W z₀ + b))."""

    def __init__(self, joined: int, width: int) -> None:
        super().__init__(joined, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, input: Tensor) -> Tensor:
        h: Tensor = self.norm(F.gelu(super().forward(input)))
        return h


class _MLP(Network):
    def __init__(self, spec: MLP, vocabulary: int, classes: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, spec.embedding)
        first = nn.Linear if spec.input == "linear" else _NormedInput
        self.project = first(2 * spec.embedding, spec.width)
        self.blocks = nn.ModuleList(
            FeedForward(spec.width, spec.feedforward, spec.block) for _ in range(spec.depth)
        )
        self.classifier = nn.Linear(spec.width, classes)

    def activations(self, inputs: Tensor, fast: bool = False) -> tuple[Tensor, list[Tensor]]:
        if fast:
            a, b = (self.embedding.weight.index_select(0, tokens) for tokens in inputs.unbind(-1))
        else:
            a, b = self.embedding(inputs).unbind(-2)
        hidden = [self.project(torch.cat([a, b], dim=-1))]
        for block in self.blocks:
            hidden.append(block(hidden[-1]))
        return self.classifier(hidden[-1]), hidden
