"""Evaluating runs, and checking the grok criterion between evaluations at far less cost."""

import functools
import math
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from grokops.engines.base import Engine, Evaluation
from grokops.outcomes.checks import SPLITS, Checks
from grokops.probes.spectrum import effective_dimension, entropy_rank, spectra_of
from grokops.specs.run import RunSpec

Row = dict[str, float]
_FIRST_PIECE, _GROWTH = 32, 4


@functools.lru_cache(maxsize=8)
def _pieces(size: int) -> list[NDArray[np.int64]]:
    """Divide a split's indices into ever larger pieces, shuffled as the first may all be easy."""
    ends = [_FIRST_PIECE]
    while ends[-1] < size:
        ends.append(ends[-1] * _GROWTH)
    return np.split(np.random.RandomState(0).permutation(size), ends[:-1])


class Scores:
    """The measurements of an engine's runs at one step, computed once for the whole batch."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._mistakes: dict[tuple[str, int], list[int]] = {}

    @functools.cached_property
    def evaluation(self) -> Evaluation:
        return self.engine.evaluate()

    @functools.cached_property
    def measures(self) -> list[tuple[Row, np.ndarray]]:
        """For each run, the metrics that need no spec, and its spectra (layers, width)."""
        evaluation = self.evaluation
        values = spectra_of(evaluation.covariances, len(evaluation.weight_norm))
        columns = evaluation.scores | {"weight_norm": evaluation.weight_norm}
        for name, by_layer in (
            ("effective_dim", effective_dimension(values)),
            ("entropy_rank", entropy_rank(values)),
            ("total_variance", values.sum(-1)),
        ):
            columns |= {f"{name}/layer{i}": column for i, column in enumerate(by_layer.T)}
        # Accuracies are compared with thresholds, so they stay exact. The rest become float32.
        lists = {k: (v if k.endswith("/acc") else v.float()).tolist() for k, v in columns.items()}
        return [
            ({key: column[run] for key, column in lists.items()}, spectra)
            for run, spectra in enumerate(values.numpy())
        ]

    def accuracies(self, run: int) -> Row:
        """Return the run's accuracy on each split."""
        scores = self.evaluation.scores
        return {s: scores[f"{s}/acc"][run].item() for s in SPLITS if f"{s}/acc" in scores}

    def at_most(self, run: int, split: str, size: int, threshold: float) -> float:
        """Return an upper bound on an accuracy, stopping once the bound is below the threshold."""
        wrong = 0
        for number, piece in enumerate(_pieces(size) if threshold else ()):
            if (split, number) not in self._mistakes:
                self._mistakes[split, number] = self.engine.mistakes(split, piece)
            wrong += self._mistakes[split, number][run]
            if (size - wrong) / size < threshold:
                break
        return (size - wrong) / size


class Checker:
    """Makes one run's checks in a segment, and picks those that must be stored."""

    def __init__(self, spec: RunSpec, run: int) -> None:
        self._spec, self._grok, self._run = spec, spec.grok, run
        self._sizes = dict(zip(SPLITS, spec.task.sizes, strict=True))
        self._steps: list[int] = []
        self._accuracies: list[list[float]] = []
        self._near: list[bool] = []

    def check(self, scores: Scores, step: int, splits: Iterable[str]) -> Checks:
        """Make a check. Return it if it meets the criterion on any of `splits`, else no checks."""
        is_row = step % self._spec.eval_every == 0
        found = scores.accuracies(self._run) if is_row else self._bounds(scores, splits)
        near = self._reaches(found, splits)
        if near and not is_row:
            found = scores.accuracies(self._run)
        self._steps.append(step)
        self._accuracies.append([found.get(split, 1.0) for split in SPLITS])
        self._near.append(near)
        return self._from(-1) if near else Checks()

    def _bounds(self, scores: Scores, splits: Iterable[str]) -> Row:
        """Bound the accuracies, trying held-out examples first as they usually fail at once."""
        grok, run, sizes = self._grok, self._run, self._sizes
        found = {s: scores.at_most(run, s, sizes[s], grok.test_threshold) for s in splits}
        if self._reaches(found, splits):
            found["train"] = scores.at_most(run, "train", sizes["train"], grok.train_threshold)
        return found

    def _reaches(self, found: Mapping[str, float], splits: Iterable[str]) -> bool:
        fitted = found.get("train", 1.0) >= self._grok.train_threshold
        return fitted and any(found[split] >= self._grok.test_threshold for split in splits)

    def _from(self, first: int) -> Checks:
        steps, accuracies = np.array(self._steps[first:]), np.array(self._accuracies[first:])
        return Checks(steps, accuracies, np.array(self._near[first:]))

    def worth_storing(self, kept_steps: Iterable[int]) -> Checks:
        """Return enough checks to rule out every other grok step.

        These are mainly the checks that were met and their neighbours. A later segment or a fork
        also needs the last check at or before each of the `kept_steps`.
        """
        if not self._steps:
            return Checks()
        checks, grok, rows = self._from(0), self._grok, self._spec.eval_every
        keep = checks.exact.copy()
        keep[1:] |= checks.exact[:-1]
        keep[:-1] |= checks.exact[1:]
        keep[[0, -1]] = True
        keep[np.searchsorted(checks.steps, list(kept_steps), "right") - 1] = True
        if math.lcm(rows, grok.every) > grok.hold * grok.every:  # some stretches hold no row
            keep |= checks.steps % (grok.hold * grok.every) == 0
        return checks.where(keep & (checks.steps % rows != 0))
