"""A model of your own: any nn.Module, here with batch norm, dropout and tied weights.

Try it with `grokops study examples/own_model.toml`.
"""

from typing import Any

from torch import Tensor, nn

import grokops


class Tied(grokops.Model):
    width: int = 64
    dropout: float = 0.0

    def build(self, task: Any) -> nn.Module:
        return TiedNetwork(task.length, task.vocabulary, self.width, self.dropout)


class TiedNetwork(nn.Module):
    def __init__(self, length: int, tokens: int, width: int, dropout: float) -> None:
        super().__init__()
        self.embedding = nn.Embedding(tokens, width)
        self.mix = nn.Sequential(
            nn.Linear(length * width, 4 * width),
            nn.BatchNorm1d(4 * width),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(4 * width, width),
        )
        self.classifier = nn.Linear(width, tokens, bias=False)
        self.classifier.weight = self.embedding.weight
        nn.init.normal_(self.embedding.weight, std=width**-0.5)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.classifier(self.mix(self.embedding(inputs).flatten(1)))
