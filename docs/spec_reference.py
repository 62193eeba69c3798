"""Prints spec-reference.md from the pydantic models. `make docs` runs it."""

import json
import pkgutil
from collections.abc import Iterator
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from grokops.plugins.registries import REGISTRIES
from grokops.specs.run import RunSpec
from grokops.specs.study import Range, StudySpec

FILLED_IN = ("table", "source", "data", "loaded", "method")
NAMED = ("changes", "groups")
BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def section_of(field: FieldInfo) -> type[BaseModel] | None:
    kinds = (field.annotation, *get_args(field.annotation))
    return next((k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)), None)


def allowed(field: FieldInfo) -> str:
    if get_origin(field.annotation) is Literal:
        return ", ".join(f"`{choice}`" for choice in get_args(field.annotation))
    limits = (
        (sign, getattr(rule, name, None))
        for rule in field.metadata
        for name, sign in BOUNDS.items()
    )
    return ", ".join(f"{sign} {value:,}" for sign, value in limits if value is not None)


def rows(model: type[BaseModel], prefix: str, listed: dict[type, str]) -> Iterator[str]:
    """Yield a row for each key. A section that is among those `listed` only refers to that one."""
    for name, field in model.model_fields.items():
        if name in FILLED_IN or field.description is None:  # the latter are keys of its section
            continue
        section, default, key = section_of(field), field.default, prefix + name
        is_blank = section or field.is_required() or default in (None, {}, (), "")
        meaning = field.description
        if section and section in listed and f"`{listed[section]}`" not in meaning:
            meaning += f" It has the keys of `{listed[section]}`."
        if limits := allowed(field):
            meaning += f" ({limits})"
        yield f"| `{key}` | {'' if is_blank else f'`{json.dumps(default)}`'} | {meaning} |"
        if section and section not in listed:
            listed[section] = key
            yield from rows(section, f"{key}.{'NAME.' if name in NAMED else ''}", listed)


def built_in_params() -> Iterator[str]:
    """Yield the rows of each built-in plug-in that has parameters."""
    for registry in REGISTRIES.values():
        for name, line in registry.built_in.items():
            if line.params:
                yield from rows(pkgutil.resolve_name(line.where), f"{name}: ", {})


def page() -> str:
    lines = [
        "# Spec reference",
        "",
        "This page lists every key of [a run](specs.md) and of [a study](studies.md). The defaults",
        "are those of the Transformer on `div`, and the allowed values are in brackets.",
    ]
    for title, table in (
        ("A run", rows(RunSpec, "", {})),
        ("The `params` of built-in models, tasks, methods and probes", built_in_params()),
        ("A study", [*rows(StudySpec, "", {}), *rows(Range, "stages.ranges.KEY.", {})]),
    ):
        lines += ["", f"## {title}", "", "| Key | Default | Meaning |", "|---|---|---|", *table]
    return "\n".join(lines)


if __name__ == "__main__":
    print(page())
