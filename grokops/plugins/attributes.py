"""Saves and restores the attributes of a user's object, such as a counter or an inner optimiser.

Every segment builds its objects anew. So it is enough to store, as arrays, how an object differs
from when it was built, and to make those changes again. If a change cannot be stored, the error
names the attribute.
"""

import itertools
import json
import pickle
import random
import sys
from collections import defaultdict, deque
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from grokops.errors import InputError

PREFIX = "attributes/"  # starts the name of each stored array
_CHANGES = f"{PREFIX}changes"
_PLAIN = (type(None), bool, int, float, str)
_TYPES: dict[str, Any] = {t.__name__: t for t in (dict, list, tuple, set, int, float)}
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_WEIGHTS = {"_parameters", "_buffers"}
_HOOKS_AND_MODE = vars(nn.Module()).keys() - {"_modules", *_WEIGHTS}
_ABSENT = object()

Stored = Mapping[str, NDArray[Any]]


class Attributes:
    """Tracks the changes to a newly built object, and to everything reachable from it.

    Each reachable value is known by its path, such as `SAM.base.state`. It is restored in place, so
    a value that two attributes share stays shared. The model's `weights` are stored elsewhere.
    """

    def __init__(
        self, root: object, weights: Mapping[str, Tensor] | None = None, device: str = "cpu"
    ) -> None:
        self._root, self._device, self._weights = root, device, dict(weights or {})
        self._references = {id(w): ["parameter", name] for name, w in self._weights.items()}
        # Some objects use the `id` of a parameter as a key.
        self._ids = {id(w): name for name, w in self._weights.items()}
        self._things: dict[str, Any] = {}
        self._as_built: dict[str, Any] = {}  # a shallow copy of each thing that can change
        self._ignored: dict[str, set[str]] = defaultdict(set)
        self._follow(root, type(root).__name__)

    def _follow(self, thing: Any, path: str) -> None:
        if isinstance(thing, _PLAIN) or id(thing) in self._references:
            return
        self._references[id(thing)], self._things[path] = ["built", path], thing
        if isinstance(thing, nn.Module):
            is_model = isinstance(self._root, nn.Module)
            self._ignored[f"{path}."] = _HOOKS_AND_MODE | (_WEIGHTS if is_model else set())
        if isinstance(thing, dict):
            self._as_built[path] = self._entries(path)
            for key, value in self._as_built[path].items():
                self._follow(value, self._path(path, key))
        elif isinstance(thing, list | tuple | set | deque):
            self._as_built[path] = list(thing)
            for i, value in enumerate(thing):
                self._follow(value, f"{path}[{i}]")
        elif isinstance(thing, Tensor):
            self._as_built[path] = thing.detach().clone()
        elif isinstance(thing, np.ndarray):
            self._as_built[path] = thing.copy()
        elif (position := _position(thing)) is not None:
            self._as_built[path] = position
        elif _has_tracked_attributes(thing):
            self._follow(vars(thing), f"{path}.")
            self._follow(getattr(thing, "__pydantic_private__", None), f"{path}.private.")

    def _path(self, path: str, key: object) -> str:
        if path.endswith("."):
            return f"{path}{key}"
        name = self._ids.get(key if isinstance(key, int) else id(key), key)
        return f"{path}[{name!r}]"

    def _entries(self, path: str) -> dict[Any, Any]:
        return {k: v for k, v in self._things[path].items() if k not in self._ignored[path]}

    def _changed_keys(self, path: str) -> list[Any]:
        now, built = self._entries(path), self._as_built[path]
        return [k for k in built | now if not _same(now.get(k, _ABSENT), built.get(k, _ABSENT))]

    def _has_changed(self, path: str) -> bool:
        thing, built = self._things[path], self._as_built[path]
        if isinstance(thing, dict):
            return bool(self._changed_keys(path))
        if isinstance(thing, Tensor):
            return not torch.equal(thing.to_dense(), built.to_dense())
        if isinstance(thing, np.ndarray):
            return thing.tobytes() != bytes(built.tobytes())
        if isinstance(built, list):
            return len(thing) != len(built) or not all(map(_same, thing, built))
        return bool(_position(thing) != built)

    def changed(self) -> list[str]:
        """Return the path of everything that has changed since the object was built."""
        names = []
        for path in filter(self._has_changed, self._as_built):
            if isinstance(self._things[path], dict):
                names += [self._path(path, key) for key in self._changed_keys(path)]
            else:
                names.append(path)
        return names

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Return the changes as named arrays. An unchanged object gives no arrays."""
        writer, changes = _Writer(self._references, self._ids), dict[str, Any]()
        # An optimiser may have copied the weights, which will differ when it is next built. So
        # even its unchanged tensors are stored.
        all_tensors = isinstance(self._root, torch.optim.Optimizer)
        for path, built in self._as_built.items():
            thing = self._things[path]
            if not (self._has_changed(path) or (all_tensors and isinstance(thing, Tensor))):
                continue
            if isinstance(thing, dict):
                changes[path] = ["list"] + [
                    writer.outline(
                        [key, _setting(built.get(key)), *([thing[key]] if key in thing else [])],
                        self._path(path, key),
                    )
                    for key in self._changed_keys(path)
                ]
            elif isinstance(thing, Tensor | np.ndarray):
                changes[path] = writer.content(thing, path)
            elif isinstance(built, list):
                changes[path] = writer.outline(list(thing), path)
            else:
                raise InputError(
                    f"{path} has moved on, and its position cannot be stored. Count in an int, "
                    "and draw random numbers from the global generators, which each step seeds"
                )
        text = np.frombuffer(json.dumps(changes).encode(), np.uint8)
        return writer.arrays | {_CHANGES: text} if changes else {}

    def restore(self, stored: Stored) -> None:
        """Put the object into the state that `arrays` saved. Unrelated arrays are ignored."""
        for path in filter(self._has_changed, self._as_built):
            thing, built = self._things[path], self._as_built[path]
            if isinstance(thing, dict):
                built = built | {key: thing[key] for key in self._ignored[path] & thing.keys()}
            _refill(thing, built)
        changes = json.loads(stored[_CHANGES].tobytes()) if _CHANGES in stored else {}
        for path in changes.keys() - self._things.keys():
            raise InputError(f"the stored state is of another class: it has attributes of {path}")
        contents = self.read(["list", *changes.values()], stored)
        for path, content in zip(changes, contents, strict=True):
            thing = self._things[path]
            if not isinstance(thing, dict):
                _refill(thing, content)
                continue
            for key, setting, *value in content:
                if not value:
                    del thing[key]
                elif setting == _setting(thing.get(key)):
                    # Otherwise one of the run's `[changes]` has set a new value, which wins.
                    thing[key] = value[0]

    def read(self, outline: Any, stored: Stored) -> Any:
        """Rebuild a value from its outline, the JSON form that `_Writer` gives it."""
        tensors: dict[str, Tensor] = {}

        def value(outline: Any) -> Any:
            match outline:
                case ["parameter", name]:
                    return self._weights[name]
                case ["id", name]:
                    return id(self._weights[name])
                case ["built", path]:
                    return self._things[path]
                case ["tensor", key, *form]:
                    if key not in tensors:
                        tensors[key] = _tensor(stored[key], self._device, *form)
                    return tensors[key]
                case ["numpy", key, is_scalar]:
                    return stored[key][()] if is_scalar else stored[key].copy()
                case ["device"]:
                    return torch.device(self._device)
                case ["dtype", name]:
                    return getattr(torch, name)
                case ["deque", limit, items]:
                    return deque(value(items), limit)
                case ["defaultdict", factory, items]:
                    return defaultdict(_TYPES[factory], value(items))
                case [form, *items]:
                    return _TYPES[form](map(value, items))
            return outline

        return value(outline)


class _Writer:
    """Turns values into outlines, which are their JSON form. A plain value stands for itself, and
    any other becomes a list that starts with its kind. The contents of tensors go into `arrays`."""

    def __init__(self, references: Mapping[int, list[str]], ids: Mapping[int, str]) -> None:
        self._ids = ids
        self.arrays: dict[str, NDArray[Any]] = {}
        self._references: dict[int, list[Any]] = dict(references)

    def outline(self, value: Any, path: str) -> Any:
        if id(value) in self._references:
            return self._references[id(value)]
        if isinstance(value, Tensor):
            return self._references.setdefault(id(value), self.content(value, path))
        if isinstance(value, np.ndarray | np.generic):
            return self.content(value, path)
        if isinstance(value, int) and value in self._ids:
            return ["id", self._ids[value]]
        if isinstance(value, _PLAIN):
            return value
        if isinstance(value, torch.device):
            return ["device"]  # read back as the device on which the run resumes
        if isinstance(value, torch.dtype):
            return ["dtype", str(value).removeprefix("torch.")]
        if isinstance(value, deque):
            return ["deque", value.maxlen, self.outline(list(value), path)]
        if isinstance(value, defaultdict) and value.default_factory in _TYPES.values():
            factory: Any = value.default_factory
            return ["defaultdict", factory.__name__, self.outline(dict(value), path)]
        if isinstance(value, dict):
            return ["dict", *(self.outline(item, path) for item in value.items())]
        if isinstance(value, set):
            return ["set", *(self.outline(item, path) for item in sorted(value, key=repr))]
        if isinstance(value, list | tuple):
            form = "list" if isinstance(value, list) else "tuple"
            return [form, *(self.outline(item, path) for item in value)]
        raise _unstorable(path, type(value).__name__)

    def content(self, value: Tensor | NDArray[Any] | np.generic, path: str) -> list[Any]:
        key = f"{PREFIX}{len(self.arrays)}"
        if not isinstance(value, Tensor):
            if value.dtype.kind not in "biuf":
                raise _unstorable(path, f"NumPy {value.dtype}")
            self.arrays[key] = np.array(value, order="C")
            return ["numpy", key, isinstance(value, np.generic)]
        if value.layout != torch.strided:
            raise _unstorable(path, "sparse tensor")
        real = torch.view_as_real(value.resolve_conj()) if value.is_complex() else value
        real = real.float() if real.dtype == torch.bfloat16 else real  # NumPy has no bfloat16
        self.arrays[key] = real.detach().cpu().numpy().copy()
        # The strides are kept, because a matrix product rounds differently when a factor is
        # column-major, as the result of a QR decomposition is.
        strides = torch.empty_like(value).stride()
        return ["tensor", key, str(value.dtype).removeprefix("torch."), value.is_cpu, strides]


def _unstorable(path: str, kind: str) -> InputError:
    return InputError(
        f"{path} has changed and holds a {kind}, which cannot be stored for a resume. Keep "
        "numbers, text, tensors and arrays, and lists or dicts of them"
    )


def _tensor(
    array: NDArray[Any], device: str, dtype: str, on_cpu: bool, strides: list[int] | None = None
) -> Tensor:
    kind, tensor = getattr(torch, dtype), torch.tensor(array)
    tensor = torch.view_as_complex(tensor) if kind.is_complex else tensor
    # When the parameters are on a GPU, only scalars such as counters stay on the CPU.
    device = "cpu" if on_cpu and tensor.ndim == 0 else device
    layout = torch.empty_strided(
        tensor.shape, strides or tensor.stride(), dtype=kind, device=device
    )
    return layout.copy_(tensor)


def _refill(thing: Any, content: Any) -> None:
    """Replace the contents of a tensor, an array or a container in place."""
    if isinstance(thing, Tensor) and thing.shape != content.shape:
        thing.data = content.clone()
    elif isinstance(thing, Tensor):
        thing.detach().copy_(content)
    elif isinstance(thing, np.ndarray):
        thing[...] = content
    elif isinstance(thing, dict | set):
        thing.clear()
        thing.update(content)
    elif isinstance(thing, list | deque):
        thing.clear()
        thing.extend(content)


def _same(one: object, other: object) -> bool:
    return one is other or (type(one) is type(other) and isinstance(one, _PLAIN) and one == other)


def _setting(value: object) -> str | None:
    """Return the `repr` of a value that the spec may have given, or None for any other value."""
    parts = value if isinstance(value, tuple) else (value,)
    return repr(value) if all(isinstance(part, _PLAIN) for part in parts) else None


def _position(thing: object) -> bytes | None:
    """Return the state of a random generator or a counter, which their attributes do not show."""
    if isinstance(thing, torch.Generator):
        return thing.get_state().numpy().tobytes()
    if isinstance(thing, itertools.count):
        return repr(thing).encode()
    return pickle.dumps(thing) if isinstance(thing, _GENERATORS) else None


def _has_tracked_attributes(thing: object) -> bool:
    """Return whether to track an object's attributes. Loggers, files and functions are skipped."""
    module = type(thing).__module__
    if isinstance(thing, nn.Module | SimpleNamespace) or module.startswith("torch.optim"):
        return True
    package = module.partition(".")[0]
    is_library = package in ("torch", "numpy") or package in sys.stdlib_module_names
    return hasattr(thing, "__dict__") and not (is_library or isinstance(thing, type))
