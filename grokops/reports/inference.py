"""Inference from a few seeds: 95% intervals, verdicts and ranks."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Literal

import numpy as np
from numpy.typing import NDArray
lazy from scipy.special import stdtrit

from grokops.reports import statistics
from grokops.reports.statistics import Sample
from grokops.specs import limits
from grokops.study.stages import Trial

FEWEST_SEEDS = 3
_UPPER_QUANTILE, _POWER = 0.975, 0.8
Interval = tuple[float, float]
Verdict = Literal["faster", "slower", "not told apart"]


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: Interval | None
    bound: str  # "≥" or "≤" under censoring, else ""
    # False if no run of a sample grokked. Its interval would then show the budget, and no spread.
    has_spread: bool = field(default=True, kw_only=True)


@dataclass(frozen=True)
class SpeedUp(Estimate):
    verdict: Verdict
    seeds_to_decide: int | None  # the total needed, if there is no verdict and seeds could help


def _log_means_without_each(values: NDArray[np.float64]) -> NDArray[np.float64]:
    means: NDArray[np.float64] = np.log((values.sum() - values) / (len(values) - 1))
    return means


def _jackknife_error(left_out: NDArray[np.float64]) -> float:
    return float(np.sqrt((len(left_out) - 1) * left_out.var()))


def _around(log_value: float, error: float, count: int) -> Interval:
    margin = stdtrit(count - 1, _UPPER_QUANTILE) * error
    return float(np.exp(log_value - margin)), float(np.exp(log_value + margin))


def mean_estimate(sample: Sample) -> Estimate:
    """Return the mean, with an interval that covers two different 95% intervals.

    The first is a jackknife t interval on the log of the mean. Alone it would end too low, because
    a few seeds usually miss a long tail. The second is Cox's interval for lognormal times. Alone it
    would assume a distribution that the times may not have.
    """
    values, count, interval = sample.values, len(sample.values), None
    if count >= FEWEST_SEEDS and values.all() and sample.grokked.any():
        error = _jackknife_error(_log_means_without_each(values))
        centre, variance = np.log(values).mean(), np.log(values).var(ddof=1)
        cox_error = np.sqrt(variance / count + variance**2 / (2 * (count - 1)))
        ends = (
            *_around(np.log(sample.mean), error, count),
            *_around(centre + variance / 2, cox_error, count),
        )
        interval = (min(ends), max(ends))
    return Estimate(sample.mean, interval, "" if sample.exact else "≥")


def speed_up(baseline: Sample, method: Sample) -> SpeedUp | None:
    """Return the baseline's mean divided by the method's, with an interval and a verdict.

    The interval is a jackknife t interval on the log of the ratio, paired by seed. The result is
    None if both samples are censored, since the ratio of two lower bounds bounds nothing.
    """
    if not (baseline.exact or method.exact) or not method.values.all():
        return None
    ratio, count, error = baseline.mean / method.mean, len(method.values), None
    if count >= FEWEST_SEEDS and baseline.values.all():
        above, below = (_log_means_without_each(sample.values) for sample in (baseline, method))
        error = _jackknife_error(above - below)
    return _judged(ratio, error, count, [baseline], [method])


def mean_speed_up(pairs: Sequence[tuple[Trial, Trial]]) -> SpeedUp | None:
    """Return the geometric mean of the speed-ups of (reference, trial) pairs, one a setting.

    The jackknife leaves out one seed at a time, from every trial that has it. For one pair on the
    same seeds, the result is that of `speed_up`. It is None if both a reference and a trial are
    censored, even in different settings, since the mean is then no bound in either direction.
    """
    references, trials = zip(*pairs, strict=True)
    everyone = (*references, *trials)
    sides = [[statistics.steps(trial) for trial in side] for side in (references, trials)]
    exact = any(all(sample.exact for sample in side) for side in sides)
    if not exact or not all(sample.values.all() for side in sides for sample in side):
        return None

    def log_mean(trial: Trial, without: int | None) -> float:
        kept = [run_state.spec.seed != without for run_state in trial.runs]
        return float(np.log(statistics.steps(trial).values[kept].mean()))

    def log_ratio(without: int | None = None) -> float:
        return fmean(log_mean(above, without) - log_mean(below, without) for above, below in pairs)

    count, error = min(len(trial.runs) for trial in everyone), None
    if count >= FEWEST_SEEDS:
        seeds = sorted({run_state.spec.seed for trial in everyone for run_state in trial.runs})
        error = _jackknife_error(np.array([log_ratio(seed) for seed in seeds]))
    return _judged(float(np.exp(log_ratio())), error, count, *sides)


def _judged(
    ratio: float, error: float | None, count: int, baselines: list[Sample], methods: list[Sample]
) -> SpeedUp:
    """Return a ratio with its interval and verdict, given the standard error of its log."""
    baseline_exact, method_exact = (all(s.exact for s in side) for side in (baselines, methods))
    bound = "≥" if not baseline_exact else "≤" if not method_exact else ""
    has_spread = all(any(s.grokked.any() for s in side) for side in (baselines, methods))
    if error is None:
        return SpeedUp(ratio, None, bound, "not told apart", None)
    low, high = interval = _around(np.log(ratio), error, count)
    undecided = SpeedUp(ratio, interval, bound, "not told apart", None, has_spread=has_spread)
    # A censored side is slower than it looks, so it can be shown to lose but never to win.
    if not (method_exact if ratio > 1 else baseline_exact):
        return undecided
    if low > 1 or high < 1:
        return replace(undecided, verdict="faster" if low > 1 else "slower")
    return replace(undecided, seeds_to_decide=_seeds_to_decide(ratio, error, count))


def _seeds_to_decide(ratio: float, error: float, count: int) -> int | None:
    """Return the fewest seeds that give a verdict with 80% power, at the seen ratio and spread."""
    seeds = np.arange(count + 1, limits.SEEDS + 1)
    quantiles = stdtrit(seeds - 1, _UPPER_QUANTILE) + stdtrit(seeds - 1, _POWER)
    enough = seeds[quantiles * error * np.sqrt(count / seeds) < abs(np.log(ratio))]
    return int(enough[0]) if len(enough) else None


def comparable(reference: Trial | None, trial: Trial) -> bool:
    """Return whether both trials are complete, learn the same task and are measured alike."""
    if reference is None or {reference.state, trial.state} != {"COMPLETE"}:
        return False
    return trial.compares_with(reference)


def compare(reference: Trial | None, trial: Trial) -> SpeedUp | None:
    """Return the trial's speed-up in steps over the reference, or None if they do not compare."""
    if reference is None or not comparable(reference, trial):
        return None
    return speed_up(statistics.steps(reference), statistics.steps(trial))


def rank(sample: Sample, others: Sequence[Sample]) -> tuple[int, int]:
    """Return the best and the worst rank that the sample's mean can have among the others.

    The two can differ because a censored sample's true mean may be anywhere above its lower bound.
    """
    surely_ahead = sum(other.exact and other.mean < sample.mean for other in others)
    perhaps_ahead = sum(not sample.exact or other.mean < sample.mean for other in others)
    return 1 + surely_ahead, 1 + perhaps_ahead
