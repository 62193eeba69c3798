"""A run's curve, which has a row for each evaluation."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from grokops.outcomes.checks import Checks

Column = NDArray[np.float64]


@dataclass(frozen=True)
class Curve:
    """A table with a row per evaluation, and a column for `step` and for each metric. NaN stands
    for a value that was not measured."""

    columns: Mapping[str, Column] = field(default_factory=dict)
    checks: Checks = field(default_factory=Checks)  # of the grok criterion, between the rows

    @classmethod
    def from_rows(cls, rows: Sequence[Mapping[str, float]]) -> Curve:
        keys = rows[0] if rows else ()
        return cls({key: np.array([row[key] for row in rows], np.float64) for key in keys})

    def __getitem__(self, key: str) -> Column:
        return self.columns[key] if self.columns else np.empty(0)

    def __len__(self) -> int:
        return len(self["step"])

    def __add__(self, later: Curve) -> Curve:
        checks = self.checks + later.checks
        if not (self and later):
            return Curve((self or later).columns, checks)
        return Curve({key: np.concatenate([self[key], later[key]]) for key in self.columns}, checks)

    def where(self, keep: NDArray[np.bool_]) -> Curve:
        """Return the rows that `keep` marks, without any checks."""
        return Curve({key: column[keep] for key, column in self.columns.items()})

    def until(self, step: int) -> Curve:
        rows = self.where(self["step"] <= step)
        return Curve(rows.columns, self.checks.where(self.checks.steps <= step))

    @functools.cached_property
    def all_checks(self) -> Checks:
        """The checks together with the rows, each of which also counts as a check."""
        return Checks.of_rows(self.columns) + self.checks

    def accuracy_at(self, step: int, split: str) -> float | None:
        """Return the accuracy at a step, or None if no row or check has its exact value."""
        found = self.all_checks.where((self.all_checks.steps == step) & self.all_checks.exact)
        return float(found.accuracy(split)[0]) if found else None

    def seconds_at(self, step: int) -> float:
        """Return the training time up to a step, interpolating between rows."""
        return float(np.interp(step, self["step"], self["seconds"]))

    def first(self, condition: NDArray[np.bool_]) -> int | None:
        """Return the step of the first row that meets the condition, or None if no row does."""
        return int(self["step"][condition.argmax()]) if condition.any() else None

    def at(self, step: int, key: str) -> float:
        return float(self[key][self["step"] == step][0])


@dataclass(frozen=True)
class Ending:
    """The final accuracies of a run that ended between two evaluations. They are kept out of the
    curve, which must not depend on the budget."""

    step: int
    train_accuracy: float
    test_accuracy: float
