"""Finds the local files that a plug-in imports, and keeps them in a comment after its text.

That way the files are hashed, trusted, stored and sent to workers together with the text.
"""

import ast
import functools
import importlib.metadata
import json
import sys
import sysconfig
import tokenize
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

LocalFiles = dict[str, str]  # texts, under names such as `helper.py` and `layers/__init__.py`
_MARK = "\n# grokops keeps here the local files that this text imports: "


def with_files(text: str, files: LocalFiles) -> str:
    """Return the text with the files appended in a comment."""
    return f"{text}{_MARK}{json.dumps(files, sort_keys=True)}\n" if files else text


def without_files(source: str) -> tuple[str, LocalFiles]:
    """Split a source into its text and its files. This reverses `with_files`."""
    text, mark, files = source.partition(_MARK)
    return text, json.loads(files) if mark else {}


@functools.cache
def installed_packages() -> set[str]:
    return {"grokops", *sys.stdlib_module_names, *importlib.metadata.packages_distributions()}


def local_files(text: str, package: str, folders: Sequence[str]) -> LocalFiles:
    """Return the local files that `text` imports, directly or indirectly, without running them.

    An import counts wherever it stands in the text. A file is local if it lies in `folders` or on
    `sys.path`, and is not part of an installation.
    """
    folders = [*folders, *(entry for entry in sys.path if not _is_installation(Path(entry)))]
    files: LocalFiles = {}
    waiting = list(_imported(ast.parse(text), package))
    while waiting:
        module = waiting.pop()
        if module.partition(".")[0] in {"__main__", *installed_packages()}:
            continue
        for found in _with_its_packages(module, folders):
            is_package = found.submodule_search_locations is not None
            name = found.name.replace(".", "/") + ("/__init__.py" if is_package else ".py")
            if name not in files and found.origin and found.origin.endswith(".py"):
                with tokenize.open(found.origin) as file:
                    files[name] = file.read()
                waiting += _imported(ast.parse(files[name], found.origin), found.parent or "")
    return files


def _is_installation(folder: Path) -> bool:
    has_packages = not {"site-packages", "dist-packages"}.isdisjoint(folder.parts)
    return has_packages or folder.is_relative_to(sysconfig.get_path("stdlib"))


def _imported(tree: ast.AST, package: str) -> Iterator[str]:
    """Yield each imported name that may be a module. In `from a import b`, `a.b` may be one."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module, names, level):
                parents = package.rsplit(".", level - 1)[:1] if level else []
                start = [*parents, module] if module else parents
                yield from (".".join([*start, alias.name]) for alias in names)
            case ast.Call(
                ast.Attribute(attr="import_module") | ast.Name("import_module" | "__import__"),
                [ast.Constant(str(name)), *_],
            ):
                yield name


def _with_its_packages(module: str, folders: list[str]) -> Iterator[ModuleSpec]:
    """For the module `a.b.c`, yield `a`, `a.b` and `a.b.c`, as far as they exist."""
    parts = module.split(".")
    for depth, part in enumerate(parts, start=1):
        if not part or (found := PathFinder.find_spec(part, folders)) is None:
            return
        # For a folder without `__init__.py`, reading `inner` would search again, on `sys.path`.
        inner = found.submodule_search_locations
        folders = [str(Path(f, part)) for f in folders] if found.origin is None else inner or []
        found.name = ".".join(parts[:depth])
        yield found
