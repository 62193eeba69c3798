"""The flat vector in which every engine keeps the trained parameters, and a run's first state."""

from collections.abc import Container

import numpy as np
import torch
from torch import Tensor, nn

from grokops.models.building import starting_model, tensors_of
from grokops.plugins.attributes import PREFIX
from grokops.specs.run import RunSpec
from grokops.updates.groups import trained
from grokops.updates.state import Arrays, State


class FlatLayout:
    """Where each trained parameter lies in one vector, so that an update is a few operations."""

    def __init__(self, model: nn.Module) -> None:
        self.shapes = {name: parameter.shape for name, parameter in trained(model).items()}
        self.sizes = [shape.numel() for shape in self.shapes.values()]

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        parts = zip(self.shapes.items(), flat.split(self.sizes, dim=-1), strict=True)
        return {name: part.view(flat.shape[:-1] + shape) for (name, shape), part in parts}

    def spans(self, names: Container[str]) -> list[slice]:
        """Return the stretches of the vector that hold these parameters, joining neighbours."""
        spans, start = list[slice](), 0
        for name, size in zip(self.shapes, self.sizes, strict=True):
            if name in names:
                joins = spans and spans[-1].stop == start
                spans.append(slice(spans.pop().start if joins else start, start + size))
            start += size
        return spans

    def pack(self, state: State) -> Tensor:
        """Return the weights and AdamW's two moments as one tensor, (3, parameters)."""
        rows = [[state.weights[name] for name in self.shapes]]
        for moment in ("first", "second"):
            zeros = map(np.zeros_like, rows[0])
            names = (f"{moment}/{name}" for name in self.shapes)
            rows.append([state.optimizer.get(n, z) for n, z in zip(names, zeros, strict=True)])
        return torch.stack([torch.tensor(np.concatenate(row, axis=None)) for row in rows])

    def unpack(self, packed: Tensor) -> tuple[Arrays, Arrays]:
        """Return copies of the weights and of the moments, by name."""
        weights, first, second = (to_arrays(self.views(row)) for row in packed.detach().cpu())
        moments = {f"first/{name}": array for name, array in first.items()}
        return weights, moments | {f"second/{name}": array for name, array in second.items()}


def to_arrays(tensors: dict[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def initial_state(spec: RunSpec) -> State:
    given = (spec.model.loaded and spec.model.loaded.arrays) or {}
    attributes = {name: array for name, array in given.items() if name.startswith(PREFIX)}
    return State(0, to_arrays(tensors_of(starting_model(spec))) | attributes)
