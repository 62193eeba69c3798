"""Descriptive statistics of grok times, which are few, skewed and sometimes censored."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import geometric_mean

import numpy as np
from numpy.typing import NDArray
lazy from scipy import stats

from grokops.outcomes.scoring import Outcome, train_fit
from grokops.study.stages import Trial
from grokops.tracking.run_state import RunState


@dataclass(frozen=True)
class Sample:
    """A time for each seed. Where `grokked` is false, the time is censored: a lower bound."""

    values: NDArray[np.float64]
    grokked: NDArray[np.bool_]

    @classmethod
    def of(cls, values: Sequence[float], grokked: Sequence[bool]) -> Sample:
        return cls(np.array(values, np.float64), np.array(grokked, np.bool_))

    @property
    def mean(self) -> float:
        return float(self.values.mean())

    @property
    def sd(self) -> float | None:
        return float(self.values.std(ddof=1)) if len(self.values) > 1 else None

    @property
    def exact(self) -> bool:
        """Whether no time is censored. Otherwise the mean is only a lower bound."""
        return bool(self.grokked.all())


def steps(trial: Trial, event: str = "grok_step") -> Sample:
    """Return each run's steps to an event, by default its grok step on the test set.

    The default holds even if the study selects on the validation set.
    """
    found = [getattr(run_state.outcome, event) for run_state in trial.runs]
    values = [run_state.at_least(step) for run_state, step in zip(trial.runs, found, strict=True)]
    return Sample.of(values, [step is not None for step in found])


def collapses(trial: Trial) -> Sample:
    """Return the collapse step of each run that has one."""
    found = [step for s in trial.runs if (step := s.outcome.collapse_step) is not None]
    return Sample.of(found, [True] * len(found))


def lags(trial: Trial) -> Sample:
    """Return the lag of each run that has collapsed. It is censored if the run has not grokked."""
    collapsed, groks = [s.outcome.collapse_step is not None for s in trial.runs], steps(trial)
    return Sample(groks.values[collapsed] - collapses(trial).values, groks.grokked[collapsed])


def merit(trials: Iterable[Trial]) -> tuple[int, float]:
    """Return the key that sorts the best method first, given its trial in each setting.

    The number of settings in which it grokked counts first, and then its mean steps.
    """
    samples = [steps(trial) for trial in trials]
    grokked = sum(bool(sample.grokked.any()) for sample in samples)
    return -grokked, geometric_mean([max(sample.mean, 1) for sample in samples] or [1])


def are_numbers(values: Iterable[object]) -> bool:
    return all(type(value) in (int, float) for value in values)


def seconds_to_grok(run_state: RunState) -> float:
    """Return the seconds spent in the engine up to the grok step, including a fork's prefix.

    For a run that has not grokked, return the seconds so far.
    """
    run, step = run_state.stored, run_state.outcome.grok_step
    if not (run and run.curve):
        return 0.0
    return run.curve.seconds_at(run_state.outcome.steps if step is None else step)


def seconds(trial: Trial) -> Sample:
    return Sample.of(
        [seconds_to_grok(run_state) for run_state in trial.runs], steps(trial).grokked.tolist()
    )


def clock(*trials: Trial) -> str | None:
    """Return the engine's name if one engine on one kind of processor trained all these runs."""
    runs = [run_state.stored for trial in trials for run_state in trial.runs if run_state.stored]
    stretches = (stretch for run in runs for stretch in run.history.stretches)
    used = {(s.engine, s.revision, s.threads, s.hardware) for s in stretches}
    return used.pop()[0] if len(used) == 1 else None


def fraction_grokked(sample: Sample) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the times at which runs grokked, and one minus the Kaplan–Meier estimate at each."""
    times = np.unique(sample.values[sample.grokked])
    if not len(times):
        return times, times
    known = stats.CensoredData.right_censored(sample.values, ~sample.grokked)
    return times, np.asarray(stats.ecdf(known).cdf.evaluate(times), np.float64)


def median(sample: Sample) -> float | None:
    """Return the first time by which half of the runs have grokked, or None if they never have."""
    times, fraction = fraction_grokked(sample)
    reached = times[fraction >= 0.5 - 1e-12]
    return float(reached[0]) if len(reached) else None


REGIMES = ("never fitted", "memorised", "grokked late", "generalised at once")
_AT_ONCE = 2  # a run generalised at once if it grokked within this many times its memorise step


def regime(outcome: Outcome) -> str | None:
    """Return which of `REGIMES` a run is in, or None if it failed or more steps could change it."""
    if outcome.grok_step is not None:
        return REGIMES[3 if outcome.grok_step <= _AT_ONCE * (outcome.memorize_step or 0) else 2]
    if outcome.status in ("unfinished", "failed"):
        return None
    return REGIMES[0 if outcome.memorize_step is None else 1]


def regime_of(run_state: RunState) -> str | None:
    """Return a run's regime. With label noise, the test set alone says whether it generalised.

    Such a run need never memorise its wrong labels, so it counts as late or not by the step at
    which it had fitted as many labels as are right.
    """
    spec, outcome = run_state.spec, run_state.outcome
    if not (spec.task.label_noise and run_state.stored):
        return regime(outcome)
    curve, grok = run_state.stored.curve.until(outcome.steps), spec.grok
    checks = curve.all_checks
    reached = checks.steps[checks.exact & (checks.accuracy("test") >= grok.test_threshold)].tolist()
    if (outcome.test_accuracy or 0) >= grok.test_threshold:  # it may end between two checks
        reached.append(outcome.steps)
    if not reached or regime(outcome) is None:
        return regime(outcome)
    step = reached[0] if outcome.grok_step is None else outcome.grok_step
    fitted = curve.first(train_fit(curve, spec) >= grok.memorized_at)
    return regime(
        replace(outcome, grok_step=step, memorize_step=step if fitted is None else fitted)
    )


def regime_counts(trial: Trial) -> dict[str, int]:
    counted = Counter(map(regime_of, trial.runs))
    return {name: counted[name] for name in REGIMES}


def commonest(trial: Trial) -> tuple[str, int]:
    """Return the trial's commonest regime and its number of runs. A tie goes to the earlier one."""
    return max(regime_counts(trial).items(), key=lambda entry: entry[1])
