"""What the paper's two networks share. Each maps token pairs (n, 2) to logits (n, classes)."""

from abc import ABC, abstractmethod

import torch.nn.functional as F
from torch import Tensor, nn

from grokops.errors import InputError
from grokops.models.layers import LayerNorm, Linear
from grokops.specs.interfaces import TaskShape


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

    def __init__(self, width: int, inner: int, block: str = "pre") -> None:
        super().__init__()
        self.post_norm, single = block.startswith("post"), block.endswith("single")
        self.norm = LayerNorm(width)
        self.up = Linear(width, width if single else inner)
        self.down = nn.Identity() if single else Linear(inner, width)

    def forward(self, h: Tensor) -> Tensor:
        total: Tensor = h + self.down(F.gelu(self.up(h if self.post_norm else self.norm(h))))
        out: Tensor = self.norm(total) if self.post_norm else total
        return out


def pair_vocabulary(task: TaskShape, name: str) -> int:
    if task.vocabulary is None or task.length != 2:
        inputs = f"{task.length} {'real values' if task.vocabulary is None else 'tokens'}"
        raise InputError(
            f"the {name} reads two tokens, and this task's inputs are {inputs}; "
            "model.kind may also be decoder, relu, quadratic or your own"
        )
    return task.vocabulary
