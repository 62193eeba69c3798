"""The two classes that a user's own method derives from, and how a spec finds one."""

import functools
import hashlib
import importlib
import importlib.util
import linecache
import sys
import tokenize
import types
from abc import abstractmethod
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from grokops.specs.base import Frozen

if TYPE_CHECKING:
    from torch import Tensor

BUILT_IN = {
    "grokfast": "grokops.regularizers.grokfast:Grokfast",
    "orthograd": "grokops.regularizers.orthograd:OrthoGrad",
}
FROM_A_FILE = "a method is saved in a file, and named as regularizer.kind = 'file.py:Class'"


class Regularizer(Frozen):
    """A penalty on the hidden layers. Its pydantic fields are the spec's `regularizer.params`."""

    @abstractmethod
    def penalty(self, hidden: "list[Tensor]", state: "dict[str, Tensor]") -> "Tensor":
        """A scalar, added to the loss times λ(t).

        `hidden` has one (rows, width) tensor a layer. Tensors put in `state` are there at the
        next step, also after a resume.
        """


class GradientTransform(Frozen):
    """A change to each gradient. Its pydantic fields are the spec's `regularizer.params`."""

    @abstractmethod
    def transform(self, weight: "Tensor", grad: "Tensor", state: "dict[str, Tensor]") -> "Tensor":
        """The gradient that the optimiser sees for one parameter, whose own `state` this is."""


Method = Regularizer | GradientTransform


def read_source(kind: str) -> str:
    """The text of the file that `file.py:Class` or `module:Class` names."""
    where = kind.rpartition(":")[0]
    if where == "__main__":
        raise ValueError(FROM_A_FILE)
    if not where.endswith(".py"):
        found = PathFinder.find_spec(where, [str(Path.cwd())]) or importlib.util.find_spec(where)
        if found is None or found.origin is None:
            raise ModuleNotFoundError(f"no module named {where!r}")
        where = found.origin
    with tokenize.open(Path(where).expanduser()) as file:
        return file.read()


def source_digest(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()


def method_class(kind: str, source: str | None) -> type[Method]:
    """The class of a built-in method, or of a user's, whose `source` this runs."""
    where, _, name = BUILT_IN.get(kind, kind).rpartition(":")
    module = importlib.import_module(where) if source is None else _run_source(source, where)
    methods = {
        key: found
        for key, found in vars(module).items()
        if isinstance(found, type) and issubclass(found, Method) and found not in get_args(Method)
    }
    if name not in methods:
        raise TypeError(
            f"{name} is not a grokops.Regularizer or grokops.GradientTransform; "
            f"{where} has {', '.join(methods) or 'none'}"
        )
    return methods[name]


@functools.cache
def _run_source(source: str, where: str) -> types.ModuleType:
    # From text, not from disk: a worker may have no such file, or one edited since.
    module = types.ModuleType(f"grokops_method_{source_digest(source)[:16]}")
    if where.endswith(".py"):
        module.__file__ = where
        sys.path.append(str(Path(where).expanduser().resolve().parent))  # for the files beside it
    else:
        sys.path.append(str(Path.cwd()))
        module.__package__ = where.rpartition(".")[0]
    sys.modules[module.__name__] = module
    linecache.cache[where] = (len(source), None, source.splitlines(keepends=True), where)
    exec(compile(source, where, "exec"), module.__dict__)
    return module
