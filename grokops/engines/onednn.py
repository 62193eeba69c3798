"""Linear layers through oneDNN, for the CPUs on which torch's usual library leaves AVX-512 idle."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


def product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return a bᵀ + bias in float32. The result cannot be differentiated."""
    out: Tensor = torch.ops.mkldnn._linear_pointwise(a, b, bias, "none", [], "")
    return out


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        x, weight = ctx.saved_tensors
        # A user's penalty may be computed from gradients, which must then be differentiable.
        times = F.linear if torch.is_grad_enabled() else product
        bias = upstream.sum(0) if ctx.needs_input_grad[2] else None
        return times(upstream, weight.T), times(upstream.T, x.T), bias


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    apply: Callable[..., Tensor] = _Linear.apply
    rows = apply(x.flatten(0, -2), weight, bias)
    return rows if x.ndim == 2 else rows.unflatten(0, x.shape[:-1])


class OneDnnLinears(TorchFunctionMode):
    """A context in which every call of `F.linear` goes through oneDNN."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        chosen: Callable[..., Any] = _linear if func is F.linear else func
        return chosen(*args, **(kwargs or {}))


def fastest_linears(hardware: str) -> AbstractContextManager[object]:
    """Return the context in which a forward pass is fastest on this processor.

    MKL uses its AVX-512 kernels only on Intel's processors, so AMD's get oneDNN instead.
    """
    suits = "AMD EPYC" in hardware or "AMD Ryzen" in hardware
    if suits and torch.backends.cpu.get_cpu_capability() == "AVX512":
        return OneDnnLinears()
    return nullcontext()
