"""Scoring trials and stages, and picking their winners."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Literal

from grokops.specs.hashing import hashed_settings
from grokops.specs.run import RunSpec, yardstick
from grokops.specs.study import StageSpec
from grokops.study.record import Configuration
from grokops.tracking.run_state import RunState

TrialState = Literal["WAITING", "RUNNING", "COMPLETE", "PRUNED", "FAIL"]


@dataclass(frozen=True)
class Trial:
    """One configuration, run on several seeds."""

    configuration: Configuration
    runs: tuple[RunState, ...]
    pruned: bool = False
    plain: Trial | None = None  # in a paired stage, the trial's own baseline

    @functools.cached_property
    def state(self) -> TrialState:
        statuses = {run_state.outcome.status for run_state in self.runs}
        if "failed" in statuses:
            return "FAIL"
        if "unfinished" not in statuses:
            return "COMPLETE"
        if self.pruned:
            return "PRUNED"
        return "RUNNING" if any(run_state.stored for run_state in self.runs) else "WAITING"

    @property
    def ended(self) -> bool:
        return self.state not in ("WAITING", "RUNNING")

    @functools.cached_property
    def spec(self) -> RunSpec:
        """The first run's spec as it was asked for, even if a later replica stands in for it."""
        asked = {"replica": self.configuration.spec.replica}
        return self.runs[0].spec.model_copy(update=asked)

    def compares_with(self, other: Trial) -> bool:
        """Return whether both trials learn the same examples and are measured in the same way."""
        ours, theirs = ((hashed_settings(t.spec)["task"], yardstick(t.spec)) for t in (self, other))
        return ours == theirs

    @functools.cached_property
    def bounds(self) -> list[int]:
        """Each run's min(grok step, budget), or a lower bound on it while the run is unfinished."""
        return [run_state.at_least(run_state.crossing) for run_state in self.runs]

    @property
    def value(self) -> float | None:
        """The mean of min(grok step, budget). For a pruned trial, this is a lower bound."""
        return fmean(self.bounds) if self.state in ("COMPLETE", "PRUNED") else None

    @property
    def sd(self) -> float | None:
        return stdev(self.bounds) if self.state == "COMPLETE" and len(self.runs) > 1 else None

    @functools.cached_property
    def crossed(self) -> int:
        """The number of runs that grokked, on the set that the study selects on."""
        return sum(run_state.crossing is not None for run_state in self.runs)

    @property
    def run_ids(self) -> list[str | None]:
        return [run_state.stored.id if run_state.stored else None for run_state in self.runs]

    @property
    def final_accuracy(self) -> float:
        """The runs' mean final accuracy, on the set that the study selects on."""
        spec, accuracies = self.configuration.spec, []
        key = "val/acc" if spec.task.has_validation else "test/acc"
        for run_state in self.runs:
            column = (
                run_state.stored.curve.until(run_state.outcome.steps)[key]
                if run_state.stored
                else None
            )
            accuracies.append(0.0 if column is None or not len(column) else column[-1])
        return fmean(accuracies)

    @property
    def most_accurate(self) -> tuple[RunState, int] | None:
        """The run and step of the most accurate checkpoint, on the set that the study selects on.

        A tie goes to a checkpoint at a grok step, and then to the earliest.
        """
        split = "val" if self.spec.task.has_validation else "test"
        kept = [
            ((-accuracy, step != run_state.outcome.grok_step, step), run_state, run)
            for run_state in self.runs
            if (run := run_state.stored)
            for step in run.kept_steps()
            if step <= run_state.outcome.steps
            if (accuracy := run.curve.accuracy_at(step, split)) is not None
        ]
        ranked = sorted(kept, key=lambda entry: entry[0])
        return next(((s, rank[2]) for rank, s, run in ranked if run.checkpoint(rank[2])), None)

    @property
    def started(self) -> list[RunState]:
        return [run_state for run_state in self.runs if run_state.stored and run_state.stored.curve]

    @property
    def typical(self) -> RunState:
        """The run with the median grok step, among those that have started."""
        ordered = sorted(self.started, key=lambda s: s.at_least(s.outcome.grok_step))
        return ordered[(len(ordered) - 1) // 2]

    @property
    def fastest(self) -> RunState | None:
        grokked = [run_state for run_state in self.runs if run_state.outcome.status == "grokked"]
        return min(
            grokked, key=lambda run_state: run_state.at_least(run_state.crossing), default=None
        )


def best(trials: Sequence[Trial]) -> Trial | None:
    """Return the complete trial with the lowest mean steps, among those in which a run grokked.

    A tie goes to the trial in which more runs grokked, and then to the first. If the trials have
    different budgets, a run that did not grok counts at the largest one. Otherwise a trial could
    win by having been stopped early.
    """
    budget = max((trial.configuration.spec.steps for trial in trials), default=0)

    def merit(trial: Trial) -> tuple[float, int]:
        steps = (
            budget if run_state.crossing is None else run_state.crossing for run_state in trial.runs
        )
        return fmean(steps), -trial.crossed

    eligible = [trial for trial in trials if trial.state == "COMPLETE" and trial.crossed]
    return min(eligible, key=merit, default=None)


def race(trials: Sequence[Trial]) -> list[Trial]:
    """Return the trials, marking as pruned any whose summed steps already exceed the leader's."""
    leader = best(trials)
    bar = sum(leader.bounds) if leader else float("inf")
    return [Trial(t.configuration, t.runs, sum(t.bounds) > bar, t.plain) for t in trials]


@dataclass(frozen=True)
class Stage:
    spec: StageSpec
    trials: tuple[Trial, ...]
    baseline: Trial | None  # on this stage's seeds; a survey has none
    raced: bool

    @functools.cached_property
    def decided(self) -> bool:
        return len(self.trials) == self.spec.size and all(trial.ended for trial in self.trials)

    @functools.cached_property
    def failed(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.state == "FAIL"]

    @functools.cached_property
    def winner(self) -> Trial | None:
        return best(self.trials) if self.decided and not self.spec.survey else None

    @property
    def carried(self) -> Trial | None:
        """The trial that a later stage starts from: the winner, or else the most accurate trial.

        No trial is carried while one has failed, because the failed trial might have won.
        """
        if not self.decided or self.failed or self.spec.survey:
            return None
        complete = [trial for trial in self.trials if trial.state == "COMPLETE"]
        return self.winner or max(complete, key=lambda trial: trial.final_accuracy, default=None)
