"""The sharpness of the training loss, which is the largest eigenvalue of its Hessian."""

import math
from collections.abc import Callable, Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from scipy.sparse.linalg import LinearOperator, eigsh
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from grokops.plugins.interfaces import Probe, ProbeContext

Vector = NDArray[np.float64]
_PIECE = 1024  # examples differentiated at once
_BASIS = 10  # Lanczos vectors between two tests of convergence


class Sharpness(Probe):
    """Measures the largest eigenvalue of H = ∇²L, where L is the mean loss on the train set.

    Lanczos iteration needs only products H v, so the Hessian is never formed.
    """

    examples: int | None = Field(
        None,
        ge=1,
        description="Take the loss on so many train examples, the same at every step. Absent: all.",
    )

    def measure(
        self, model: nn.Module, data: Mapping[str, tuple[Tensor, Tensor]], context: ProbeContext
    ) -> Mapping[str, float]:
        inputs, labels = data["train"]
        chosen = np.random.RandomState(0).permutation(len(labels))[: self.examples]
        weights = {name: w for name, w in model.named_parameters() if w.requires_grad}
        sizes = [w.numel() for w in weights.values()]

        def hessian_times(vector: Vector) -> Vector:
            parts = zip(torch.tensor(vector).flatten().split(sizes), weights.values(), strict=True)
            direction = tuple(part.view_as(w).to(w.dtype) for part, w in parts)
            total = torch.zeros(sum(sizes), dtype=torch.float64)
            for piece in torch.tensor(chosen).split(_PIECE):

                def loss(*values: Tensor, piece: Tensor = piece) -> Tensor:
                    named = dict(zip(weights, values, strict=True))
                    outputs = torch.func.functional_call(model, named, inputs[piece])
                    return context.losses(outputs, labels[piece]).sum()

                _, product = torch.autograd.functional.vhp(loss, (*weights.values(),), direction)
                total += torch.cat([part.flatten() for part in product])
            return (total / len(chosen)).numpy()

        with sdpa_kernel(SDPBackend.MATH):  # torch's fused attention has no second derivative
            return {"sharpness": largest_eigenvalue(hessian_times, sum(sizes))}


def largest_eigenvalue(times: Callable[[Vector], Vector], size: int) -> float:
    """Return the largest eigenvalue, by sign and not by size, of the symmetric map `times`."""
    draw = np.random.default_rng(0)
    start = times(draw.standard_normal(size))
    # The solver fails on a zero map, and stops too soon on a tiny one, so the map is rescaled.
    scale = float(np.linalg.norm(start))
    if scale == 0 or not math.isfinite(scale):
        return scale
    scaled = LinearOperator((size, size), lambda vector: times(vector) / scale, dtype=np.float64)
    values, _ = eigsh(
        scaled, 1, which="LA", v0=start / scale, ncv=min(_BASIS, size), tol=1e-3, rng=draw
    )
    return float(values[0]) * scale
