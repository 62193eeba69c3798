"""Loading the compiled libraries, and calling them with buffers that have been checked first."""

import ctypes
import functools
import importlib.util
import weakref
from collections.abc import Callable, Collection, Mapping
from ctypes import POINTER, byref, c_bool, c_double, c_float, c_int32, c_int64, c_uint32, c_void_p
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from grokops.plugins.interfaces import TaskShape
from grokops.specs.loss import LossSpec
from grokops.specs.model import ModelSpec
from grokops.specs.optimizer import OptimizerSpec
from grokops.tasks import Examples
from grokops.updates.schedules import learning_rate

Floats = NDArray[np.float32]
# Raise this whenever a step's rounding changes, so that no run forks or replays across the change.
REVISION = 3
LOGITS = -1
# These are in the order of the enums in network.h. Any other loss needs a `Handover`.
KINDS = ("transformer", "mlp", "quadratic", "relu")
LOSSES = ("softmax", "stablemax", "mse")
_BY_CPU_LEVEL = ("baseline", "avx2", "avx512")


class _Examples(ctypes.Structure):
    _fields_ = (("pairs", c_void_p), ("labels", c_void_p), ("order", c_void_p), ("count", c_int64))


class Penalty(NamedTuple):
    """GeomDR's settings for one step."""

    strength: float = 0.0
    d_star: int = 0
    layers: tuple[int, ...] = ()
    normalize: bool = False
    sample: NDArray[np.bool_] | None = None  # a mask of the examples that count, or None for all


class Handover(NamedTuple):
    """The activations that the caller wants in a step, and how it turns them into gradients.

    Activations and gradients are keyed by the hidden layer's number, or by `LOGITS`.
    """

    wanted: Collection[int]
    gradients: Callable[[dict[int, Floats]], Mapping[int, Floats]]


class _Penalty(ctypes.Structure):
    _fields_ = (
        ("strength", c_float),
        ("d_star", c_int32),
        ("layers", c_uint32),  # one bit for each layer
        ("normalize", c_int32),
        ("sample", c_int64),
    )


def _path(instruction_set: str) -> str | None:
    found = importlib.util.find_spec(f"{__package__}._{instruction_set}")
    return found.origin if found else None


@functools.cache
def instruction_sets() -> tuple[str, ...]:
    """Return the builds that this CPU can run, fastest first, or none if nothing was compiled."""
    if not _path("baseline"):
        return ()
    level = load("baseline").grokops_cpu_level()
    return tuple(name for name in _BY_CPU_LEVEL[level::-1] if _path(name))


@functools.cache
def load(instruction_set: str) -> ctypes.CDLL:
    return declare(ctypes.CDLL(_path(instruction_set)))


def declare(library: ctypes.CDLL) -> ctypes.CDLL:
    """Give ctypes the signatures of src/api.cpp."""
    pointer, examples = c_void_p, POINTER(_Examples)
    for name, result, arguments in (
        ("create", c_bool, [POINTER(c_int32), c_int32, POINTER(pointer)]),
        ("destroy", None, [pointer]),
        ("parameters", c_int64, [pointer]),
        ("forward", c_bool, [pointer, pointer, examples, POINTER(_Penalty), pointer]),
        ("backward", c_bool, [pointer, pointer, c_bool, pointer, POINTER(c_double)]),
        ("adamw", None, [pointer, POINTER(c_double), c_int64, *[pointer] * 4]),
        ("evaluate", c_bool, [pointer, pointer, examples, pointer, pointer]),
    ):
        function = getattr(library, f"grokops_{name}")
        function.restype, function.argtypes = result, arguments
    return library


def _address(array: NDArray[np.generic], dtype: type, shape: tuple[int, ...]) -> int:
    if not isinstance(array, np.ndarray) or array.dtype != dtype or array.shape != shape:
        raise ValueError(f"expected an array of {dtype.__name__} with shape {shape}")
    if not array.flags.carray:
        raise ValueError("expected a contiguous, aligned, writable array")
    return array.ctypes.data


def _check(succeeded: bool) -> None:
    if not succeeded:
        raise MemoryError("the native engine could not get its memory, or start its threads")


class Kernel:
    """A network of one shape in the C++ library, together with its working memory and threads."""

    def __init__(
        self,
        model: ModelSpec,
        task: TaskShape,
        loss: LossSpec,
        library: ctypes.CDLL,
        threads: int = 1,
    ) -> None:
        self._vocabulary = task.vocabulary or 0
        sizes = [self._vocabulary, task.classes, model.width, model.feedforward]
        sizes += [model.depth, model.heads, model.embedding]
        if min(*sizes, threads) < 1 or (model.kind == "transformer" and model.width % model.heads):
            raise ValueError(f"no {model.kind} has the sizes {sizes} and {threads} threads")
        self._library, self._model, self._classes = library, model, task.classes
        self.has_loss = loss.kind in LOSSES
        which_loss = LOSSES.index(loss.kind) if self.has_loss else 0
        shape = (KINDS.index(model.kind), *sizes, which_loss, loss.dtype == "float64")
        self._handle = c_void_p()
        _check(library.grokops_create((c_int32 * len(shape))(*shape), threads, byref(self._handle)))
        weakref.finalize(self, library.grokops_destroy, self._handle)
        self.parameters: int = library.grokops_parameters(self._handle)

    def _vector(self, array: Floats) -> int:
        return _address(array, np.float32, (self.parameters,))

    def _examples(self, examples: Examples) -> _Examples:
        count = len(examples.labels)
        pairs = _address(examples.inputs, np.int64, (count, 2))
        labels = _address(examples.labels, np.int64, (count,))
        # Viewed as unsigned, a negative token is huge, so one comparison checks both bounds.
        limits = zip(examples, (self._vocabulary, self._classes), strict=True)
        if count == 0 or any(array.view(np.uint64).max() >= limit for array, limit in limits):
            raise ValueError("expected one or more examples, with the task's tokens and labels")
        return _Examples(pairs, labels, None, count)

    def _shape_of(self, key: int, count: int) -> tuple[int, int]:
        if key == LOGITS:
            return count, self._classes
        return count * self._model.traits.rows_per_example, self._model.width

    def _handed(self, arrays: Mapping[int, Floats], count: int) -> ctypes.Array[c_void_p]:
        """Return the arrays' addresses in the form that network.h calls `Handed`."""
        addresses = (c_void_p * (self._model.hidden_layers + 1))()
        for key, array in arrays.items():
            addresses[key] = _address(array, np.float32, self._shape_of(key, count))
        return addresses

    def gradient(
        self,
        weights: Floats,
        examples: Examples,
        out: Floats,
        penalty: Penalty | None = None,
        handover: Handover | None = None,
        with_loss: bool = False,
    ) -> float:
        """Write to `out` the gradient of the penalty and, if the kernel has the loss, of its mean.

        Return their value if `with_loss` is set, which takes a little time, and otherwise NaN.
        """
        strength, d_star, layers, normalize, sample = penalty or Penalty()
        known = set(range(self._model.hidden_layers))
        if not 0 <= d_star < self._model.width or not set(layers) <= known:
            raise ValueError(f"d* = {d_star} on layers {layers} does not fit the model")
        data, size = self._examples(examples), len(examples.labels)
        if sample is not None:  # the kernel takes the covariance from the first examples in order
            order = np.concatenate([np.flatnonzero(sample), np.flatnonzero(~sample)])
            data.order, size = _address(order, np.int64, (data.count,)), int(sample.sum())
        terms = _Penalty(
            strength, d_star, sum(1 << layer for layer in set(layers)), normalize, size
        )
        wanted = handover.wanted if handover else ()
        given = {key: np.empty(self._shape_of(key, data.count), np.float32) for key in wanted}
        handed = self._handed(given, data.count) if handover else None
        arguments = (self._vector(weights), byref(data), byref(terms), handed)
        _check(self._library.grokops_forward(self._handle, *arguments))
        if handover:
            taken = handover.gradients(given)
            handed = self._handed(taken, data.count)
        loss = c_double(np.nan)
        results = (self._vector(out), byref(loss) if with_loss else None)
        _check(self._library.grokops_backward(self._handle, handed, self.has_loss, *results))
        return loss.value

    def adamw(self, packed: Floats, gradient: Floats, spec: OptimizerSpec, t: int) -> None:
        """Update (weights, first moment, second moment) to step t, in place."""
        weights, first, second = map(self._vector, packed)
        settings = (c_double * 5)(
            learning_rate(spec, t - 1), spec.weight_decay, *spec.betas, spec.eps
        )
        vectors = (weights, self._vector(gradient), first, second)
        self._library.grokops_adamw(self._handle, settings, t, *vectors)

    def evaluate(
        self, weights: Floats, examples: Examples, covariances: NDArray[np.float64] | None = None
    ) -> tuple[float, float]:
        """Return mean loss and accuracy. Fill `covariances`, (layers, width, width), if given."""
        shape = (self._model.hidden_layers, self._model.width, self._model.width)
        out = None if covariances is None else _address(covariances, np.float64, shape)
        score = (c_double * 2)()
        data = byref(self._examples(examples))
        _check(
            self._library.grokops_evaluate(self._handle, self._vector(weights), data, score, out)
        )
        return score[0], score[1]
