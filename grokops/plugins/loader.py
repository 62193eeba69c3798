"""Loads a user's plug-in from `file.py:Class` or `module:Class`.

Here `kind` is that whole name, and `where` is the part before the colon. A plug-in's `source` is
the text of its file together with the local files that it imports.
"""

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

from grokops.plugins.isolation import LocalModules, undisturbed
from grokops.plugins.local_imports import local_files, with_files, without_files

MAIN = "__main__"
_given: dict[str, str] = {}  # the texts of classes that have no file, by their `where`
_vouched: set[str] = set()  # the texts that this process was asked to run


def give(text: str) -> str:
    """Register a text that has no file, and return the name under which `read_source` finds it."""
    _given[where := f"{MAIN}.{source_digest(text)[:8]}"] = text
    return where


def vouch_for(text: str) -> None:
    """Mark a text as trusted for the rest of this process."""
    _vouched.add(text)


def is_trusted(kind: str, source: str, *, is_own: bool) -> bool:
    """Return whether a stored source may run without the user's consent.

    It may if this process has vouched for it, or if its run was trained in this store (`is_own`)
    and its files are unchanged. The path in an imported run proves nothing.
    """
    with suppress(OSError, ImportError, SyntaxError, ValueError):
        return source in _vouched or (is_own and present_source(kind, source) == source)
    return False


def whole_source(where: str) -> str:
    """Return the text of `file.py` or of `module`, with the local files that it imports."""
    text, home = read_source(where), home_of(where)
    source = with_files(text, local_files(text, _package_of(where), [str(home)]))
    # Only running the text shows which folders it adds to `sys.path`.
    added = _run_source(source, where, home)[2]
    return with_files(text, local_files(text, _package_of(where), [str(home), *added]))


def present_source(kind: str, stored: str) -> str:
    """Rebuild a stored source from its files as they are on disk, without running them. A local
    file that is not found counts as unchanged."""
    where = kind.rpartition(":")[0]
    text, then = read_source(where), without_files(stored)[1]
    now = local_files(text, _package_of(where), [str(home_of(where))]) if then else {}
    return with_files(text, {name: now.get(name, old) for name, old in then.items()})


def read_source(where: str) -> str:
    """Return the text of `file.py` or of `module` alone."""
    if where in _given:
        return _given[where]
    if where.partition(".")[0] == MAIN:
        raise ValueError("for a class in a script or a notebook, give the class itself")
    with tokenize.open(_file_of(where)) as file:
        return without_files(file.read())[0]  # in case it was copied out of a stored spec


def _file_of(where: str) -> Path:
    """Find the file without importing anything, since an import would run its parent packages."""
    if where.endswith(".py"):
        return Path(where).expanduser()
    top, *inner = where.split(".")
    found = PathFinder.find_spec(top, [str(Path.cwd())]) or importlib.util.find_spec(top)
    for name in inner:
        found = found and PathFinder.find_spec(name, found.submodule_search_locations or [])
    if found is None or found.origin is None:
        raise ModuleNotFoundError(f"no module named {where!r}")
    return Path(found.origin)


def _package_of(where: str) -> str:
    return "" if where.endswith(".py") else where.rpartition(".")[0]


def home_of(where: str) -> Path:
    """Return the folder whose modules a user's plug-in may import."""
    return Path(where).expanduser().resolve().parent if where.endswith(".py") else Path.cwd()


def source_digest(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()


def plugin_class(kind: str, source: str, bases: tuple[type, ...]) -> Any:
    """Run `source` and return the class that `kind` names, which must derive from a base."""
    where, _, name = kind.rpartition(":")
    module = _run_source(source, where, home_of(where))[0]
    fitting = {
        key: found
        for key, found in vars(module).items()
        if isinstance(found, type) and issubclass(found, bases) and found not in bases
    }
    if name not in fitting:
        wanted = " or ".join(map(_public_name, bases))
        found = f"{where} has {', '.join(fitting) or 'none'}"
        if hasattr(getattr(module, name, None), "forward"):
            found = f"derive a class from {wanted}, and have it make or call {name}"
        raise TypeError(f"{name} is not a {wanted}; {found}")
    return fitting[name]


def _public_name(base: type) -> str:
    package = "grokops" if base.__module__.startswith("grokops") else "torch.optim"
    return f"{package}.{base.__name__}"


def local_modules_of(kind: str, source: str) -> LocalModules:
    """Return the local modules that must be importable while a user's plug-in runs."""
    where = kind.rpartition(":")[0]
    return _run_source(source, where, home_of(where))[1]


def run_afresh(text: str) -> types.ModuleType:
    """Run a text that has no file in a new module. Training may have altered the cached one."""
    return _run_source.__wrapped__(text, MAIN, Path.cwd() / MAIN)[0]


@functools.cache
def _run_source(
    source: str, where: str, home: Path
) -> tuple[types.ModuleType, LocalModules, list[str]]:
    """Run a source, and return its module, its local modules and what it added to `sys.path`."""
    # The stored text is run, because a worker may lack the file, or the file may have been edited.
    module = types.ModuleType(f"grokops_plugin_{source_digest(f'{home}{source}')[:16]}")
    if where.endswith(".py"):
        module.__file__ = where
    else:
        module.__package__ = _package_of(where)
    sys.modules[module.__name__] = module
    linecache.cache[where] = (len(source), None, source.splitlines(keepends=True), where)
    local_modules = LocalModules(home, without_files(source)[1])
    with undisturbed(), local_modules.visible():
        exec(compile(source, where, "exec"), module.__dict__)
    return module, local_modules, list(local_modules.path)
