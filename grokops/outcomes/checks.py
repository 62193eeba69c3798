"""The checks of a run's accuracy, and the step from which they meet the grok criterion.

A check stops as soon as it has found enough wrong answers to fail, so a failed check is stored with
upper bounds in place of its accuracies. Not every failed check is stored, because one failure rules
out every stretch of successive checks that contains it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from grokops.specs.grok import GrokSpec

SPLITS = ("train", "val", "test")
Steps = NDArray[np.int64]
Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Checks:
    """A run's accuracy on each split, or an upper bound on it, at each step that was checked."""

    steps: Steps = field(default_factory=lambda: np.empty(0, np.int64))  # ascending
    accuracies: NDArray[np.float64] = field(default_factory=lambda: np.empty((0, len(SPLITS))))
    exact: Flags = field(default_factory=lambda: np.empty(0, bool))  # False for upper bounds

    @classmethod
    def of_rows(cls, columns: Mapping[str, NDArray[np.float64]]) -> Checks:
        """Return a check for each row of a curve's columns."""
        if not columns:
            return cls()
        ones = np.ones_like(columns["step"])
        accuracies = np.stack([columns.get(f"{split}/acc", ones) for split in SPLITS], axis=1)
        return cls(columns["step"].astype(np.int64), accuracies, ones.astype(bool))

    def __len__(self) -> int:
        return len(self.steps)

    def __add__(self, other: Checks) -> Checks:
        """Merge the checks. Two at the same step become one, with the tighter bounds."""
        if not (self and other):
            return self or other
        steps = np.concatenate([self.steps, other.steps])
        order = steps.argsort(kind="stable")
        distinct, firsts = np.unique(steps[order], return_index=True)
        accuracies = np.concatenate([self.accuracies, other.accuracies])[order]
        exact = np.concatenate([self.exact, other.exact])[order]
        return Checks(
            distinct, np.minimum.reduceat(accuracies, firsts), np.logical_or.reduceat(exact, firsts)
        )

    def where(self, keep: Flags) -> Checks:
        return Checks(self.steps[keep], self.accuracies[keep], self.exact[keep])

    def accuracy(self, split: str) -> NDArray[np.float64]:
        return self.accuracies[:, SPLITS.index(split)]

    def _reaching(self, grok: GrokSpec, split: str) -> Flags:
        fitted = self.accuracy("train") >= grok.train_threshold
        return fitted & (self.accuracy(split) >= grok.test_threshold)

    def met(self, grok: GrokSpec, split: str) -> Steps:
        """Return the steps at which a check is due and is known to reach both thresholds."""
        return self.steps[self._reaching(grok, split) & self.exact & (self.steps % grok.every == 0)]

    def first_held(self, grok: GrokSpec, split: str) -> int | None:
        """Return the first step of `hold` successive checks known to meet the criterion."""
        met = self.met(grok, split)
        lasts = met[grok.hold - 1 :]
        held = lasts[lasts - met[: len(lasts)] == grok.span]
        return int(held[0]) - grok.span if len(held) else None

    def undecided(self, grok: GrokSpec, split: str, reached: int) -> list[range]:
        """Return the stretches of steps up to `reached` that may hide an earlier grok step, because
        some of their checks were never made. A run trained under this criterion has none."""
        every, held = grok.every, self.first_held(grok, split)
        failed = self.steps[~self._reaching(grok, split) & (self.steps % every == 0)]
        edges = np.r_[-every, failed[failed <= reached], (reached // every + 1) * every]
        firsts, ends = edges[:-1] + every, edges[1:]
        room = ends - firsts > grok.span
        if held is not None:
            room, ends = room & (firsts < held), np.minimum(ends, held)
        return [
            range(first, end, every) for first, end in zip(firsts[room], ends[room], strict=True)
        ]
