"""Finding, from a task's examples, the basis in which it is addition in a cyclic group."""

from typing import NamedTuple

import torch
from torch import Tensor

from grokops.errors import InputError
from grokops.specs import limits


class Cyclic(NamedTuple):
    """The operation takes (first[i], second[j]) to first[(i + j) mod m]."""

    first: Tensor
    second: Tensor
    tokens: int


def _powers(p: int) -> Tensor | None:
    """g⁰ … g^(p − 2) of the least primitive root g, which only a prime has so many of."""
    for g in range(2, p):
        if len(set(powers := [pow(g, i, p) for i in range(p - 1)]) - {0}) == p - 1:
            return torch.tensor(powers)
    return None


def cyclic_structure(inputs: Tensor, labels: Tensor) -> Cyclic:
    """For a + b, a − b, a · b or a / b mod p. The last two leave out 0, and go by logarithms."""
    if inputs.shape[1] == 2 and not inputs.is_floating_point():
        p, (a, b) = int(inputs.max()) + 1, inputs.T
        symbols, powers = torch.arange(p), _powers(p) if p <= limits.SYMBOLS else None
        for order, plain, inverted in (
            (symbols, a + b - labels, labels + b - a),
            (powers, a * b - labels, labels * b - a),
        ):
            if order is not None and len(order) > 2 and p <= limits.SYMBOLS:
                if not (plain % p).any():
                    return Cyclic(order, order, p)
                if not (inverted % p).any():
                    return Cyclic(order, order[-torch.arange(len(order))], p)
    raise InputError(
        "this task is not a + b, a − b, a · b or a / b mod p, so it has no Fourier basis"
    )
