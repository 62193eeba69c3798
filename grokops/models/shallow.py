"""Networks with one hidden layer. They read real-valued features, or tokens as one-hot vectors."""

import functools

import torch
from torch import Tensor, nn

from grokops.models.layers import Network, ReLU
from grokops.plugins.interfaces import Model, TaskShape


class Squaring(Model):
    """W₂ (W₁ x)² / (inputs · width), with weights from N(0, 1) (Gromov, arXiv:2301.02679)."""

    width: int

    def build(self, task: TaskShape) -> nn.Module:
        first = OneHotLinear(task, self.width, bias=False)
        second = nn.Linear(self.width, task.classes, bias=False)
        nn.init.normal_(first.weight)
        nn.init.normal_(second.weight)
        return _Shallow(first, _Square(), second, 1 / (first.in_features * self.width))


class Rectifying(Model):
    """W₂ relu(W₁ x + b), with one output for two classes (Merrill et al., arXiv:2303.11873)."""

    width: int

    def build(self, task: TaskShape) -> nn.Module:
        first = OneHotLinear(task, self.width, bias=True)
        second = nn.Linear(self.width, 1 if task.classes == 2 else task.classes, bias=False)
        return _Shallow(first, ReLU(), second, 1)


class OneHotLinear(nn.Linear):
    """W x + b. For tokens, x is their one-hot vectors concatenated, so W x sums columns of W."""

    def __init__(self, task: TaskShape, width: int, bias: bool) -> None:
        super().__init__(task.length * (task.vocabulary or 1), width, bias)
        self.length, self.vocabulary = task.length, task.vocabulary

    def forward(self, input: Tensor) -> Tensor:
        if self.vocabulary is None:
            return super().forward(input)
        tables = self.weight.T.contiguous().split(self.vocabulary)
        columns = [table.index_select(0, input[:, i]) for i, table in enumerate(tables)]
        total: Tensor = functools.reduce(torch.add, columns)
        return total if self.bias is None else total + self.bias


class _Square(nn.Module):
    def forward(self, h: Tensor, fast: bool = False) -> Tensor:
        return h * h


class _Shallow(Network):
    def __init__(
        self, first: OneHotLinear, activation: nn.Module, second: nn.Linear, scale: float
    ) -> None:
        super().__init__()
        self.first, self.activation, self.second, self.scale = first, activation, second, scale
        self.embedding = nn.Identity()  # gives W₁ x + b the name that every built-in model has

    def activations(self, inputs: Tensor, fast: bool = False) -> tuple[Tensor, list[Tensor]]:
        hidden = self.activation(self.embedding(self.first(inputs)), fast)
        outputs = self.second(hidden)
        return outputs if self.scale == 1 else outputs * self.scale, [hidden]
