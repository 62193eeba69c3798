"""Binary operations as examples (a, b) → result, split into train, validation and test."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from grokops.specs.task import TaskSpec

Ints = NDArray[np.int64]


class Examples(NamedTuple):
    pairs: Ints  # (n, 2)
    labels: Ints  # (n,)


def _inverse(y: Ints, p: int) -> Ints:
    return np.array([0] + [pow(k, -1, p) for k in range(1, p)])[y]


ARITHMETIC: dict[str, Callable[[Ints, Ints, int], Ints]] = {
    "add": lambda x, y, p: x + y,
    "sub": lambda x, y, p: x - y,
    "div": lambda x, y, p: x * _inverse(y, p),
    "div_or_sub": lambda x, y, p: np.where(y % 2 == 1, x * _inverse(y, p), x - y),
    "squares": lambda x, y, p: x**2 + y**2,
    "quadratic": lambda x, y, p: x**2 + x * y + y**2,
    "quadratic_x": lambda x, y, p: x**2 + x * y + y**2 + x,
    "cubic": lambda x, y, p: x**3 + x * y,
    "cubic_y": lambda x, y, p: x**3 + x * y**2 + y,
}


def _permutations(degree: int) -> Ints:
    return np.array(list(itertools.permutations(range(degree))))  # lexicographic


def _composition(degree: int) -> Ints:
    """table[σ, τ] = σ ∘ τ, where (σ ∘ τ)(i) = σ(τ(i))."""
    permutations = _permutations(degree)
    digits = degree ** np.arange(degree)[::-1]
    return np.searchsorted(permutations @ digits, permutations[:, permutations] @ digits)


def operation_table(task: TaskSpec) -> Ints:
    """table[a, b] is the result, or -1 where there is none."""
    if task.table:
        return task.table.results().astype(np.int64)
    x, y = np.indices((task.vocabulary, task.vocabulary))
    if task.is_permutation:
        product = _composition(task.degree)
        if task.name == "perm":
            return product
        inverse = product.argmin(axis=1)  # the identity is number 0
        return np.asarray(product[product, inverse[x] if task.name == "perm_conjugate" else x])
    table = ARITHMETIC[task.name](x, y, task.modulus) % task.modulus
    if task.name == "div":
        table[:, 0] = -1
    return table


def symbols(task: TaskSpec) -> list[str]:
    """What each token, and each class, stands for."""
    if task.table:
        return list(task.table.symbols)
    if task.is_permutation:
        return ["".join(map(str, images)) for images in _permutations(task.degree)]
    return [str(k) for k in range(task.modulus)]


@functools.lru_cache(maxsize=4)
def splits(task: TaskSpec) -> dict[str, Examples]:
    """The examples under `train`, `test` and, if there is one, `val`. Callers share the arrays."""
    table = operation_table(task)
    pairs = np.argwhere(table >= 0)
    # RandomState's stream is frozen across NumPy versions; Generator's is not.
    order = np.random.RandomState(task.split_seed).permutation(len(pairs))
    if task.table and (own := task.table.in_train()) is not None:
        order = order[np.argsort(~own[table >= 0][order], kind="stable")]
    train, validation, _ = task.sizes
    parts = np.split(order, [train, train + validation])
    chosen = {
        name: pairs[np.sort(part)]
        for name, part in zip(("train", "val", "test"), parts, strict=True)
    }
    return {name: Examples(ab, table[ab[:, 0], ab[:, 1]]) for name, ab in chosen.items() if len(ab)}
