"""What a probe has measured of one run. This is plain data, and does not load torch."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Reading = Mapping[str, NDArray[Any]]  # a number is an array without axes
Series = tuple[NDArray[np.int64], NDArray[Any]]  # steps, and a key's value at each


@dataclass(frozen=True)
class Readings:
    """One probe's measurements of one run, by step."""

    version: str
    final: int | None = None  # the step of the last weights, if the readings depend on those
    rows: Mapping[int, Reading] = field(default_factory=dict)  # by step
    fault: str | None = None  # the message of the first fault, for the user
    landmarks: frozenset[int] = frozenset()  # the steps that the probe was told are landmarks

    def __add__(self, later: "Readings") -> "Readings":
        """Merge the readings. If their versions or last weights differ, keep only `later`."""
        if (self.version, self.final) != (later.version, later.final):
            return later
        tried_again = self.failed and self.failed <= later.rows.keys()
        fault = later.fault if tried_again else self.fault or later.fault
        rows, landmarks = {**self.rows, **later.rows}, self.landmarks | later.landmarks
        return Readings(self.version, self.final, rows, fault, landmarks)

    @property
    def failed(self) -> set[int]:
        """The steps that have no values because the probe failed."""
        return {step for step, row in self.rows.items() if self.fault and not row}

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(key for row in self.rows.values() for key in row))

    def with_arrays_only_at(self, steps: Container[int]) -> "Readings":
        """Return these readings with every number, but with arrays only at the given steps."""
        rows = {
            step: {key: value for key, value in row.items() if value.ndim == 0 or step in steps}
            for step, row in self.rows.items()
        }
        return replace(self, rows=rows)

    def with_steady_shapes(self) -> "Readings":
        """Return these readings without any value whose shape differs from its key's first, which
        is a fault. A key's values are stored and drawn as one array."""
        shapes: dict[str, tuple[int, ...]] = {}
        rows, fault = {step: dict(row) for step, row in self.rows.items()}, self.fault
        for step, row in self.rows.items():
            for key, value in row.items():
                if value.shape != shapes.setdefault(key, value.shape):
                    del rows[step][key]
                    fault = fault or (
                        f"{key} has shape {value.shape} at step {step:,}, but had {shapes[key]} "
                        "before; a key must keep its shape"
                    )
        return replace(self, rows=rows, fault=fault)

    def adds_to(self, known: "Readings") -> bool:
        """Return whether these readings have steps that `known` lacks, or later last weights."""
        return not self.rows.keys() <= known.rows.keys() or (self.final or 0) > (known.final or 0)

    def series(self, key: str) -> Series:
        """Return the steps that have this key, and the key's values at those steps."""
        steps = sorted(step for step, row in self.rows.items() if key in row)
        return np.array(steps, np.int64), np.array([self.rows[step][key] for step in steps])


def probe_metrics(readings: Mapping[str, Readings]) -> dict[str, dict[int, float]]:
    """Return the numbers, by `probe/KEY` and then by step."""
    return {
        name: dict(zip(steps.tolist(), values.tolist(), strict=True))
        for name, (steps, values) in _named(readings, arrays=False).items()
    }


def probe_arrays(
    readings: Mapping[str, Readings], until: int
) -> dict[str, dict[int, NDArray[Any]]]:
    """Return the arrays up to step `until`, by `probe/KEY` and then by step."""
    return {
        name: dict(zip(steps[steps <= until].tolist(), values[steps <= until], strict=True))
        for name, (steps, values) in _named(readings, arrays=True).items()
        if steps[0] <= until
    }


def _named(readings: Mapping[str, Readings], arrays: bool) -> dict[str, Series]:
    """Return the series of arrays or of numbers. A key that probes share gets each probe's name."""
    found = [
        (name, key, series)
        for name, one in readings.items()
        for key in one.keys
        if ((series := one.series(key))[1].ndim > 1) == arrays
    ]
    keys = [key for _, key, _ in found]
    return {
        f"probe/{key if keys.count(key) == 1 else f'{name}/{key}'}": series
        for name, key, series in found
    }
