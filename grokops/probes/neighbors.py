"""The local neighbourhood distance ρ of Kazanskii (arXiv:2607.11666)."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from grokops.errors import InputError
from grokops.plugins.interfaces import Probe, ProbeContext

_PIECE = 256  # rows whose similarities to all others are held at once


class Neighbors(Probe):
    """Measures ρ for each hidden layer, on the training examples."""

    k: int = Field(10, ge=1, description="The number of nearest rows.")

    @torch.no_grad()
    def measure(
        self, model: nn.Module, data: Mapping[str, tuple[Tensor, Tensor]], context: ProbeContext
    ) -> Mapping[str, float]:
        layers = context.hidden(data["train"][0])
        if not layers:
            raise InputError("the model has no hidden layers; name them in model.hidden")
        return {f"rho/layer{i}": neighbor_distance(rows, self.k) for i, rows in enumerate(layers)}


def neighbor_distance(rows: Tensor, k: int) -> float:
    """Return the mean distance from a row to its k nearest others, all scaled to unit length."""
    if k >= len(rows):
        raise InputError(f"k = {k} must be below {len(rows)}, the number of rows in a layer")
    unit, total = F.normalize(rows, dim=1), 0.0
    halves = unit.square().sum(1) / 2  # not always ½, since a row of zeros stays zero
    for first in range(0, len(unit), _PIECE):
        piece = unit[first : first + _PIECE]
        closeness = torch.addmm(halves, piece, unit.T, beta=-1)
        closeness.diagonal(first).fill_(-torch.inf)
        # Dot products only choose the neighbours, as they give small distances imprecisely.
        nearest = unit[closeness.topk(k, sorted=False).indices]
        total += (nearest - piece[:, None]).norm(dim=2).double().sum().item()
    return total / (k * len(unit))
