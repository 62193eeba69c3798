"""The base class of the sections that name a plug-in, and the check that stored code is trusted."""

import functools
import pkgutil
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import JsonValue, ValidationInfo, model_validator

from grokops.errors import InputError
from grokops.plugins.loader import (
    is_trusted,
    local_modules_of,
    plugin_class,
    vouch_for,
    whole_source,
)
from grokops.plugins.registries import REGISTRIES, BuiltIn, Registry
from grokops.specs.base import Refusal, Section, is_stored, read_once
from grokops.specs.overrides import Document
from grokops.specs.validation import validate


class Pluggable[Plugin](Section):
    """A section that names a built-in plug-in, or names a user's plug-in and holds its text."""

    REGISTRY: ClassVar[Registry]
    # Each section declares these two itself, after its other keys, as labels follow the key order.
    if TYPE_CHECKING:
        params: dict[str, JsonValue] = {}
        source: str | None = None

    @property
    def which(self) -> str:
        """The plug-in's name as the spec gives it, such as `mlp` or `file.py:Class`."""
        return str(getattr(self, self.REGISTRY.key))

    @property
    def short_name(self) -> str:
        """The plug-in's name without its file or module."""
        return self.which.rpartition(":")[2]

    @property
    def built_in(self) -> BuiltIn | None:
        return self.REGISTRY.built_in.get(self.which)

    @property
    def own_text(self) -> str | None:
        """The text of a user's plug-in with the local files that it imports. None if built in."""
        return None if self.built_in else self.source

    def is_trusted(self, *, is_own: bool) -> bool:
        """Return whether this plug-in, read from a store, may run without the user's consent.
        `is_own` says that its run was trained in that store, and not imported."""
        return self.own_text is None or is_trusted(self.which, self.own_text, is_own=is_own)

    def trust(self) -> None:
        """Allow this plug-in's code to run in this process."""
        vouch_for(self.own_text or self.which)

    def __hash__(self) -> int:
        return hash(self.which)

    def plugin(self) -> Plugin:
        """Return an instance of the plug-in. For a user's plug-in, this runs its text."""
        found: Plugin = self._class(self.which, self.own_text).model_validate(self.settings())
        return found

    def settings(self) -> Document:
        """Return the plug-in's arguments: its keys in this section, and its `params`."""
        keys = self.built_in.keys if self.built_in else ()
        return {key: getattr(self, key) for key in keys} | self.params

    def calling(self) -> AbstractContextManager[None]:
        """Return the context in which to call the plug-in, so that it can import local files."""
        text = self.own_text
        return nullcontext() if text is None else local_modules_of(self.which, text).visible()

    def unused(self) -> dict[str, str]:
        return dict(_unused(self.REGISTRY.section, self.built_in))

    @classmethod
    def _class(cls, which: str, source: str | None) -> Any:
        if built_in := cls.REGISTRY.built_in.get(which):
            return pkgutil.resolve_name(built_in.where)
        if source is None:
            raise InputError(f"there is no {cls.REGISTRY.noun} {which!r}; upgrade grokops")
        return plugin_class(which, source, cls.REGISTRY.bases)

    @classmethod
    def _choices(cls) -> list[str]:
        return list(cls.REGISTRY.built_in)

    @model_validator(mode="before")
    @classmethod
    def _resolve(cls, data: Any, info: ValidationInfo) -> Any:
        """Complete new input with the plug-in's text and the defaults of all its params."""
        registry, key = cls.REGISTRY, cls.REGISTRY.key
        if not isinstance(data, dict) or is_stored(info):
            return data
        which = data.get(key, cls.model_fields[key].default)
        if not isinstance(which, str):
            return data
        built_in = registry.built_in.get(which)
        if built_in and not built_in.params:
            return data
        if not (built_in or ":" in which):
            allowed = f"{', '.join(cls._choices())}, file.py:Class or module:Class"
            raise Refusal(key, which, f"should be {allowed}")
        try:
            source = None if built_in else cls._source(which.rpartition(":")[0], info)
            plugin = cls._class(which, source)
        except SystemExit:
            reason = 'its file calls sys.exit(); put that under if __name__ == "__main__"'
            raise Refusal(key, which, reason) from None
        except Exception as error:  # the user's file may raise anything
            raise Refusal(key, which, f"{type(error).__name__}: {error}") from None
        if source is not None:
            vouch_for(source)
        params = cls._checked_params(plugin, data, which)
        return cls._completed(data | {"params": params, "source": source}, info)

    @classmethod
    def _source(cls, where: str, info: ValidationInfo) -> str | None:
        return read_once(info, whole_source, where)

    @classmethod
    def _completed(cls, data: Document, info: ValidationInfo) -> Document:
        """Return the resolved input. A subclass can override this to fill in further keys."""
        return data

    @classmethod
    def _checked_params(cls, plugin: Any, data: Document, which: str) -> Document:
        registry = cls.REGISTRY
        if plugin.__abstractmethods__:
            reason = f"does not define {', '.join(plugin.__abstractmethods__)}"
            raise Refusal(registry.key, which, reason)
        prefix, params = f"{registry.section}.params.", data.get("params", {})
        keys = registry.built_in[which].keys if which in registry.built_in else ()
        shared = {key for other in registry.built_in.values() for key in other.keys}
        foreign = data.keys() - (cls.model_fields.keys() - shared) - set(keys)
        for key in foreign & plugin.model_fields.keys():
            raise Refusal(key, data[key], f"unknown key; did you mean {prefix}{key}?")
        if not isinstance(params, dict):
            raise Refusal("params", params, f"should be a table of keys, as in {prefix}KEY=VALUE")
        for key in params.keys() & set(keys):
            raise Refusal(f"params.{key}", params[key], f"did you mean {registry.section}.{key}?")
        # Defaults stand in for the section's keys, whose real values the section's fields check.
        stand_ins = {key: cls.model_fields[key].default for key in keys}
        found = validate(plugin, stand_ins | params, prefix)
        return dict(found.model_dump(mode="json", by_alias=True, exclude=set(keys)))


@functools.cache  # this is called for every dump of a spec, and so for every hash
def _unused(section: str, built_in: BuiltIn | None) -> dict[str, str]:
    registry = REGISTRIES[section]
    kinds_by_key: dict[str, list[str]] = {}
    for name, other in registry.built_in.items():
        for key in other.keys:
            kinds_by_key.setdefault(key, []).append(name)
    own = built_in.keys if built_in else ()
    unused = {key: ", ".join(names) for key, names in kinds_by_key.items() if key not in own}
    if built_in and not built_in.params:
        with_params = [name for name, other in registry.built_in.items() if other.params]
        unused["params"] = ", ".join([*with_params, f"your own {registry.noun}"])
        unused["source"] = f"your own {registry.noun}"
    return unused


def check_trust(
    plugins: Iterable[Pluggable[Any]], work: str, consent: str, *, is_own: bool
) -> None:
    """Refuse `work` that needs an untrusted plug-in. `consent` tells the user how to allow it."""
    changed = "whose files have changed or gone since the run was trained"
    doubt = changed if is_own else "which came with an imported run"
    for plugin in plugins:
        if not plugin.is_trusted(is_own=is_own):
            raise InputError(
                f"{work} needs {plugin.which}, {doubt}. To run the text that is stored with the "
                f"run, add {consent}"
            )
