"""A run that is asked for: how far it has got, and what it needs next."""

from dataclasses import dataclass, field

from grokops.outcomes import Curve, Outcome, outcome
from grokops.specs.run import RunSpec
from grokops.tracking.runs import StoredRun, Target

_NOT_STARTED = outcome(Curve(), RunSpec(), step=0)


@dataclass(frozen=True)
class Scored:
    """One run of a study, stored or not yet."""

    target: Target
    run: StoredRun | None
    outcome: Outcome

    @classmethod
    def of(cls, target: Target, run: StoredRun | None) -> Scored:
        return cls(target, run, run.outcome(target.spec) if run else _NOT_STARTED)

    @property
    def finished(self) -> bool:
        return self.outcome.status not in ("unfinished", "failed")

    @property
    def crossing(self) -> int | None:
        """What a study selects on: the grok step, or the validation set's crossing."""
        outcome = self.outcome
        return (
            outcome.validation_step
            if self.target.spec.task.validation_fraction
            else outcome.grok_step
        )

    @property
    def only_crossed(self) -> bool:
        """Whether it has ended without grokking, though a plain crossing would count it."""
        outcome = self.outcome
        return self.finished and outcome.grok_step is None and outcome.crossing_step is not None

    def at_least(self, crossing: int | None) -> int:
        """min(crossing, budget) if that is known, else a lower bound on it."""
        if crossing is not None:
            return crossing
        return self.target.spec.steps if self.finished else self.outcome.steps


@dataclass(frozen=True)
class Want:
    scored: Scored
    steps: int | None = None  # at most so many in one segment
    keep: frozenset[int] = field(default_factory=frozenset)  # where relatives will fork
    until: int | None = None  # where a relative is waiting to fork now

    @property
    def step(self) -> int:
        return self.scored.outcome.steps
