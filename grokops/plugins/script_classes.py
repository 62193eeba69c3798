"""Turns a class from a script or a notebook into a text that can be stored and sent with a run.

The text holds the class and everything that the class refers to. The whole script would not do,
because a worker that ran it would start the training again.
"""

import ast
import builtins
import inspect
import linecache
import re
import symtable
import sys
import types
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any, TypeAliasType

from grokops.errors import InputError
from grokops.plugins.loader import MAIN, give, run_afresh
from grokops.plugins.registries import REGISTRIES

_KEYS = {registry.key for registry in REGISTRIES.values()}


def with_names(value: Any, key: str = "") -> Any:
    """Copy a document, replacing each plug-in class or instance with its name and any params."""
    if isinstance(value, Mapping):
        return {k: with_names(item, _last_word(f"{key}.{k}")) for k, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(with_names(item, key) for item in value)
    if isinstance(value, type) and key in _KEYS:
        return _name_of(value)
    if (registry := REGISTRIES.get(key)) and isinstance(value, type):
        return {registry.key: _name_of(value)}
    if registry and isinstance(value, registry.bases):
        params = value.model_dump(mode="json", by_alias=True)
        return {registry.key: _name_of(type(value)), "params": params}
    return value


def _last_word(dotted: str) -> str:
    """Return the last part of a dotted key. An entry of `methods` counts as `regularizer`."""
    *_, section, word = dotted.split(".")
    return "regularizer" if section == "methods" else word


def _name_of(plugin: type) -> str:
    module = sys.modules.get(plugin.__module__)
    file = getattr(module, "__file__", None)
    if plugin.__module__ == MAIN or not file or plugin.__qualname__ != plugin.__name__:
        return f"{give(text_of(plugin))}:{plugin.__name__}"
    in_a_package = getattr(module, "__package__", None)
    return f"{plugin.__module__ if in_a_package else file}:{plugin.__name__}"


# Python 3.12 has neither lazy imports nor `frozendict`.
_LAZY_IMPORT: Any = getattr(types, "LazyImportType", ())
_CONTAINERS = {name: getattr(builtins, name, None) for name in ("set", "frozendict")}


def text_of(plugin: type) -> str:
    """Return a self-contained text that defines the class and everything that it refers to."""
    bindings: dict[str, str] = {}  # imports and constants
    definitions: dict[Any, str] = {}
    aliases: list[str] = []
    waiting: list[Any] = [plugin]
    while waiting:
        if (found := waiting.pop()) in definitions:
            continue
        node, scope = _definition(found), _scope(found)
        _write_own_values(node, _values(found), scope)
        definitions[found] = ast.unparse(node)
        table = symtable.symtable(ast.unparse(_ScopesOf311().visit(node)), "", "exec")
        for name in sorted(set(_globals(table)) & scope.keys()):
            value = scope[name].resolve() if isinstance(scope[name], _LAZY_IMPORT) else scope[name]
            if _is_local(value, plugin):
                waiting.append(value)
                if name != value.__name__:
                    aliases.append(f"{name} = {value.__name__}")
            else:
                bindings[name] = _binding(name, value, found)
    # Functions come first, and each class comes after its bases.
    ordered = sorted(definitions, key=lambda found: len(getattr(found, "__mro__", ())))
    head = "\n".join(["from __future__ import annotations", *sorted(bindings.values())])
    text = "\n\n".join([head, *(definitions[found] for found in ordered), *aliases]) + "\n"
    _check_values(ordered, text)
    return text


class _ScopesOf311(ast.NodeTransformer):
    """Rewrites a definition so that `symtable` finds the same names as on Python 3.11. Those names
    decide the text, and so the hash, which must not change."""

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.Assign:
        self.generic_visit(node)
        both = ast.Tuple([node.annotation, node.value or ast.Constant(None)])
        return ast.copy_location(ast.Assign([node.target], both), node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        # Annotations become decorators, which are evaluated in the scope that 3.11 used for both.
        for part in ast.iter_child_nodes(node.args):
            if isinstance(part, ast.arg) and part.annotation:
                node.decorator_list.append(part.annotation)
                part.annotation = None
        return self.generic_visit(node)

    def visit_ListComp(self, node: ast.ListComp | ast.SetComp | ast.DictComp) -> ast.GeneratorExp:
        self.generic_visit(node)
        made = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
        return ast.GeneratorExp(ast.List(made), node.generators)

    visit_SetComp = visit_DictComp = visit_ListComp


def _values(found: Any) -> dict[str, Any]:
    """Return the attributes and defaults that were evaluated when `found` was defined."""
    members = vars(found) if isinstance(found, type) else {}
    values = {name: value for name, value in members.items() if not name.startswith("__")}
    for fields in ("__pydantic_fields__", "__private_attributes__"):
        values |= {name: field.default for name, field in members.get(fields, {}).items()}
    for name, member in (members or {"": found}).items():
        if isinstance(function := inspect.unwrap(member), FunctionType):
            names = function.__code__.co_varnames[: function.__code__.co_argcount]
            defaults = dict(zip(names[::-1], (function.__defaults__ or ())[::-1], strict=False))
            defaults |= function.__kwdefaults__ or {}
            values |= {f"{name}.{key}".lstrip("."): value for key, value in defaults.items()}
    return values


def _write_own_values(node: ast.stmt, own: dict[str, Any], scope: dict[str, Any]) -> None:
    """Rewrite `x: float = share` in a class with the value that `share` had when the class was
    defined, if the variable has changed since."""
    for line in node.body if isinstance(node, ast.ClassDef) else ():
        match line:
            case ast.AnnAssign(ast.Name(key), _, ast.Name(name)) if name == key or name not in own:
                then = _literal(own[key]) if key in own else None
                if then and (name not in scope or then != _literal(scope[name])):
                    line.value = ast.parse(then, mode="eval").body


def _check_values(definitions: list[Any], text: str) -> None:
    """Refuse a text that fails to run, or that gives other values than the original class has. The
    text uses the script's current variables, which may have changed since the definition."""
    try:
        again = run_afresh(text)
    except Exception as error:  # the user's code may raise anything
        reason = f"{type(error).__name__}: {error}"
        raise InputError(f"{definitions[-1].__name__} fails outside its script: {reason}") from None
    for found in definitions:
        given, rebuilt = _values(found), _values(getattr(again, found.__name__))
        for name in sorted(given.keys() | rebuilt.keys()):
            if _shown(given.get(name)) != _shown(rebuilt.get(name)):
                raise InputError(
                    f"{found.__name__}.{name} is {given.get(name)!r}, but its text now gives "
                    f"{rebuilt.get(name)!r}: write the value into the class, or pass it in params"
                )


def _shown(value: object) -> str:
    """Return a value's `repr` without module names and memory addresses."""
    return _literal(value) or re.sub(r" at 0x\w+|([^\W\d]\w*\.|<locals>\.)+", "", repr(value))


def _is_local(value: object, plugin: type) -> bool:
    is_defined = isinstance(value, type | FunctionType | TypeAliasType)
    return is_defined and value.__module__ == plugin.__module__


def _functions(found: Any) -> list[FunctionType]:
    """Return the functions that are written in the definition of `found`."""
    members = vars(found).values() if isinstance(found, type) else [found]
    unwrapped = (inspect.unwrap(m) for m in members if isinstance(m, FunctionType))
    return [f for f in unwrapped if f.__code__.co_qualname.startswith(found.__qualname__)]


def _definition(found: Any) -> ast.stmt:
    """Return the syntax tree of a definition. `inspect` cannot find a class in a notebook, but the
    class's methods know their cell and their line."""
    code = next((function.__code__ for function in _functions(found)), None)
    cells = (name for name in reversed(linecache.cache) if "ipykernel_" in name or "<ipy" in name)
    file = getattr(sys.modules.get(found.__module__), "__file__", "")
    for name in [code.co_filename] if code else [file, *cells]:
        nodes = [
            node
            for node in ast.walk(ast.parse("".join(linecache.getlines(name))))
            if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.TypeAlias)
            if getattr(node.name, "id", node.name) == found.__name__
            if code is None or code.co_firstlineno in _lines(node)
        ]
        if nodes:
            return nodes[-1]
    raise InputError(f"the text of {found.__name__} cannot be found; save it in a file")


def _lines(node: ast.stmt) -> range:
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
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
    """Return a line of code that gives `name` this value."""
    if isinstance(value, ModuleType):
        return f"import {value.__name__} as {name}"
    if isinstance(value, PurePath):
        return f"import pathlib; {name} = pathlib.Path({str(value)!r})"
    # Import the value by its shortest module path, which is the public one.
    parts = str(getattr(value, "__module__", "")).split(".")
    own = str(getattr(value, "__name__", ""))
    for module in (".".join(parts[:length]) for length in range(1, len(parts) + 1)):
        if module != MAIN and getattr(sys.modules.get(module), own, ...) is value:
            return f"from {module} import {own} as {name}"
    if literal := _literal(value):
        return f"{name} = {literal}"
    raise InputError(
        f"{user.__name__} uses {name}, a {type(value).__name__} from outside it, which cannot "
        "travel with a run as text: make it or load it inside, or pass it in params"
    )


def _literal(value: object) -> str | None:
    """Return the text of a plain constant, or None. A set gives None, because its order differs
    between processes."""
    with suppress(Exception):  # a `repr` may be anything
        if not isinstance(value, set) and eval(repr(value), {"__builtins__": _CONTAINERS}) == value:
            return repr(value)
    return None
