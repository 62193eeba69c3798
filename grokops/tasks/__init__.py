"""The built-in tasks, and how any task's examples are split and given label noise."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grokops.errors import InputError
from grokops.specs.examples import Data, examples_of
from grokops.specs.task import TaskSpec
from grokops.tasks.operations import Ints, Operation


class Examples(NamedTuple):
    inputs: NDArray[Any]  # (n, length): int64 tokens or float32 features
    labels: Ints  # (n,)


def symbols(task: TaskSpec) -> list[str] | None:
    """Return what each token and class of a built-in binary operation stands for, or else None."""
    plugin = task.plugin() if task.built_in else None
    return plugin.symbols() if isinstance(plugin, Operation) else None


def splits(task: TaskSpec, seed: int | None = None) -> dict[str, Examples]:
    """Return the examples under `train`, `test`, and `val` or any other split that the task has.

    The arrays are cached, so callers share them. `seed` is the run's seed, which is needed only if
    the task has a different split for each seed.
    """
    split_seed = seed if task.split_seed == "seed" else task.split_seed
    assert split_seed is not None
    return _splits(task, split_seed)


@functools.lru_cache(maxsize=4)
def _splits(task: TaskSpec, split_seed: int) -> dict[str, Examples]:
    inputs, labels, is_train, named = examples = examples_of(task)
    if task.data and Data.of(examples) != task.data:
        raise InputError(
            f"the examples of {task.name} differ from those that this run is identified by: a file "
            "that it reads has changed, or it draws from a generator that it does not seed"
        )
    # RandomState's stream is frozen across NumPy versions; Generator's is not.
    chance = np.random.RandomState(split_seed)
    order = chance.permutation(len(labels))
    for marks in named.values():
        order = order[~marks[order]]
    if is_train is not None:
        order = order[np.argsort(~is_train[order], kind="stable")]
    train, _, test = task.sizes
    drawn = map(np.sort, np.split(order, [train, len(order) - test]))
    parts = dict(zip(("train", "val", "test"), drawn, strict=True))
    parts |= {name: np.flatnonzero(marks) for name, marks in named.items()}
    if task.label_noise:
        # Every train example gets its draws, so that more noise keeps the wrong labels of less.
        classes, count = task.shape.classes, task.wrong_labels
        wrong = chance.permutation(parts["train"])[:count]
        labels = labels.copy()
        labels[wrong] = (labels[wrong] + chance.randint(1, classes, train)[:count]) % classes
    return {name: Examples(inputs[part], labels[part]) for name, part in parts.items() if len(part)}
