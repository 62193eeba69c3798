"""Finding a task's numbers among its tokens, and their embeddings among a model's rows."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from grokops.errors import InputError
from grokops.specs import limits


class Cyclic(NamedTuple):
    """A task in cyclic order: the answer to inputs[i, j] is the class labels[(i + j) mod m]."""

    inputs: Tensor  # (m, m, length)
    labels: Tensor  # (m,)
    operands: Tensor  # the two columns of the inputs that hold a and b

    def among(self, examples: Tensor) -> Tensor:
        """Return an (m, m) mask of the `inputs` that are among these examples."""
        ours, theirs = (x[..., self.operands] for x in (self.inputs, examples))
        place = torch.tensor([limits.CLASSES, 1])
        return torch.isin((ours * place).sum(-1), (theirs * place).sum(-1))


def _powers(p: int) -> Tensor | None:
    """Return g⁰ … g^(p − 2) for the least primitive root g, or None unless p is an odd prime."""
    for g in range(2, p):
        if len(set(powers := [pow(g, i, p) for i in range(p - 1)]) - {0}) == p - 1:
            return torch.tensor(powers)
    return None


def _numberings(tokens: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Yield each possible modulus p, with the tokens that stand for 0 in a, b and the result.

    Special tokens may come before the numbers, and a product's examples may leave out 0.
    """
    highest = tokens.amax(0)
    yield int(highest[:2].max()) + 1, torch.zeros_like(highest)
    span = int((highest - tokens.amin(0)).max()) + 1
    for p in (span, span + 1):
        yield p, highest - (p - 1)


def _orders(p: int, a: Tensor, b: Tensor, result: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the orderings of a's and b's numbers under which the operation adds their indices."""
    for order, plain, inverted in (
        (torch.arange(p), a + b - result, result + b - a),
        (_powers(p), a * b - result, result * b - a),
    ):
        if order is not None and len(order) > 2:
            if not (plain % p).any():
                yield order, order
            if not (inverted % p).any():
                yield order, order[-torch.arange(len(order))]


def cyclic_structure(inputs: Tensor, labels: Tensor) -> Cyclic:
    """Arrange a + b, a − b, a · b or a / b mod p in cyclic order, and refuse any other task.

    Products and quotients leave out 0, and are ordered by discrete logarithm. A token that all
    examples share, such as the `op` and `=` of `a op b =`, stays in its place.
    """
    if inputs.is_floating_point():
        raise InputError("this task's inputs are real values, so it has no Fourier basis")
    operands = (inputs != inputs[0]).any(0).nonzero()[:, 0]
    if len(operands) != 2:
        raise InputError(
            f"this task's examples differ in {len(operands)} token(s), and not in two operands, so "
            "it has no Fourier basis"
        )
    tokens = torch.column_stack([inputs[:, operands], labels])
    for p, zero in _numberings(tokens):
        if p > limits.SYMBOLS:
            continue
        for first, second in _orders(p, *(tokens - zero).T):
            grid = inputs[0].repeat(len(first), len(first), 1)
            grid[..., operands[0]] = first[:, None] + zero[0]
            grid[..., operands[1]] = second + zero[1]
            if grid.min() >= 0 and first.min() + zero[2] >= 0:
                return Cyclic(grid, first + zero[2], operands)
    raise InputError(
        f"this task is not a + b, a − b, a · b or a / b mod p, with p up to {limits.SYMBOLS:,}, so "
        "it has no Fourier basis"
    )


_LOOKUPS = (F.embedding, torch.index_select, Tensor.index_select)


class _Lookups(TorchFunctionMode):
    """Records every table lookup, whether by an `nn.Embedding` or by indexing a parameter."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[Tensor] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        is_lookup = func in _LOOKUPS or (
            func is Tensor.__getitem__ and isinstance(args[0], nn.Parameter)
        )
        if is_lookup and result.is_floating_point():
            self.found.append(result.to(torch.float64, copy=True))
        return result


@torch.no_grad()
def embedding_of(model: nn.Module, inputs: Tensor) -> Tensor | None:
    """Return the first table lookup that tells all m inputs apart, as (m, features), or None.

    The inputs differ in one token. What is looked up for their other tokens is the same in every
    row, and so has no power at any frequency above 0.
    """
    m = len(inputs)
    # With the inputs given twice, the examples' axis is the one whose two halves are equal.
    with _Lookups() as lookups:
        model(inputs.repeat(2, 1))
    for found in lookups.found:
        for axis, size in enumerate(found.shape):
            if size and size % (2 * m) == 0:
                halves: Tensor = found.movedim(axis, 0).reshape(2, m, -1)
                rows, again = halves[0], halves[1]
                if torch.equal(rows, again) and len(rows.unique(dim=0)) == m:
                    return rows
    return None
