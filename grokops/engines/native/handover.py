"""Handing the native engine's activations to autograd, and taking their gradients back.

A user's penalty or loss thus costs only its own arithmetic. Autograd cannot follow the network
itself, which is in C++. So the activations are chained to each other and to the weights by links
that notice if the user's code tries to, and the engine then leaves that step to torch.
"""

import weakref
from collections.abc import Iterable, Mapping
from typing import Any, Self

import torch
from torch import Tensor

from grokops.engines.native.library import LOGITS, Floats


class NeedsAutogradError(Exception):
    """A user's code has differentiated the network itself, as a penalty on a gradient does."""


class Chain:
    """One step's activations as tensors, keyed as in a `Handover`.

    The user's code runs inside `with`, which ends in a `NeedsAutogradError` if that code has
    followed a link, whatever it made of the error that it got.
    """

    def __init__(self, activations: Mapping[int, Floats], weights: Iterable[Tensor]) -> None:
        self._weights = list(weights)
        self._arrived: dict[int, Floats] | None = None  # None while the user's code runs
        self._was_followed = False
        self.tensors: dict[int, Tensor] = {}
        before = self._weights
        for key in sorted(activations, key=lambda key: (key == LOGITS, key)):
            self.tensors[key] = _Link.apply(self, key, activations[key], *before)
            before = [self.tensors[key]]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._was_followed:
            raise NeedsAutogradError

    def receive(self, key: int, gradient: Tensor | None) -> None:
        if self._arrived is None:
            self._was_followed = True
            raise NeedsAutogradError
        if gradient is not None:
            self._arrived[key] = gradient.to_dense().contiguous().numpy()

    def gradients(self, value: Tensor) -> tuple[dict[int, Floats], tuple[Tensor | None, ...]]:
        """Return the gradients of `value` for the activations, and those that reach each weight
        without passing through the network."""
        self._arrived = {}
        if not value.requires_grad:
            return {}, (None,) * len(self._weights)
        direct = torch.autograd.grad(value, self._weights, allow_unused=True)
        return self._arrived, direct


class _Link(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, chain: Chain, key: int, activation: Floats, *before: Tensor) -> Tensor:
        # A strong reference would make a cycle, and keep every step's activations for a while.
        ctx.chain, ctx.key = weakref.proxy(chain), key
        ctx.set_materialize_grads(False)
        return torch.from_numpy(activation)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[None, ...]:
        ctx.chain.receive(ctx.key, gradient)
        return (None,) * len(ctx.needs_input_grad)
