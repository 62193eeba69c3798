"""The table of a binary operation, as a spec stores it."""

import base64
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from grokops.plugins.interfaces import Frozen
from grokops.specs import limits

TableLayout = Literal["rows", "square"]


class OperationTable(Frozen):
    symbols: tuple[str, ...] = Field(
        max_length=limits.SYMBOLS, description="Symbol i is token i and class i."
    )
    cells: str = Field(description="Base64 of the row-major little-endian int16 results; -1: none.")
    train: str | None = Field(
        None, description="Base64 of a bit a cell, set for the file's train set."
    )
    named: tuple[tuple[str, str], ...] | None = Field(
        None, description="The name and such bits of each split other than `train` and `test`."
    )
    # These fields say how the file was read. They are neither stored nor compared.
    layout: TableLayout | None = Field(None, exclude=True)
    split_column: str | None = Field(None, exclude=True)
    notices: tuple[str, ...] = Field((), exclude=True)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OperationTable) and self.model_dump() == other.model_dump()

    def __hash__(self) -> int:
        return hash((self.symbols, self.cells, self.train))

    def results(self) -> NDArray[np.int16]:
        """Return the square array of results, in which -1 marks an empty cell."""
        size = len(self.symbols)
        return np.frombuffer(base64.b64decode(self.cells), "<i2").reshape(size, size)

    def in_train(self) -> NDArray[np.bool_] | None:
        """Return a square mask of the train cells, or None if the file has no split of its own."""
        return None if self.train is None else self._mask(self.train)

    def in_named(self) -> dict[str, NDArray[np.bool_]]:
        """Return a square mask for each of the file's splits other than `train` and `test`."""
        return {name: self._mask(encoded) for name, encoded in self.named or ()}

    def _mask(self, encoded: str) -> NDArray[np.bool_]:
        size, bits = len(self.symbols), np.frombuffer(base64.b64decode(encoded), np.uint8)
        return np.unpackbits(bits, count=size * size).astype(bool).reshape(size, size)

    @model_validator(mode="after")
    def _cells_are_symbols(self) -> Self:
        if self.results().max() >= len(self.symbols):
            raise ValueError("a cell names no symbol")
        return self
