"""What the Transformer, the MLP and the decoder share. Each maps tokens to logits."""

from abc import ABC, abstractmethod

import torch.nn.functional as F
from torch import Tensor, nn

from grokops.errors import InputError
from grokops.models.layers import LayerNorm, Linear
from grokops.specs.interfaces import TaskShape


class Network(nn.Module, ABC):
    """A model that computes one function in two ways, from the same parameters.

    The plain form calls every submodule, with the examples first, so torch's hooks work on it. The
    engines ask for the `fast` form, which shares work between examples and skips some submodules.
    """

    blocks: nn.ModuleList

    @abstractmethod
    def activations(self, inputs: Tensor, fast: bool = False) -> tuple[Tensor, list[Tensor]]:
        """The logits, and each hidden layer as (rows, width)."""

    def hidden(self, inputs: Tensor) -> list[Tensor]:
        """Each hidden layer as (rows, width). The Transformer has a's n rows, then b's."""
        return self.activations(inputs)[1]

    def forward(self, inputs: Tensor, fast: bool = False) -> Tensor:
        return self.activations(inputs, fast)[0]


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
