"""Nested documents addressed by dotted keys, as in `regularizer.d_star=4`."""

import copy
import datetime
import hashlib
import json
import pkgutil
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from grokops.errors import InputError
from grokops.plugins.registries import METHODS, MODELS, REGISTRIES, BuiltIn

Document = dict[str, Any]
NO_METHOD = "none"  # the `regularizer.kind` that means the baseline
EVERY_ROW = "row"  # the `grok.every` that means a check at each evaluation
_TEXT_KEYS = (
    "name",
    "label",
    "path",
    "description",
    "after",
    "reference",
    "split_column",
    "note",
    "weights",
)


class Implied(float):
    """A train threshold that `grok.threshold` stands for, and that was not itself written.
    Label noise, which may be set later, replaces it as it does the default."""


def flatten(
    document: Mapping[str, Any], is_leaf: Callable[[Mapping[str, Any]], bool] = lambda _: False
) -> Document:
    """Turn `{"a": {"b": 1}}` into `{"a.b": 1}`. An empty table is kept as a value."""
    flat: Document = {}
    for key, value in document.items():
        if isinstance(value, Mapping) and value and not is_leaf(value):
            flat |= {f"{key}.{inner}": v for inner, v in flatten(value, is_leaf).items()}
        else:
            flat[key] = value
    return flat


def override(document: Mapping[str, Any], values: Mapping[str, Any]) -> Document:
    """Return a copy of `document` with `values` set. Tables merge, and None removes a key."""
    result = copy.deepcopy(dict(document))
    for dotted, value in (flat := _with_crossings_expanded(flatten(values))).items():
        *path, last = dotted.split(".")
        node: Any = result
        for part in path:
            node = _child(node, part, dotted)
        if not isinstance(node, dict):
            raise InputError(f"{dotted} = {value!r}: {'.'.join(path)} is not a table of keys")
        outdated = _outdated(path[-1] if path else "", last, node, value)
        if outdated and (built_in := path[-1] == "model" and MODELS.built_in.get(value)):
            outdated |= _unused_by(built_in, flat, ".".join([*path, ""]))
        for key in outdated:
            if not any(f"{given}.".startswith(".".join([*path, key, ""])) for given in flat):
                node.pop(key, None)
        if value is None and re.fullmatch(r"(.*\.)?(regularizer|methods\.[^.]+)\.kind", dotted):
            node[last] = NO_METHOD  # removing the key would select the default, GeomDR
        elif value is None and path[-1:] == ["task"] and last == "split_column":
            node[last] = "none"  # removing the key would start a search for the column
        elif value is None and (
            last in node or last == "regularizer" or path[-1:] in (["methods"], ["groups"])
        ):
            node.pop(last, None)
        elif value == {}:
            node.setdefault(last, {})
        else:
            node[last] = copy.deepcopy(value)
    return result


def _with_crossings_expanded(flat: Document) -> Document:
    """Expand `grok.threshold = X` into its four keys. Any of them that is also given wins."""
    short = {
        key: value
        for key, value in flat.items()
        if re.fullmatch(r"(run\.)?grok\.threshold", key)
        if isinstance(value, int | float) and value is not True and 0 < value <= 1
    }
    expanded: Document = {}
    for key, value in short.items():
        train = Implied(value)
        keys = {"test_threshold": value, "train_threshold": train, "hold": 1, "every": EVERY_ROW}
        expanded |= {key.removesuffix("threshold") + name: v for name, v in keys.items()}
    return expanded | {key: value for key, value in flat.items() if key not in short}


def _outdated(section: str, key: str, table: Document, kind: object) -> set[str]:
    """Return the keys that belong only to the model, task, optimiser or loss being replaced."""
    registry, earlier = REGISTRIES.get(section), table.get(key)
    if registry is None or registry is METHODS or key != registry.key:
        return set()
    if not (isinstance(earlier, str) and isinstance(kind, str)) or earlier == kind:
        return set()
    old, new = registry.built_in.get(earlier), registry.built_in.get(kind)
    if old is None and new is None:  # two users' plug-ins may well take the same params
        return set()
    return {"params", "source", "data", "hidden", *(old.keys if old else ())} - {
        *(new.keys if new else ())
    }


def _unused_by(model: BuiltIn, overrides: Document, prefix: str) -> set[str]:
    """Return the model's keys that the overrides under `prefix` make meaningless."""
    given = {key.removeprefix(prefix): value for key, value in overrides.items()}
    return set(pkgutil.resolve_name(model.traits)().unused(given)) if model.traits else set()


def _child(node: object, part: str, dotted: str) -> object:
    if isinstance(node, dict):
        if node.get(part) is None:
            node[part] = {}
        return node[part]
    if isinstance(node, list):  # the stages of a study, addressed by name
        named = {item.get("name"): item for item in node if isinstance(item, dict)}
        if part in named:
            return named[part]
        if named:
            raise InputError(f"{dotted}: no stage {part!r}; there are {', '.join(map(str, named))}")
    raise InputError(f"{dotted}: {node!r} is not a table of keys")


def parse_overrides(arguments: Iterable[str]) -> Document:
    """Read `key=value` words. A value is TOML, `none`, or else a bare string."""
    values: Document = {}
    for argument in arguments:
        key, equals, text = (part.strip() for part in argument.partition("="))
        if not (key and equals and text):
            raise InputError(f"{argument!r}: an override is key=value, as in regularizer.d_star=4")
        values[key] = _parse_value(key, text)
    return values


def _parse_value(key: str, text: str) -> object:
    if text.lower() in ("none", "null"):
        return None
    if key.rpartition(".")[2] in _TEXT_KEYS and text[0] not in "\"'[{":
        return text
    try:
        value = tomllib.loads(f"value = {_with_zeros(text) if text[0] in '[{' else text}")["value"]
    except tomllib.TOMLDecodeError:
        if text[0] in "[{":
            raise InputError(
                f'{key} = {text}: not a TOML list or table; write it as [0,1] or ["add","div"]'
            ) from None
        return text
    return text if isinstance(value, datetime.date | datetime.time) else value


def _with_zeros(text: str) -> str:
    """Rewrite .9 and 1. as 0.9 and 1.0, as TOML requires. Quoted text is left alone."""
    parts = re.split(r"""("[^"]*"|'[^']*')""", text)
    unquoted = (re.sub(r"(?<!\w)\.(?=\d)", "0.", part) for part in parts[::2])
    parts[::2] = [re.sub(r"(?<=\d)\.(?=\s*[,\]}])", ".0", part) for part in unquoted]
    return "".join(parts)


def digest(value: object, length: int = 16) -> str:
    """Return a hex digest of a JSON-like value. The order of its keys does not matter."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:length]
