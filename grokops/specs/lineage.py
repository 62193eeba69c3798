"""Which runs are one and the same for a while. Forks, priorities and forecasts ask here."""

import math

from grokops.specs.run import RunSpec


def without_regularizer(spec: RunSpec) -> RunSpec:
    """The run that `spec` is identical to until its regulariser starts."""
    return spec.model_copy(update={"regularizer": None, "name": None})


def family(spec: RunSpec) -> str:
    """Equal for the runs that begin alike."""
    return without_regularizer(spec).spec_hash


def shared_until(one: RunSpec, other: RunSpec) -> float:
    """The last step at which both have the same state: infinite for one run, 0 for strangers."""
    if one.spec_hash == other.spec_hash:
        return math.inf
    if family(one) != family(other):
        return 0
    return min(departure(one), departure(other))


def departure(spec: RunSpec) -> float:
    """The last step that a run shares with the plainest of its family."""
    return spec.regularizer.start if spec.regularizer else math.inf
