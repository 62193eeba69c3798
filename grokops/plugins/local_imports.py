"""The local files that a plug-in imports, which are kept in a comment at the end of its text.

So they are hashed, trusted, stored and sent to workers wherever the text is.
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
    return f"{text}{_MARK}{json.dumps(files, sort_keys=True)}\n" if files else text


def without_files(source: str) -> tuple[str, LocalFiles]:
    """The reverse of `with_files`."""
    text, mark, files = source.partition(_MARK)
    return text, json.loads(files) if mark else {}


@functools.cache
def installed_packages() -> set[str]:
    return {"grokops", *sys.stdlib_module_names, *importlib.metadata.packages_distributions()}


def local_files(text: str, package: str, folders: Sequence[str]) -> LocalFiles:
    """Those that `text` imports anywhere, and those that they import. None of them is run.

    A file is local if it lies in `folders` or on `sys.path`, and is not part of an installation.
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
    """The full names that may be modules. In `from a import b`, `b` may be one or not."""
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
    """`a`, `a.b` and `a.b.c` for the last of these, as far as they exist."""
    parts = module.split(".")
    for depth, part in enumerate(parts, start=1):
        if not part or (found := PathFinder.find_spec(part, folders)) is None:
            return
        # A folder without `__init__.py` would be looked for again, and then on `sys.path`.
        inner = found.submodule_search_locations
        folders = [str(Path(f, part)) for f in folders] if found.origin is None else inner or []
        found.name = ".".join(parts[:depth])
        yield found
