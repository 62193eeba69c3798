"""The compiled libraries, behind an interface that checks every buffer before C++ sees it."""

import ctypes
import functools
import importlib.util
import weakref
from ctypes import POINTER, byref, c_bool, c_double, c_int, c_int32, c_int64, c_uint32, c_void_p

import numpy as np
from numpy.typing import NDArray

from grokops.specs.run import LossSpec, ModelSpec, OptimizerSpec
from grokops.tasks import Examples

Floats = NDArray[np.float32]
_BY_CPU_LEVEL = ("baseline", "avx2", "avx512")


class _Examples(ctypes.Structure):
    _fields_ = (("pairs", c_void_p), ("labels", c_void_p), ("count", c_int64))


def _path(instruction_set: str) -> str | None:
    found = importlib.util.find_spec(f"{__package__}._{instruction_set}")
    return found.origin if found else None


@functools.cache
def instruction_sets() -> tuple[str, ...]:
    """The builds that this CPU can run, fastest first; none if grokops was not compiled."""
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
        ("create", pointer, [POINTER(c_int32)]),
        ("destroy", None, [pointer]),
        ("parameters", c_int64, [pointer]),
        ("gradient", c_bool, [pointer, pointer, examples, c_double, c_int, c_uint32, pointer]),
        ("adamw", None, [pointer, POINTER(c_double), c_int64, *[pointer] * 4]),
        ("evaluate", None, [pointer, pointer, examples, pointer, pointer]),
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


class Kernel:
    """The working memory for one shape of Transformer."""

    def __init__(
        self, model: ModelSpec, vocabulary: int, loss: LossSpec, library: ctypes.CDLL
    ) -> None:
        shape = (vocabulary, model.width, model.feedforward, model.heads, model.depth)
        if min(shape) < 1 or model.width % model.heads:
            raise ValueError(f"no Transformer has the shape {shape}")
        self._library, self._model, self._vocabulary = library, model, vocabulary
        options = (loss.kind == "stablemax", loss.dtype == "float64")
        self._handle = library.grokops_create((c_int32 * 7)(*shape, *options))
        if not self._handle:
            raise MemoryError("the native engine could not allocate its buffers")
        weakref.finalize(self, library.grokops_destroy, self._handle)
        self.parameters: int = library.grokops_parameters(self._handle)

    def _vector(self, array: Floats) -> int:
        return _address(array, np.float32, (self.parameters,))

    def _examples(self, examples: Examples) -> _Examples:
        count = len(examples.labels)
        pairs = _address(examples.pairs, np.int64, (count, 2))
        labels = _address(examples.labels, np.int64, (count,))
        # As unsigned, a negative token is a huge one.
        if count == 0 or max(array.view(np.uint64).max() for array in examples) >= self._vocabulary:
            raise ValueError(f"expected one or more examples, with tokens below {self._vocabulary}")
        return _Examples(pairs, labels, count)

    def gradient(
        self,
        weights: Floats,
        examples: Examples,
        out: Floats,
        strength: float = 0.0,
        d_star: int = 0,
        layers: tuple[int, ...] = (),
    ) -> None:
        """Of the mean cross-entropy + strength · GeomDR on `layers`."""
        if not 0 <= d_star < self._model.width or not set(layers) <= set(range(self._model.depth)):
            raise ValueError(f"d* = {d_star} on layers {layers} does not fit the model")
        mask = sum(1 << layer for layer in set(layers))
        data = byref(self._examples(examples))
        arguments = (self._vector(weights), data, strength, d_star, mask, self._vector(out))
        if not self._library.grokops_gradient(self._handle, *arguments):
            raise MemoryError("the native engine could not hold a full batch's activations")

    def adamw(self, packed: Floats, gradient: Floats, spec: OptimizerSpec, t: int) -> None:
        """Update (weights, first moment, second moment) to step t, in place."""
        weights, first, second = map(self._vector, packed)
        settings = (c_double * 5)(spec.lr, spec.weight_decay, *spec.betas, spec.eps)
        vectors = (weights, self._vector(gradient), first, second)
        self._library.grokops_adamw(self._handle, settings, t, *vectors)

    def evaluate(
        self, weights: Floats, examples: Examples, covariances: NDArray[np.float64] | None = None
    ) -> tuple[float, float]:
        """Mean loss and accuracy. Fills `covariances`, (depth, width, width), if given."""
        shape = (self._model.depth, self._model.width, self._model.width)
        out = None if covariances is None else _address(covariances, np.float64, shape)
        score = (c_double * 2)()
        data = byref(self._examples(examples))
        self._library.grokops_evaluate(self._handle, self._vector(weights), data, score, out)
        return score[0], score[1]
