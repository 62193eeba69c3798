"""The built-in tasks, a file for each kind, and how any task's examples are split."""

import functools
from typing import NamedTuple

import numpy as np

from grokops.specs.task import TaskSpec
from grokops.tasks.operation import Ints, Operation


class Examples(NamedTuple):
    inputs: Ints  # (n, length)
    labels: Ints  # (n,)


def symbols(task: TaskSpec) -> list[str] | None:
    """What each token, and each class, of a binary operation stands for."""
    plugin = task.plugin() if task.built_in else None
    return plugin.symbols() if isinstance(plugin, Operation) else None


@functools.lru_cache(maxsize=4)
def splits(task: TaskSpec) -> dict[str, Examples]:
    """The examples under `train`, `test` and, if there is one, `val`. Callers share the arrays."""
    inputs, labels, *own = task.plugin().examples()
    # RandomState's stream is frozen across NumPy versions; Generator's is not.
    order = np.random.RandomState(task.split_seed).permutation(len(labels))
    if own:
        order = order[np.argsort(~own[0][order], kind="stable")]
    train, validation, _ = task.sizes
    parts = map(np.sort, np.split(order, [train, train + validation]))
    return {
        name: Examples(inputs[part], labels[part])
        for name, part in zip(("train", "val", "test"), parts, strict=True)
        if len(part)
    }
