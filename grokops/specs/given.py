"""Plug-ins given from Python as classes or objects, turned into the names that a spec holds."""

import sys
from collections.abc import Mapping
from typing import Any

from grokops.specs.extraction import text_of
from grokops.specs.plugins import MAIN, give
from grokops.specs.registries import REGISTRIES

_KEYS = {registry.key for registry in REGISTRIES.values()}


def with_names(value: Any, key: str = "") -> Any:
    """A copy of a document in which each class, or object of one, is named."""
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
    """Each entry of `methods` is read as the regulariser is."""
    *_, section, word = dotted.split(".")
    return "regularizer" if section == "methods" else word


def _name_of(plugin: type) -> str:
    module = sys.modules.get(plugin.__module__)
    file = getattr(module, "__file__", None)
    if plugin.__module__ == MAIN or not file or plugin.__qualname__ != plugin.__name__:
        return f"{give(text_of(plugin))}:{plugin.__name__}"
    in_a_package = getattr(module, "__package__", None)
    return f"{plugin.__module__ if in_a_package else file}:{plugin.__name__}"
