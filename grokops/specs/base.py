"""The base of every spec section, and the number types that sections share."""

from collections.abc import Callable, Hashable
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

# Validation context for a spec that comes out of a store or an archive. Such a spec is already
# resolved, so no table is read and no user code is run.
STORED = {"stored": True}


def is_stored(info: ValidationInfo) -> bool:
    return info.context == STORED


class Files:
    """Validation context for one command: each file is read once, so that saving it meanwhile
    cannot mix two versions in one study."""

    def __init__(self) -> None:
        self.contents: dict[Hashable, Any] = {}


def read_once[Content](
    info: ValidationInfo, read: Callable[..., Content], *arguments: Hashable
) -> Content:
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
    """For a key that takes a number or one word. pydantic would print an error for each."""

    def check(value: object, validate: ValidatorFunctionWrapHandler) -> object:
        try:
            return validate(value)
        except ValidationError:
            raise ValueError(f'should be {number}, or "{word}"') from None

    return WrapValidator(check)


class Section(Frozen):
    """A table of a spec, some of whose keys apply to only some of its kinds."""

    def unused(self) -> dict[str, str]:
        """The keys that mean nothing here, each with where it does apply."""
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
    """Raised by a check that spans several keys, to name the one at fault."""

    def __init__(self, key: str, value: object, reason: str) -> None:
        super().__init__(f"{key} = {value!r}: {reason}")
        self.key, self.value, self.reason = key, value, reason
