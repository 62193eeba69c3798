"""What a probe has measured of one run. This is plain data, and does not load torch."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Reading = Mapping[str, NDArray[Any]]  # numbers, and a built-in probe's arrays for figures


@dataclass(frozen=True)
class Readings:
    """One probe's measurements of one run, by step."""

    version: str
    final: int | None = None  # the step of the last weights, if the readings depend on those
    rows: Mapping[int, Reading] = field(default_factory=dict)  # by step
    fault: str | None = None  # the message of the first fault, for the user

    def __add__(self, later: "Readings") -> "Readings":
        """Merge the readings. If their versions or last weights differ, keep only `later`."""
        if (self.version, self.final) != (later.version, later.final):
            return later
        tried_again = self.failed and self.failed <= later.rows.keys()
        fault = later.fault if tried_again else self.fault or later.fault
        return Readings(self.version, self.final, {**self.rows, **later.rows}, fault)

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

    def adds_to(self, known: "Readings") -> bool:
        """Return whether these readings have steps that `known` lacks, or later last weights."""
        return not self.rows.keys() <= known.rows.keys() or (self.final or 0) > (known.final or 0)

    def series(self, key: str) -> tuple[NDArray[np.int64], NDArray[Any]]:
        """Return the steps that have this key, and the key's values at those steps."""
        steps = sorted(step for step, row in self.rows.items() if key in row)
        return np.array(steps, np.int64), np.array([self.rows[step][key] for step in steps])


def probe_metrics(readings: Mapping[str, Readings]) -> dict[str, dict[int, float]]:
    """Return the numbers by metric and step. A key that probes share gets each probe's name."""
    found = [
        (name, key, *series)
        for name, one in readings.items()
        for key in one.keys
        if (series := one.series(key))[1].ndim == 1
    ]
    keys = [key for _, key, *_ in found]
    return {
        f"probe/{key if keys.count(key) == 1 else f'{name}/{key}'}": dict(
            zip(steps.tolist(), values.tolist(), strict=True)
        )
        for name, key, steps, values in found
    }
