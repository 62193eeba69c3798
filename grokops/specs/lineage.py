"""Which runs are one and the same for a while. Forks, priorities and forecasts ask here."""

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
    """The baseline of `spec`. Changes to the optimiser stay."""
    changes = {
        name: change.model_copy(update={"set": {"optimizer": numbers}, "method": None})
        for name, change in spec.changes.items()
        if (numbers := change.set.get("optimizer"))
    }
    return spec.model_copy(update=_NO_METHODS | {"changes": changes, "name": None})


def family(spec: RunSpec) -> str:
    """Equal for the runs that begin alike."""
    return spec.model_copy(update=_NO_METHODS | {"changes": {}}).spec_hash


class Turn(NamedTuple):
    """Where a run leaves the plainest of its family: a method's start, or a change."""

    what: str  # a digest
    when: int | Condition


@dataclass(frozen=True)
class Lineage:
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
        """Those of its turns that are known beforehand, latest first."""
        return sorted({turn.when for turn in self.turns if isinstance(turn.when, int)})[::-1]


def shared_until(
    one: Lineage, other: Lineage, fires: Callable[[Condition], float] = lambda _: 0
) -> float:
    """The last step at which two runs have the same state: infinite for one run, 0 for strangers.

    `fires` gives the step at which a condition first holds for either. Unknown, it could be 0.
    """
    if one.family != other.family:
        return 0
    apart = (turn.when for turn in one.turns ^ other.turns)
    return min((when if isinstance(when, int) else fires(when) for when in apart), default=math.inf)


def departure(lineage: Lineage) -> float:
    """The last step that a run is known to share with the plainest of its family."""
    return shared_until(lineage, Lineage(lineage.family, frozenset()))
