"""Linear layers through oneDNN, for the CPUs on which torch's usual library leaves AVX-512 idle.

The libraries round differently, so the choice depends only on the processor and the shapes.
"""

import functools
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

_ZEN_5 = 26  # the number of its processor family
# A product with fewer multiplications, or with a shorter side, gains less than the call costs.
_MULTIPLICATIONS, _SIDE = 2**23, 32
_USES_OF_A_COPY = 256  # copying an entry costs what oneDNN saves on about half as many uses of it


def _gains(*sides: int) -> bool:
    rows, inner, columns = sides
    return min(sides) >= _SIDE and rows * inner * columns >= _MULTIPLICATIONS


def product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return a bᵀ + bias in float32, from the library that is quicker for these shapes. The result
    cannot be differentiated."""
    # oneDNN copies an `a` that is not contiguous. For a `b` with gaps between its rows, such as
    # h[:, -1], it takes a reference kernel that is a thousand times slower.
    a_suits = a.is_contiguous() or len(b) >= _USES_OF_A_COPY
    b_suits = b.is_contiguous() or b.T.is_contiguous()
    if not (a_suits and b_suits and _gains(*a.shape, len(b))):
        return F.linear(a, b, bias)
    out: Tensor = torch.ops.mkldnn._linear_pointwise(a, b, bias, "none", [], "")
    return out


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None]:
        x, weight = ctx.saved_tensors
        # A user's penalty may be computed from gradients, which must then be differentiable.
        times = F.linear if torch.is_grad_enabled() else product
        of_x = times(upstream, weight.T) if ctx.needs_input_grad[0] else None
        of_bias = upstream.sum(0) if ctx.needs_input_grad[2] else None
        if len(weight) > x.shape[1]:  # the first factor is copied, so it should be the smaller
            return of_x, times(x.T, upstream.T).T, of_bias
        return of_x, times(upstream.T, x.T), of_bias


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not _gains(x.numel() // x.shape[-1], *weight.shape):
        return F.linear(x, weight, bias)
    apply: Callable[..., Tensor] = _Linear.apply
    rows = apply(x.flatten(0, -2), weight, bias)
    return rows if x.ndim == 2 else rows.unflatten(0, x.shape[:-1])


class OneDnnLinears(TorchFunctionMode):
    """A context in which the large products of `F.linear` go through oneDNN."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        chosen: Callable[..., Any] = _linear if func is F.linear else func
        return chosen(*args, **(kwargs or {}))


@functools.cache
def _mkl_runs_at_half_rate() -> bool:
    """MKL uses its AVX-512 kernels only on Intel's processors. That costs nothing before Zen 5, as
    Zen 4 multiplies as fast with AVX2."""
    info = Path("/proc/cpuinfo")
    found = info.exists() and re.search(r"AuthenticAMD\s+cpu family\s*: (\d+)", info.read_text())
    is_recent = bool(found and int(found[1]) >= _ZEN_5)
    return is_recent and torch.backends.cpu.get_cpu_capability() == "AVX512"


def fastest_linears(inputs: Tensor, weights: int) -> AbstractContextManager[object]:
    """Return the context in which a model with so many `weights` reads these inputs fastest."""
    # The context slows every call of torch a little, which a small step would not win back.
    is_large = len(inputs) * weights >= 8 * _MULTIPLICATIONS
    if inputs.is_cpu and is_large and _mkl_runs_at_half_rate():
        return OneDnnLinears()
    return nullcontext()
