"""Splits a study with `[across]` into one ordinary study for each of its settings."""

import re
from collections.abc import Iterable

from grokops.errors import InputError
from grokops.plugins.interfaces import Frozen
from grokops.specs.overrides import Document, flatten, override
from grokops.specs.study import is_range

_SWEEPS = ("set", "grid", "ranges")
# This matches `across.SETTING`, `across.SETTING.KEY` and `stages.STAGE.across.SETTING.KEY`.
_FOR_ONE_SETTING = re.compile(
    r"(?P<stage>stages\.[^.]+\.)?across\.(?P<setting>[^.]+)(\.(?P<key>.+))?"
)


class Setting(Frozen):
    """The place of a study among the settings of the study that it was split from."""

    study: str  # the name of the whole
    name: str
    among: tuple[str, ...]  # all the settings that the study's file names, in its order


def written_settings(document: Document) -> tuple[str, ...]:
    """Return the names of the settings in a study's document. Most studies have none."""
    names = tuple(_tables(document.get("across", {}), "across"))
    for stage in _stages(document):
        where = f"stages.{stage.get('name')}.across"
        for name, keys in _tables(stage.get("across", {}), where).items():
            if name not in names:
                raise InputError(f"{where}.{name}: {_no_such_setting(names)}")
            for key in keys.keys() & {"name", "label", "across"}:
                raise InputError(f"{where}.{name}.{key}: this is the same in every setting")
    return names


def chosen_settings(written: Iterable[str], overrides: Document) -> list[str]:
    """Return the settings that there are once the overrides have added or removed some."""
    known = dict.fromkeys(written)
    named = [found for key in overrides if (found := _FOR_ONE_SETTING.fullmatch(key))]
    known |= {found["setting"]: None for found in named if found["key"] and not found["stage"]}
    for found in named:
        if found["setting"] not in known:
            raise InputError(f"{found[0]}: {_no_such_setting(known)}")
        if not found["key"] and (found["stage"] or overrides[found[0]] is not None):
            raise InputError(f"{found[0]}: name one of its keys, as in {found[0]}.steps=1000")
    for name in known:
        if not re.fullmatch(r"\w[\w -]*", name):
            raise InputError(f"across: {name!r} may have only letters, digits, spaces, _ and -")
    chosen = [name for name in known if f"across.{name}" not in overrides]
    if known and (not chosen or "across" in overrides):
        raise InputError("across: at least one setting must remain")
    return chosen


def setting_document(document: Document, setting: Setting) -> Document:
    """Return the document of the ordinary study that one setting stands for."""
    own = override(document, {"run": document.get("across", {}).get(setting.name, {})})
    own.pop("across", None)
    for stage in _stages(own):
        _change_stage(stage, stage.pop("across", {}).get(setting.name, {}))
    return own | {"name": f"{setting.study}-{setting.name}"}


def setting_overrides(overrides: Document, name: str) -> Document:
    """Return the overrides of one setting's study. Those for it alone win over those for all."""
    shared, own = {}, {}
    for key, value in overrides.items():
        if not (found := _FOR_ONE_SETTING.fullmatch(key)):
            shared[key] = value
        elif found["setting"] == name:
            own[f"{found['stage'] or 'run.'}{found['key']}"] = value
    return {key: value for key, value in shared.items() if key != "name"} | own


def _no_such_setting(names: Iterable[str]) -> str:
    return f"[across] has no such setting; it has {', '.join(names) or 'none'}"


def _tables(across: object, where: str) -> dict[str, Document]:
    if not isinstance(across, dict):
        raise InputError(f"{where} = {across!r}: should have a table for each setting")
    for name, keys in across.items():
        if not isinstance(keys, dict):
            raise InputError(
                f"{where}.{name} = {keys!r}: should be a table of keys, as in {where}.NAME.steps"
            )
    return across


def _stages(document: Document) -> list[Document]:
    """Return the stages that are tables. Validating the study reports any that are not."""
    stages = document.get("stages")
    return [s for s in stages if isinstance(s, dict)] if isinstance(stages, list | tuple) else []


def _change_stage(stage: Document, changes: Document) -> None:
    """Apply what differs in one setting, in place.

    A run key that the setting fixes or sweeps replaces whatever the stage does with that key.
    """
    shared, own = (
        {
            name: flatten(keys[name], is_range)
            for name in _SWEEPS
            if isinstance(keys.get(name), dict)
        }
        for keys in (stage, changes)
    )
    replaced = {key for section in own.values() for key in section}
    stage |= {key: value for key, value in changes.items() if key not in own}
    for name in {**shared, **own} if own else ():
        new = own.get(name, {})
        kept = {k: v for k, v in shared.get(name, {}).items() if k in new or k not in replaced}
        stage[name] = _nested(kept | new)
    if shared.get("ranges") and not stage["ranges"] and "trials" not in changes:
        stage.pop("trials", None)


def _nested(flat: Document) -> Document:
    """Turn dotted keys back into tables, which is the form that overrides can reach."""
    nested: Document = {}
    for dotted, value in flat.items():
        if any(other.startswith(f"{dotted}.") for other in flat):
            raise InputError(f"{dotted} is given both as a whole and key by key; choose one form")
        *path, last = dotted.split(".")
        table = nested
        for part in path:
            table = table.setdefault(part, {})
        table[last] = value
    return nested
