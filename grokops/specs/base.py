"""What the sections of a spec share: a base class, number types and validation contexts."""

import re
from collections.abc import Callable, Hashable, Mapping
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_serializer,
    model_validator,
)

from grokops.plugins.interfaces import Frozen
from grokops.specs import limits

# The validation context of a spec that comes out of a store or an archive. Such a spec is already
# resolved, so no table is read and no user code is run.
STORED = {"stored": True}


def is_stored(info: ValidationInfo) -> bool:
    return info.context == STORED


class Files:
    """The validation context of one command. It lets each file be read only once, so that a file
    saved during the command cannot put two versions into one study."""

    def __init__(self) -> None:
        self.contents: dict[Hashable, Any] = {}


def read_once[Content](
    info: ValidationInfo, read: Callable[..., Content], *arguments: Hashable
) -> Content:
    """Return `read(*arguments)`, cached in the validation context if that is a `Files`."""
    known = info.context.contents if isinstance(info.context, Files) else {}
    if (read, arguments) not in known:
        known[read, arguments] = read(*arguments)
    content: Content = known[read, arguments]
    return content


def _refuse_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Int = Annotated[int, BeforeValidator(_refuse_bool)]
# Adding zero turns -0.0 into 0.0, which would otherwise hash differently.
Float = Annotated[float, BeforeValidator(_refuse_bool), AfterValidator(lambda x: x + 0.0)]
Seed = Annotated[Int, Field(ge=0, le=limits.SEED)]


def or_word(word: str, number: str = "a whole number from 0") -> WrapValidator:
    """Give one error for a key that takes a number or a word, where pydantic would give two."""

    def check(value: object, validate: ValidatorFunctionWrapHandler) -> object:
        try:
            return validate(value)
        except ValidationError:
            raise ValueError(f'should be {number}, or "{word}"') from None

    return WrapValidator(check)


class Section(Frozen):
    """A table of a spec, some of whose keys apply to only some of its kinds."""

    def unused(self) -> dict[str, str]:
        """Return the keys that do not apply to this kind, each with a note of where it applies."""
        return {}

    @model_validator(mode="after")
    def _refuse_unused(self) -> Self:
        for key, where in self.unused().items():
            if key in self.model_fields_set:
                raise Refusal(key, getattr(self, key), f"applies only to {where}")
        return self

    @model_serializer(mode="wrap")
    def _omit_unused(self, handler: SerializerFunctionWrapHandler) -> dict[str, Any]:
        unused = self.unused()
        return {key: value for key, value in handler(self).items() if key not in unused}


class Refusal(ValueError):
    """A validation error that names the key at fault, for checks that look at several keys."""

    def __init__(self, key: str, value: object, reason: str) -> None:
        super().__init__(f"{key} = {value!r}: {reason}")
        self.key, self.value, self.reason = key, value, reason


def check_named_table(section: str, name: str, given: object) -> None:
    """Refuse an entry of a section such as `methods`, unless it is a table with a plain name."""
    if not re.fullmatch(r"\w[\w-]*", str(name), re.ASCII):
        raise Refusal(section, name, "a name is letters, digits, _ and -")
    if not isinstance(given, Mapping):
        raise Refusal(f"{section}.{name}", given, f"should be a table, as in {section}.NAME.{name}")
