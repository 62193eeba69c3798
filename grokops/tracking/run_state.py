"""The state of a run: the spec that was asked for, and how far the store has trained it."""

import functools
from collections.abc import Callable
from typing import Any

from grokops.outcomes.curve import Curve
from grokops.outcomes.scoring import outcome
from grokops.specs.lineage import Lineage
from grokops.specs.overrides import digest
from grokops.specs.run import RunSpec
from grokops.tracking.naming import arm
from grokops.tracking.stored_run import StoredRun

_NOT_STARTED = outcome(Curve(), RunSpec(), step=0)


def _from_the_spec[Value](compute: Callable[[RunState], Value]) -> Callable[[RunState], Value]:
    """Compute a value once for a run state and all those that `RunState.found` makes from it."""

    @functools.wraps(compute)
    def cached(self: RunState) -> Value:
        if compute not in self._derived:
            self._derived[compute] = compute(self)
        value: Value = self._derived[compute]
        return value

    return cached


class RunState:
    """A run's spec, the stored run if there is one, and its outcome when this object was made."""

    def __init__(self, spec: RunSpec, stored: StoredRun | None = None) -> None:
        self.spec, self.stored = spec, stored
        self.outcome = stored.outcome(spec) if stored else _NOT_STARTED
        self._derived: dict[object, Any] = {}

    def found(self, stored: StoredRun | None) -> RunState:
        """Return a new state for the same spec, with the present outcome of `stored`."""
        later = RunState(self.spec, stored)
        later._derived = self._derived
        return later

    @property
    @_from_the_spec
    def hash(self) -> str:
        return self.spec.spec_hash

    @property
    @_from_the_spec
    def lineage(self) -> Lineage:
        return Lineage.of(self.spec)

    @property
    def family(self) -> str:
        return self.lineage.family

    @property
    @_from_the_spec
    def next_replica(self) -> RunState:
        return RunState(self.spec.model_copy(update={"replica": self.spec.replica + 1}))

    @property
    @_from_the_spec
    def shape(self) -> str:
        """A key that runs share if their steps cost the same."""
        spec = self.spec
        data = [spec.task.sizes, spec.task.shape, spec.optimizer.batch_size]
        return digest([data, spec.model, spec.loss, spec.optimizer.kind, arm(spec)])

    @property
    @_from_the_spec
    def cohort(self) -> str:
        """A key that runs share if they can be expected to need about as many steps."""
        return digest([self.shape, self.spec.task.short_name, self.spec.optimizer])

    @property
    def finished(self) -> bool:
        return self.outcome.status not in ("unfinished", "failed")

    @property
    def crossing(self) -> int | None:
        """The step a study selects on: the grok step, or the validation set's if there is one."""
        outcome = self.outcome
        return outcome.validation_step if self.spec.task.has_validation else outcome.grok_step

    @property
    def only_crossed(self) -> bool:
        """Whether the run ended without grokking, although its accuracy once reached 99%."""
        outcome = self.outcome
        return self.finished and outcome.grok_step is None and outcome.crossing_step is not None

    def at_least(self, crossing: int | None) -> int:
        """Return the step of a crossing, or a lower bound on it if the run has not crossed.

        The bound is the budget for a finished run, and the steps trained so far for any other.
        """
        if crossing is not None:
            return crossing
        return self.spec.steps if self.finished else self.outcome.steps
