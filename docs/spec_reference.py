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


def rows(model: type[BaseModel], prefix: str) -> Iterator[str]:
    for name, field in model.model_fields.items():
        if name in FILLED_IN or field.description is None:  # the latter are keys of its section
            continue
        section, default = section_of(field), field.default
        shown = (
            ""
            if section or field.is_required() or default in (None, {}, (), "")
            else f"`{json.dumps(default)}`"
        )
        yield f"| `{prefix}{name}` | {shown} | {allowed(field)} | {field.description} |"
        if section:
            yield from rows(
                section, f"{prefix}{name}.{'NAME.' if name in ('changes', 'groups') else ''}"
            )


def built_in_params() -> Iterator[tuple[str, type[BaseModel], str]]:
    """Yield a title, the class and the keys' prefix for each built-in plug-in with parameters."""
    for registry in REGISTRIES.values():
        for name, line in registry.built_in.items():
            if line.params and (plugin := pkgutil.resolve_name(line.where)).model_fields:
                yield f"The {registry.noun} `{name}`", plugin, f"{registry.section}.params."


def page() -> str:
    lines = [
        "# Spec reference",
        "",
        "Generated from the models by `make docs`. Defaults are those of the",
        "Transformer on `div`; a description gives any others.",
        "[specs.md](specs.md) explains the files.",
    ]
    for title, model, prefix in (
        ("A run", RunSpec, ""),
        *built_in_params(),
        ("A study", StudySpec, ""),
        ("A range", Range, "ranges.KEY."),
    ):
        lines += [
            "",
            f"## {title}",
            "",
            "| Key | Default | Allowed | Meaning |",
            "|---|---|---|---|",
        ]
        lines += rows(model, prefix)
    return "\n".join(lines)


if __name__ == "__main__":
    print(page())
