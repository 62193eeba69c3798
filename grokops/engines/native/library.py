"""Loading the compiled libraries, and calling them with buffers that have been checked first."""

import ctypes
import functools
import importlib.util
import weakref
from ctypes import POINTER, byref, c_bool, c_double, c_float, c_int32, c_int64, c_uint32, c_void_p
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from grokops.specs.loss import LossSpec
from grokops.specs.model import ModelSpec
from grokops.specs.optimizer import OptimizerSpec
from grokops.tasks import Examples
from grokops.updates.schedules import learning_rate

Floats = NDArray[np.float32]
# Raise this whenever a step's rounding changes, so that no run forks or replays across the change.
REVISION = 2
_BY_CPU_LEVEL = ("baseline", "avx2", "avx512")


class _Examples(ctypes.Structure):
    _fields_ = (("pairs", c_void_p), ("labels", c_void_p), ("count", c_int64))


class Penalty(NamedTuple):
    """GeomDR's settings for one step."""

    strength: float = 0.0
    d_star: int = 0
    layers: tuple[int, ...] = ()
    normalize: bool = False
    sample: int | None = None  # GeomDR acts on the first `sample` examples, or on all if None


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
        ("create", pointer, [POINTER(c_int32)]),
        ("destroy", None, [pointer]),
        ("parameters", c_int64, [pointer]),
        ("gradient", c_bool, [pointer, pointer, examples, POINTER(_Penalty), pointer]),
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
    """A network of one shape in the C++ library, together with its working memory."""

    def __init__(
        self,
        model: ModelSpec,
        vocabulary: int,
        loss: LossSpec,
        library: ctypes.CDLL,
    ) -> None:
        mlp = model.kind == "mlp"
        sizes = (
            vocabulary,
            model.width,
            model.feedforward,
            model.depth,
            model.heads,
            model.embedding,
        )
        if min(sizes) < 1 or (model.width % model.heads and not mlp):
            raise ValueError(f"no {model.kind} has the sizes {sizes}")
        self._library, self._model, self._vocabulary = library, model, vocabulary
        losses = (loss.kind == "stablemax", loss.dtype == "float64")
        shape = (mlp, *sizes, *losses)  # see network.h
        self._handle = library.grokops_create((c_int32 * len(shape))(*shape))
        if not self._handle:
            raise MemoryError("the native engine could not allocate its buffers")
        weakref.finalize(self, library.grokops_destroy, self._handle)
        self.parameters: int = library.grokops_parameters(self._handle)

    def _vector(self, array: Floats) -> int:
        return _address(array, np.float32, (self.parameters,))

    def _examples(self, examples: Examples) -> _Examples:
        count = len(examples.labels)
        pairs = _address(examples.inputs, np.int64, (count, 2))
        labels = _address(examples.labels, np.int64, (count,))
        # Viewed as unsigned, a negative token is huge, so one comparison checks both bounds.
        if count == 0 or max(array.view(np.uint64).max() for array in examples) >= self._vocabulary:
            raise ValueError(f"expected one or more examples, with tokens below {self._vocabulary}")
        return _Examples(pairs, labels, count)

    def gradient(
        self, weights: Floats, examples: Examples, out: Floats, penalty: Penalty | None = None
    ) -> None:
        """Write the gradient of the mean cross-entropy plus the penalty to `out`."""
        strength, d_star, layers, normalize, sample = penalty or Penalty()
        sample = len(examples.labels) if sample is None else sample
        if not 0 <= sample <= len(examples.labels):
            raise ValueError(f"a sample of {sample} does not fit {len(examples.labels)} examples")
        known = set(range(self._model.hidden_layers))
        if not 0 <= d_star < self._model.width or not set(layers) <= known:
            raise ValueError(f"d* = {d_star} on layers {layers} does not fit the model")
        mask = sum(1 << layer for layer in set(layers))
        data, terms = self._examples(examples), _Penalty(strength, d_star, mask, normalize, sample)
        arguments = (self._vector(weights), byref(data), byref(terms), self._vector(out))
        if not self._library.grokops_gradient(self._handle, *arguments):
            raise MemoryError("the native engine could not hold a full batch's activations")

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
        self._library.grokops_evaluate(self._handle, self._vector(weights), data, score, out)
        return score[0], score[1]
