"""The `[task]` section: what is learnt, and how its examples are split."""

import functools
import json
import math
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    JsonValue,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from grokops.errors import cause_of
from grokops.plugins.interfaces import Task, TaskShape
from grokops.plugins.registries import TASKS
from grokops.specs import limits
from grokops.specs.base import Float, Int, Refusal, Seed, is_stored, or_word, read_once
from grokops.specs.examples import Data, examples_of
from grokops.specs.overrides import Document
from grokops.specs.pluggable import Pluggable
from grokops.specs.table import OperationTable, TableLayout

_OR_SEED = or_word("seed", f"a whole number from 0 to {limits.SEED:,}")


class TaskSpec(Pluggable[Task]):
    REGISTRY = TASKS

    name: str = Field(
        "div",
        description="A [built-in task](setups.md#tasks), `table` for a CSV file, or your own as "
        "`file.py:Class`.",
    )
    modulus: Int = Field(
        97, ge=2, le=limits.SYMBOLS, description="p, for arithmetic. Division needs a prime."
    )
    degree: Int = Field(5, ge=3, le=6, description="n of the group S_n, for the `perm` tasks.")
    path: str | None = Field(None, description="The CSV file of a `table` task.")
    layout: TableLayout | None = Field(
        None, description="`rows` or `square`, for a file that could be either. Absent: worked out."
    )
    split_column: str | None = Field(
        None,
        min_length=1,
        description="The file's column that says `train`, `test` or another split, in place of "
        "`train_fraction`. Absent: whichever does. `none`: split at random.",
    )
    table: OperationTable | None = Field(None, description="Filled in from `path`.", repr=False)
    train_fraction: Float = Field(
        0.3, gt=0, lt=1, description="Share of the examples to train on; the count rounds down."
    )
    validation_fraction: Float = Field(
        0.0,
        ge=0,
        lt=1,
        description="Share of the held-out examples moved from the test set to a validation set.",
    )
    label_noise: Float = Field(
        0.0,
        ge=0,
        le=1,
        description="Share of the train labels replaced by another class at random; the count "
        "rounds down.",
    )
    split_seed: Annotated[Seed | Literal["seed"], _OR_SEED] = Field(
        0, description="Seeds the split and the label noise. `seed`: each run's own seed does."
    )
    params: dict[str, JsonValue] = Field(
        {}, description="The parameters of `parity`, or of your own task."
    )
    source: str | None = Field(None, description="Filled in from its file.", repr=False)
    data: Data | None = Field(None, description="Filled in from its examples.", repr=False)

    @property
    def is_permutation(self) -> bool:
        return bool(self.built_in and "degree" in self.built_in.keys)

    @property
    def vocabulary(self) -> int:
        """The number of tokens of a binary operation, which is also its number of classes."""
        if self.table:
            return len(self.table.symbols)
        return math.factorial(self.degree) if self.is_permutation else self.modulus

    @property
    def shape(self) -> TaskShape:
        if self.data:
            return TaskShape(self.data.length, self.data.vocabulary, self.data.classes)
        return TaskShape(2, self.vocabulary, self.vocabulary)

    @property
    def examples(self) -> int:
        if self.data:
            return self.data.examples
        if self.table:
            return int((self.table.results() >= 0).sum())
        if self.built_in:
            return _pairs_with_a_result(self.name, self.modulus, self.degree)
        return self.vocabulary * self.vocabulary

    @property
    def named_sizes(self) -> dict[str, int]:
        """The size of each split that the task itself names, other than `train` and `test`."""
        if self.table:
            return {name: int(marks.sum()) for name, marks in self.table.in_named().items()}
        return dict(self.data.named or ()) if self.data else {}

    @property
    def has_validation(self) -> bool:
        """Whether there is a validation set: a share of the test set, or the task's own `val`."""
        own = self.table or self.data
        return bool(self.validation_fraction) or bool(own and "val" in dict(own.named or ()))

    @property
    def wrong_labels(self) -> int:
        """The number of train labels that the label noise replaces."""
        return int(Fraction(str(self.label_noise)) * self.sizes[0])

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The numbers of train, validation and test examples."""
        # The fractions are exact, because in floats 0.29 * 100 rounds down to 28.
        examples = self.examples
        own = self.data.train if self.data else None
        if self.table and (marked := self.table.in_train()) is not None:
            own = int(marked.sum())
        train = int(Fraction(str(self.train_fraction)) * examples) if own is None else own
        named = self.named_sizes
        held_out = examples - train - sum(named.values())
        moved = int(Fraction(str(self.validation_fraction)) * held_out)
        return train, named.get("val", moved), held_out - moved

    def unused(self) -> dict[str, str]:
        unused = super().unused()
        if "modulus" in unused:
            unused["modulus"] = "arithmetic tasks"
        if self.name != "table":
            unused |= dict.fromkeys(
                ("path", "layout", "split_column", "table"), 'task.name = "table"'
            )
        elif self.split_column:
            unused["train_fraction"] = (
                f"a random split, but the column {self.split_column!r} splits this table; "
                "remove the key with task.train_fraction=none, or split at random with "
                "task.split_column=none"
            )
        if self.data and self.data.train is not None:
            unused["train_fraction"] = (
                "a task without a split of its own; train_fraction=none removes it"
            )
        if "params" in unused:
            unused["data"] = unused["params"]
        return unused

    @classmethod
    def _completed(cls, data: Document, info: ValidationInfo) -> Document:
        named = {key: data[key] for key in ("name", "params", "source")}
        built_in = TASKS.built_in.get(data["name"])
        for key in data.keys() & (built_in.keys if built_in else ()):
            field = cls.model_fields[key]
            try:
                named[key] = TypeAdapter(field.rebuild_annotation()).validate_python(data[key])
            except ValidationError:
                return data  # the field's own validation refuses the bad value
        return data | {"data": read_once(info, _describe, json.dumps(named))}

    @model_validator(mode="before")
    @classmethod
    def _read_table(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, dict) or is_stored(info):
            return data
        find_split = "split_column" not in data
        if data.get("split_column") == "none":
            data = {key: value for key, value in data.items() if key != "split_column"}
        if data.get("name") != "table":
            return data
        if not isinstance(data.get("path"), str | Path):
            raise Refusal("path", data.get("path"), "a table task needs its CSV file's path")
        path = Path(data["path"]).expanduser()
        layout, column = data.get("layout"), data.get("split_column")
        if layout not in (None, "rows", "square") or not isinstance(column, str | None):
            return data  # the field's own validation refuses the bad value
        table = read_once(info, cls._class("table", None).read, path, layout, column, find_split)
        return data | {"path": str(path), "split_column": table.split_column, "table": table}

    @model_validator(mode="after")
    def _check(self) -> Self:
        p = self.modulus
        factor = next((k for k in range(2, p) if p % k == 0), None)
        if self.name in ("div", "div_or_sub") and factor:
            raise Refusal("modulus", p, f"division needs a prime, and {factor} divides {p}")
        if self.validation_fraction and "val" in self.named_sizes:
            reason = "the task has a validation set of its own, named val"
            raise Refusal("validation_fraction", self.validation_fraction, reason)
        train, validation, test = self.sizes
        if self.split_column and 0 in (train, test):
            raise Refusal("split_column", self.split_column, "must say both train and test")
        if train == 0:
            reason = f"leaves the train set empty; there are {self.examples} examples"
            raise Refusal("train_fraction", self.train_fraction, reason)
        if self.validation_fraction and validation == 0:
            reason = f"leaves the validation set empty; {test} are held out"
            raise Refusal("validation_fraction", self.validation_fraction, reason)
        if self.label_noise and self.wrong_labels == 0:
            reason = f"replaces no label; there are {train} train examples"
            raise Refusal("label_noise", self.label_noise, reason)
        if self.label_noise and self.shape.classes < 2:
            raise Refusal("label_noise", self.label_noise, "needs two classes or more")
        return self


@functools.cache
def _pairs_with_a_result(name: str, modulus: int, degree: int) -> int:
    """Count the examples of a built-in operation. Division, for one, has none with b = 0."""
    operation: Any = TaskSpec.model_construct(name=name, modulus=modulus, degree=degree).plugin()
    return int((operation.results() >= 0).sum())


def _describe(named: str) -> Data:
    task = TaskSpec.model_construct(**json.loads(named))
    try:
        return Data.of(examples_of(task))
    except Exception as error:  # the user's task may raise anything
        raise Refusal("name", task.name, cause_of(error)) from None
