"""The text of a class from a script, a notebook or a function, with all that it refers to.

The whole script would not do: a worker that ran it would start the training again.
"""

import ast
import inspect
import linecache
import symtable
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any

from grokops.errors import InputError
from grokops.specs.plugins import MAIN


def text_of(plugin: type) -> str:
    bindings: dict[str, str] = {}  # imports and constants
    definitions: dict[Any, str] = {}
    aliases: list[str] = []
    waiting: list[Any] = [plugin]
    while waiting:
        if (found := waiting.pop()) in definitions:
            continue
        definitions[found] = text = ast.unparse(_definition(found))
        scope = _scope(found)
        for name in sorted(set(_globals(symtable.symtable(text, "", "exec"))) & scope.keys()):
            value = scope[name]
            if _is_local(value, plugin):
                waiting.append(value)
                if name != value.__name__:
                    aliases.append(f"{name} = {value.__name__}")
            else:
                bindings[name] = _binding(name, value, found)
    # Functions first, and each class after its bases.
    ordered = sorted(definitions, key=lambda found: len(getattr(found, "__mro__", ())))
    head = "\n".join(["from __future__ import annotations", *sorted(bindings.values())])
    return "\n\n".join([head, *(definitions[found] for found in ordered), *aliases]) + "\n"


def _is_local(value: object, plugin: type) -> bool:
    return isinstance(value, type | FunctionType) and value.__module__ == plugin.__module__


def _functions(found: Any) -> list[FunctionType]:
    """Those written in its definition."""
    members = vars(found).values() if isinstance(found, type) else [found]
    unwrapped = (inspect.unwrap(m) for m in members if isinstance(m, FunctionType))
    return [f for f in unwrapped if f.__code__.co_qualname.startswith(found.__qualname__)]


def _definition(found: Any) -> ast.stmt:
    """`inspect` finds no class in a notebook, but a method knows its cell and its line."""
    code = next((function.__code__ for function in _functions(found)), None)
    cells = (name for name in reversed(linecache.cache) if "ipykernel_" in name or "<ipy" in name)
    file = getattr(sys.modules.get(found.__module__), "__file__", "")
    for name in [code.co_filename] if code else [file, *cells]:
        nodes = [
            node
            for node in ast.walk(ast.parse("".join(linecache.getlines(name))))
            if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == found.__name__
            if code is None or code.co_firstlineno in _lines(node)
        ]
        if nodes:
            return nodes[-1]
    raise InputError(f"the text of {found.__name__} cannot be found; save it in a file")


def _lines(node: ast.ClassDef | ast.FunctionDef) -> range:
    first = min(part.lineno for part in (node, *node.decorator_list))
    return range(first, (node.end_lineno or first) + 1)


def _scope(found: Any) -> dict[str, Any]:
    scope = dict(vars(sys.modules[found.__module__])) if found.__module__ in sys.modules else {}
    for function in _functions(found):
        scope |= function.__globals__
    for function in _functions(found):
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        scope |= {name: cell.cell_contents for name, cell in cells if name != "__class__"}
    return scope


def _globals(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced())
    for inner in table.get_children():
        yield from _globals(inner)


def _binding(name: str, value: Any, user: Any) -> str:
    """A line that gives `name` this value."""
    if isinstance(value, ModuleType):
        return f"import {value.__name__} as {name}"
    if isinstance(value, PurePath):
        return f"import pathlib; {name} = pathlib.Path({str(value)!r})"
    # From the shortest path to it, which is the public one.
    parts = str(getattr(value, "__module__", "")).split(".")
    own = str(getattr(value, "__name__", ""))
    for module in (".".join(parts[:length]) for length in range(1, len(parts) + 1)):
        if module != MAIN and getattr(sys.modules.get(module), own, ...) is value:
            return f"from {module} import {own} as {name}"
    with suppress(ValueError, SyntaxError):
        if not isinstance(value, set) and ast.literal_eval(repr(value)) == value:
            return f"{name} = {value!r}"
    raise InputError(
        f"{user.__name__} uses {name}, a {type(value).__name__} from outside it, which cannot "
        "travel with a run as text: make it or load it inside, or pass it in params"
    )
