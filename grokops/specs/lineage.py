"""Works out up to which step two runs are identical, for forks, priorities and forecasts."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from grokops.specs.changes import Condition
from grokops.specs.hashing import hashed_settings
from grokops.specs.overrides import Document, digest
from grokops.specs.run import RunSpec

_NO_METHODS: Document = {"regularizer": None, "methods": {}}


def without_regularizer(spec: RunSpec) -> RunSpec:
    """Return the baseline of `spec`, which has no methods but keeps the optimiser's changes."""
    changes = {
        name: change.model_copy(update={"set": {"optimizer": numbers}, "method": None})
        for name, change in spec.changes.items()
        if (numbers := change.set.get("optimizer"))
    }
    return spec.model_copy(update=_NO_METHODS | {"changes": changes, "name": None})


def family(spec: RunSpec) -> str:
    """Return a hash that is equal for runs that differ only in their methods and changes."""
    return spec.model_copy(update=_NO_METHODS | {"changes": {}}).spec_hash


class Turn(NamedTuple):
    """A point where a run branches off from its family: the start of a method, or a change."""

    what: str  # a digest of the method or the change
    when: int | Condition


@dataclass(frozen=True)
class Lineage:
    """A run's family, and the turns that set the run apart within that family."""

    family: str
    turns: frozenset[Turn]

    @classmethod
    def of(cls, spec: RunSpec) -> "Lineage":
        document, turns = hashed_settings(spec), set()
        method = document.get("regularizer")
        if spec.regularizer:
            turns.add(Turn(digest(method), spec.regularizer.start))
        for name, further in spec.methods.items():
            turns.add(Turn(digest([name, document["methods"][name]]), further.start))
        for name, change in spec.changes.items():
            what = digest([name, document["changes"][name], change.sets_method and method])
            turns.add(Turn(what, change.when or change.at or 0))
        return cls(family(spec), frozenset(turns))

    @property
    def steps(self) -> list[int]:
        """The steps of the turns that are known in advance, latest first."""
        return sorted({turn.when for turn in self.turns if isinstance(turn.when, int)})[::-1]


def shared_until(
    one: Lineage, other: Lineage, fires: Callable[[Condition], float] = lambda _: 0
) -> float:
    """Return the last step at which two runs have the same state.

    The result is infinite for identical runs, and 0 for runs of different families. `fires` gives
    the step at which a condition first holds for either run. Its default assumes step 0, because a
    condition could hold from the start.
    """
    if one.family != other.family:
        return 0
    apart = (turn.when for turn in one.turns ^ other.turns)
    return min((when if isinstance(when, int) else fires(when) for when in apart), default=math.inf)


def departure(lineage: Lineage) -> float:
    """Return the last step at which a run is known to be as it would be without its turns."""
    return shared_until(lineage, Lineage(lineage.family, frozenset()))
