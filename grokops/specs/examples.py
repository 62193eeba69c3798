"""Checks a task's examples, and summarises them so that a stored spec needs no code to be read."""

import hashlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grokops.errors import InputError
from grokops.plugins.interfaces import Frozen, Task
from grokops.plugins.isolation import seeded, undisturbed
from grokops.specs import limits
from grokops.specs.pluggable import Pluggable


class AllExamples(NamedTuple):
    inputs: NDArray[Any]  # (n, length): int64 tokens or float32 features
    labels: NDArray[np.int64]  # (n,)
    is_train: NDArray[np.bool_] | None  # (n,), if the task has a split of its own


class Data(Frozen):
    """The sizes and the digest of a task's examples, as a spec stores them."""

    length: int
    vocabulary: int | None = None
    classes: int
    examples: int
    train: int | None = None
    digest: str

    @classmethod
    def of(cls, examples: AllExamples) -> "Data":
        inputs, labels, is_train = examples
        content = hashlib.sha256()
        for array in (array for array in examples if array is not None):
            content.update(array.tobytes())
        return cls(
            length=inputs.shape[1],
            vocabulary=int(inputs.max()) + 1 if inputs.dtype == np.int64 else None,
            classes=max(2, int(labels.max()) + 1),
            examples=len(labels),
            train=None if is_train is None else int(is_train.sum()),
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
        raise InputError("examples() must return (inputs, labels) or (inputs, labels, is_train)")
    try:
        inputs, labels, *split = map(np.asarray, returned)
    except ValueError:
        raise InputError(
            "examples() must return (inputs, labels) or (inputs, labels, is_train), each a single "
            "array; pad inputs of several lengths"
        ) from None
    if inputs.ndim != 2 or inputs.size == 0 or inputs.dtype.kind not in "biuf":
        raise InputError(
            f"its inputs are {inputs.dtype} of shape {inputs.shape}, and should be numbers of "
            "shape (n, length); flatten them, and let the model reshape them"
        )
    for name, array in zip(("labels", "is_train"), (labels, *split), strict=False):
        if array.shape != inputs.shape[:1]:
            raise InputError(f"{name} has shape {array.shape}, but there are {len(inputs)} inputs")
    if inputs.dtype.kind != "f":
        inputs = _indices(inputs, "tokens", "; give real-valued features as floats")
    elif not np.isfinite(inputs := inputs.astype(np.float32)).all():
        raise InputError("its inputs hold a NaN or an infinity")
    for marks in split:
        if set(np.unique(marks).tolist()) != {False, True}:
            raise InputError("is_train must be True for some examples, and False for the others")
    return AllExamples(inputs, _indices(labels, "labels"), split[0].astype(bool) if split else None)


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
