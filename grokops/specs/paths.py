"""Rewrites the file paths in specs, and removes their folders from results that are shared."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from grokops.plugins.registries import REGISTRIES
from grokops.specs.overrides import Document

_FILES = (".task.path", ".model.weights")
_PLUGINS = (".probes", ".method.kind", *(f".{r.section}.{r.key}" for r in REGISTRIES.values()))
# Inside quotes a folder's name may have spaces.
_FOLDERS = re.compile(r"""(?<=")/[^"\n]*/|(?<=')/[^'\n]*/|(?<![^\s(=\[])/[^\s"']*/""")


def with_paths(value: Any, change: Callable[[str], str], key: str = "") -> Any:
    """Return a copy of a document, with `change` applied to each path and each `file.py:Class`."""
    if isinstance(value, dict):
        return {k: with_paths(v, change, f"{key}.{k}") for k, v in value.items()}
    if isinstance(value, list):
        return [with_paths(item, change, key) for item in value]
    if not isinstance(value, str):
        return value
    names_a_plugin = key.endswith(_PLUGINS) or re.search(r"\.(methods|groups)\.[^.]+\.kind$", key)
    return change(value) if key.endswith(_FILES) or (names_a_plugin and ".py:" in value) else value


def with_bare_names(document: Document) -> Document:
    """Return a copy in which absolute paths have lost their folders, on which no hash depends.

    Different files of the same name stay distinct, as `mine.py`, `2/mine.py` and so on.
    """
    paths: dict[str, str] = {}
    with_paths(document, lambda path: paths.setdefault(path, path))
    for path in paths:
        if Path(path).is_absolute():
            name, number = Path(path).name, 1
            while name in paths.values():
                number += 1
                name = f"{number}/{Path(path).name}"
            paths[path] = name
    bare: Document = with_paths(document, paths.__getitem__)
    return bare


def without_folders(text: str) -> str:
    """Shorten each absolute path in a command or a traceback to its last part."""
    return _FOLDERS.sub("", text)
