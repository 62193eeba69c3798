"""Linear layers through oneDNN, for the CPUs on which torch's usual library leaves AVX-512 idle."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


def product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """a bᵀ + bias, in float32, without a derivative."""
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
        # A user's penalty may be made of gradients, which then need a derivative of their own.
        times = F.linear if torch.is_grad_enabled() else product
        bias = upstream.sum(0) if ctx.needs_input_grad[2] else None
        return times(upstream, weight.T), times(upstream.T, x.T), bias


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    apply: Callable[..., Tensor] = _Linear.apply
    rows = apply(x.flatten(0, -2), weight, bias)
    return rows if x.ndim == 2 else rows.unflatten(0, x.shape[:-1])


class OneDnnLinears(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        chosen: Callable[..., Any] = _linear if func is F.linear else func
        return chosen(*args, **(kwargs or {}))


def fastest_linears(hardware: str) -> AbstractContextManager[object]:
    """For a forward pass on this processor. MKL keeps its AVX-512 kernels for Intel's."""
    suits = "AMD EPYC" in hardware or "AMD Ryzen" in hardware
    if suits and torch.backends.cpu.get_cpu_capability() == "AVX512":
        return OneDnnLinears()
    return nullcontext()
