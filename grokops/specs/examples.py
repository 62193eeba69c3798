"""Checks a task's examples, and summarises them so that a stored spec needs no code to be read."""

import hashlib
import re
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grokops.errors import InputError
from grokops.plugins.interfaces import Frozen, Task
from grokops.plugins.isolation import seeded, undisturbed
from grokops.specs import limits
from grokops.specs.pluggable import Pluggable

Marks = NDArray[np.bool_]
SPLIT_NAME = r"[a-z][a-z0-9_-]{0,39}"
_RETURNS = "examples() must return (inputs, labels) or (inputs, labels, split)"


class AllExamples(NamedTuple):
    inputs: NDArray[Any]  # (n, length): int64 tokens or float32 features
    labels: NDArray[np.int64]  # (n,)
    is_train: Marks | None  # (n,), if the task has a split of its own
    named: dict[str, Marks]  # (n,) for each of its splits other than `train` and `test`


class Data(Frozen):
    """The sizes and the digest of a task's examples, as a spec stores them."""

    length: int
    vocabulary: int | None = None
    classes: int
    examples: int
    train: int | None = None
    named: tuple[tuple[str, int], ...] | None = None  # the name and size of each further split
    digest: str

    @classmethod
    def of(cls, examples: AllExamples) -> "Data":
        inputs, labels, is_train, named = examples
        content = hashlib.sha256()
        for array in (inputs, labels, is_train, *named.values()):
            if array is not None:
                content.update(array.tobytes())
        return cls(
            length=inputs.shape[1],
            vocabulary=int(inputs.max()) + 1 if inputs.dtype == np.int64 else None,
            classes=max(2, int(labels.max()) + 1),
            examples=len(labels),
            train=None if is_train is None else int(is_train.sum()),
            named=tuple((name, int(marks.sum())) for name, marks in named.items()) or None,
            digest=content.hexdigest(),
        )


def examples_of(task: Pluggable[Task]) -> AllExamples:
    """Return a task's checked examples. A user's task runs with the random seed fixed at 0."""
    if task.built_in:
        return _checked(task.plugin().examples())
    with undisturbed(), seeded(0), task.calling():
        return _checked(task.plugin().examples())


def _checked(returned: object) -> AllExamples:
    if not isinstance(returned, tuple | list) or len(returned) not in (2, 3):
        raise InputError(_RETURNS)
    try:
        inputs, labels, *split = map(np.asarray, returned)
    except ValueError:
        raise InputError(
            f"{_RETURNS}, each a single array; pad inputs of several lengths"
        ) from None
    if inputs.ndim != 2 or inputs.size == 0 or inputs.dtype.kind not in "biuf":
        raise InputError(
            f"its inputs are {inputs.dtype} of shape {inputs.shape}, and should be numbers of "
            "shape (n, length); flatten them, and let the model reshape them"
        )
    for name, array in zip(("labels", "split"), (labels, *split), strict=False):
        if array.shape != inputs.shape[:1]:
            raise InputError(f"{name} has shape {array.shape}, but there are {len(inputs)} inputs")
    if inputs.dtype.kind != "f":
        inputs = _indices(inputs, "tokens", "; give real-valued features as floats")
    elif not np.isfinite(inputs := inputs.astype(np.float32)).all():
        raise InputError("its inputs hold a NaN or an infinity")
    is_train, named = _own_split(split[0]) if split else (None, {})
    return AllExamples(inputs, _indices(labels, "labels"), is_train, named)


def _own_split(split: NDArray[Any]) -> tuple[Marks, dict[str, Marks]]:
    """Return the marks of the train set, and those of each split other than `train` and `test`."""
    names = set(split.tolist())
    if names == {False, True}:
        return split.astype(bool), {}
    if not all(isinstance(name, str) for name in names):
        raise InputError(
            "its split must be True for some examples, which are trained on, and False for the "
            "others; or else text for all, such as train, test and ood"
        )
    check_split_names(names)
    if not {"train", "test"} <= names:
        raise InputError(f"its split must say both train and test, but says {sorted(names)}")
    return split == "train", {name: split == name for name in sorted(names - {"train", "test"})}


def check_split_names(names: Collection[str]) -> None:
    """Refuse names that cannot start a metric's key, as `ood` starts `ood/acc`."""
    if len(names) > limits.SPLITS:
        raise InputError(f"there are {len(names):,} splits; the limit is {limits.SPLITS}")
    for name in sorted(names):
        if not re.fullmatch(SPLIT_NAME, name):
            raise InputError(
                f"the split is {name!r}, but a split's name starts with a letter, and has up to 40 "
                "lower-case letters, digits, _ and -"
            )
        if name in ("check", "probe"):
            raise InputError(f"the split is {name!r}, a name that other metrics already have")


def _indices(array: NDArray[Any], name: str, advice: str = "") -> NDArray[np.int64]:
    wrong = array.ravel()
    if array.dtype.kind in "biuf":
        wrong = array[(array < 0) | (array.astype(float) >= limits.CLASSES) | (array % 1 != 0)]
    if wrong.size:
        raise InputError(
            f"its {name} must be whole numbers from 0 to {limits.CLASSES - 1:,}, "
            f"but one is {wrong.tolist()[0]!r}{advice}"
        )
    return array.astype(np.int64)
