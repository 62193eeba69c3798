"""The one loader of every `file.py:Class` and `module:Class`."""

import functools
import hashlib
import importlib
import importlib.util
import linecache
import sys
import tokenize
import types
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from grokops.errors import InputError
from grokops.specs.isolation import Neighbours, undisturbed

MAIN = "__main__"
_given: dict[str, str] = {}  # the texts of classes that have no file of their own, by place
_vouched: set[str] = set()  # the texts that this process was asked to run


def give(text: str) -> str:
    """A place for a text that has no file, under which `read_source` finds it."""
    _given[where := f"{MAIN}.{source_digest(text)[:8]}"] = text
    return where


def vouch_for(text: str) -> None:
    _vouched.add(text)


def is_trusted(kind: str, text: str) -> bool:
    """Whether a stored text may run: it was given in this process, or is still at its place."""
    with suppress(OSError, ImportError, SyntaxError, ValueError):
        return text in _vouched or read_source(kind.rpartition(":")[0]) == text
    return False


def read_source(where: str) -> str:
    """The text of `file.py` or of `module`."""
    if where in _given:
        return _given[where]
    if where.partition(".")[0] == MAIN:
        raise ValueError("for a class in a script or a notebook, give the class itself")
    with tokenize.open(_file_of(where)) as file:
        return file.read()


def _file_of(where: str) -> Path:
    """Without running any of it, as importing a module's packages would."""
    if where.endswith(".py"):
        return Path(where).expanduser()
    top, *inner = where.split(".")
    found = PathFinder.find_spec(top, [str(Path.cwd())]) or importlib.util.find_spec(top)
    for name in inner:
        found = found and PathFinder.find_spec(name, found.submodule_search_locations or [])
    if found is None or found.origin is None:
        raise ModuleNotFoundError(f"no module named {where!r}")
    return Path(found.origin)


def home_of(kind: str) -> Path:
    """The folder whose modules a user's plug-in may import."""
    where = kind.rpartition(":")[0]
    return Path(where).expanduser().resolve().parent if where.endswith(".py") else Path.cwd()


def source_digest(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()


def plugin_class(kind: str, source: str, bases: tuple[type, ...]) -> Any:
    """The class that `kind` names, which runs `source`."""
    where, _, name = kind.rpartition(":")
    module = _run_source(source, where, home_of(kind))[0]
    fitting = {
        key: found
        for key, found in vars(module).items()
        if isinstance(found, type) and issubclass(found, bases) and found not in bases
    }
    if name not in fitting:
        wanted = " or ".join(map(_public_name, bases))
        found = f"{where} has {', '.join(fitting) or 'none'}"
        if hasattr(getattr(module, name, None), "forward"):
            found = "derive one, which makes or calls this module"
        raise TypeError(f"{name} is not a {wanted}; {found}")
    return fitting[name]


def _public_name(base: type) -> str:
    package = "grokops" if base.__module__.startswith("grokops") else "torch.optim"
    return f"{package}.{base.__name__}"


def neighbours_of(kind: str, source: str) -> Neighbours:
    """What must be visible while a user's plug-in runs."""
    return _run_source(source, kind.rpartition(":")[0], home_of(kind))[1]


def check_helpers(kind: str, other: str, source: str) -> None:
    """Only a plug-in's own file is hashed, so two copies of it must not import different code."""
    home, elsewhere = home_of(kind), home_of(other)
    if home == elsewhere or kind.rpartition(":")[2] != other.rpartition(":")[2]:
        return
    for module in neighbours_of(kind, source).modules.values():
        ours = Path(getattr(module, "__file__", None) or "")
        theirs = elsewhere / ours.relative_to(home) if ours.is_relative_to(home) else None
        if theirs and theirs.is_file() and theirs.read_bytes() != ours.read_bytes():
            raise InputError(
                f"{kind} and {other} have the same text, and so would share their runs, but "
                f"{ours} differs from {theirs}; tell them apart, by a class name or a comment"
            )


def run_afresh(text: str) -> types.ModuleType:
    """Run a text that has no file, apart from the module that training uses and may change."""
    return _run_source.__wrapped__(text, MAIN, Path.cwd() / MAIN)[0]


@functools.cache
def _run_source(source: str, where: str, home: Path) -> tuple[types.ModuleType, Neighbours]:
    # From text, not from disk: a worker may have no such file, or one edited since.
    module = types.ModuleType(f"grokops_plugin_{source_digest(f'{home}{source}')[:16]}")
    if where.endswith(".py"):
        module.__file__ = where
    else:
        module.__package__ = where.rpartition(".")[0]
    sys.modules[module.__name__] = module
    linecache.cache[where] = (len(source), None, source.splitlines(keepends=True), where)
    neighbours = Neighbours(home)
    with undisturbed(), neighbours.visible():
        exec(compile(source, where, "exec"), module.__dict__)
    return module, neighbours
