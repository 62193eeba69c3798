"""What the segment loop asks of an engine, and the flat parameter layout that all three share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from grokops.attributes import PREFIX
from grokops.models import starting_model, tensors_of
from grokops.specs.run import RunSpec
from grokops.training.jobs import Arrays, State
from grokops.training.optimizers.groups import trained


@dataclass(frozen=True)
class Evaluation:
    """Of every run in an engine: each tensor's first dimension is the run."""

    scores: dict[str, Tensor]  # "train/loss", "test/acc", ...
    covariances: Sequence[Tensor]  # (runs, width, width) for each layer, on the training examples
    weight_norm: Tensor
    # Of users' own penalties whose λ is above zero, by the method's name.
    own_penalties: Mapping[str, float] = field(default_factory=dict)


class Engine(Protocol):
    hardware: str
    notices: Sequence[str]  # for the user

    def train(self, steps: int) -> None: ...

    def evaluate(self) -> Evaluation: ...

    def mistakes(self, split: str, chosen: NDArray[np.int64]) -> list[int]:
        """For each run, how many of these examples it gets wrong."""

    def state(self, run: int) -> State: ...


class Layout:
    """Where each trained parameter lies in one vector, so that an update is a few operations."""

    def __init__(self, model: nn.Module) -> None:
        self.shapes = {name: parameter.shape for name, parameter in trained(model).items()}
        self.sizes = [shape.numel() for shape in self.shapes.values()]

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        parts = zip(self.shapes.items(), flat.split(self.sizes, dim=-1), strict=True)
        return {name: part.view(flat.shape[:-1] + shape) for (name, shape), part in parts}

    def pack(self, state: State) -> Tensor:
        """(3, parameters): the weights, and AdamW's two moments."""
        rows = [[state.weights[name] for name in self.shapes]]
        for moment in ("first", "second"):
            zeros = map(np.zeros_like, rows[0])
            names = (f"{moment}/{name}" for name in self.shapes)
            rows.append([state.optimizer.get(n, z) for n, z in zip(names, zeros, strict=True)])
        return torch.stack([torch.tensor(np.concatenate(row, axis=None)) for row in rows])

    def unpack(self, packed: Tensor) -> tuple[Arrays, Arrays]:
        """Copies of the weights, and of the moments."""
        weights, first, second = (to_arrays(self.views(row)) for row in packed.detach().cpu())
        moments = {f"first/{name}": array for name, array in first.items()}
        return weights, moments | {f"second/{name}": array for name, array in second.items()}


def to_arrays(tensors: dict[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def initial_state(spec: RunSpec) -> State:
    given = (spec.model.loaded and spec.model.loaded.arrays) or {}
    attributes = {name: array for name, array in given.items() if name.startswith(PREFIX)}
    return State(0, to_arrays(tensors_of(starting_model(spec))) | attributes)
