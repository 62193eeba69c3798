"""Finding a model's embedding of some tokens, by watching which rows it looks up for them."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_LOOKUPS = (F.embedding, torch.index_select, Tensor.index_select)


class _Lookups(TorchFunctionMode):
    """Keeps what is read from any table: by an `nn.Embedding`, or by indexing a parameter."""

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
    """The first lookup that tells all of m inputs apart, as (m, features), if there is one.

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
