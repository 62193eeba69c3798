"""Sparse parity (Merrill et al., arXiv:2303.11873)."""

from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from grokops.plugins.interfaces import Task
from grokops.specs.base import Refusal


class Parity(Task):
    """Distinct rows of ±1. The label is 1 if the product of the first `relevant` is positive."""

    bits: int = Field(40, ge=1, le=1024, description="Signs in an input.")
    relevant: int = Field(3, ge=1, description="How many of them are multiplied.")
    size: int = Field(2000, ge=2, le=1_000_000, description="Examples, train and test together.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.relevant > self.bits:
            raise Refusal("relevant", self.relevant, f"must not exceed bits = {self.bits}")
        if self.size > 2**self.bits:
            raise Refusal("size", self.size, f"there are only {2**self.bits} distinct inputs")
        return self

    def examples(self) -> tuple[Any, ...]:
        draw = np.random.RandomState(0)
        rows: dict[bytes, None] = {}
        while len(rows) < self.size:
            for row in draw.randint(2, size=(self.size, self.bits), dtype=np.uint8):
                rows[row.tobytes()] = None
        bits = np.frombuffer(b"".join(rows), np.uint8).reshape(-1, self.bits)[: self.size]
        signs = 2 * bits.astype(np.float32) - 1
        return signs, signs[:, : self.relevant].prod(axis=1) > 0
