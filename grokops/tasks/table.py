"""An operation that a user has written out in a CSV file."""

from typing import Any

import numpy as np

from grokops.specs.tables.table import Table
from grokops.tasks.operation import Ints, Operation


class Tabulated(Operation):
    table: Table

    def results(self) -> Ints:
        return self.table.results().astype(np.int64)

    def symbols(self) -> list[str]:
        return list(self.table.symbols)

    def examples(self) -> tuple[Any, ...]:
        own = self.table.in_train()
        return super().examples() + (() if own is None else (own[self.results() >= 0],))
