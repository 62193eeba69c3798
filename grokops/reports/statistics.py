"""Grok times as they are: few, skewed and sometimes censored."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
lazy from scipy import stats

from grokops.outcomes.scoring import Outcome
from grokops.study.stages import Trial
from grokops.tracking.run_state import RunState


@dataclass(frozen=True)
class Sample:
    """A time for each seed. Where `grokked` is false, the true time is longer."""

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
        return bool(self.grokked.all())


def steps(trial: Trial, event: str = "grok_step") -> Sample:
    """Steps to an outcome on the test set, whatever the study selected on."""
    found = [getattr(run_state.outcome, event) for run_state in trial.runs]
    values = [run_state.at_least(step) for run_state, step in zip(trial.runs, found, strict=True)]
    return Sample.of(values, [step is not None for step in found])


def seconds_to_grok(run_state: RunState) -> float:
    """In the engine, a fork's prefix included; without a grok, as far as the run has got."""
    run, step = run_state.stored, run_state.outcome.grok_step
    if not (run and run.curve):
        return 0.0
    return run.curve.seconds_at(run_state.outcome.steps if step is None else step)


def seconds(trial: Trial) -> Sample:
    return Sample.of(
        [seconds_to_grok(run_state) for run_state in trial.runs], steps(trial).grokked.tolist()
    )


def clock(*trials: Trial) -> str | None:
    """The one engine, on one kind of processor, that trained all these runs, if there is one."""
    runs = [run_state.stored for trial in trials for run_state in trial.runs if run_state.stored]
    stretches = (stretch for run in runs for stretch in run.history.stretches)
    used = {(s.engine, s.revision, s.threads, s.hardware) for s in stretches}
    return used.pop()[0] if len(used) == 1 else None


def fraction_grokked(sample: Sample) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """One minus the Kaplan–Meier estimate, at each time when a run grokked."""

    times = np.unique(sample.values[sample.grokked])
    if not len(times):
        return times, times
    known = stats.CensoredData.right_censored(sample.values, ~sample.grokked)
    return times, np.asarray(stats.ecdf(known).cdf.evaluate(times), np.float64)


def median(sample: Sample) -> float | None:
    """The first time by which half have grokked, if that is reached."""
    times, fraction = fraction_grokked(sample)
    reached = times[fraction >= 0.5 - 1e-12]
    return float(reached[0]) if len(reached) else None


REGIMES = ("never fitted", "memorised", "grokked late", "generalised at once")
_AT_ONCE = 2  # it grokked within this many times its memorise step


def regime(outcome: Outcome) -> str | None:
    """None for a run that has failed, or whose regime further steps could still change."""
    if outcome.grok_step is not None:
        return REGIMES[3 if outcome.grok_step <= _AT_ONCE * (outcome.memorize_step or 0) else 2]
    if outcome.status in ("unfinished", "failed"):
        return None
    return REGIMES[0 if outcome.memorize_step is None else 1]


def regime_counts(trial: Trial) -> dict[str, int]:
    counted = Counter(regime(run_state.outcome) for run_state in trial.runs)
    return {name: counted[name] for name in REGIMES}


def commonest(trial: Trial) -> tuple[str, int]:
    """With its number of runs. Of two as common, the one that got less far."""
    return max(regime_counts(trial).items(), key=lambda entry: entry[1])
