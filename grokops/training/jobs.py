"""What passes between the coordinator and a worker. This is plain data, and loads no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from grokops.engines.choice import Arithmetic, Compute
from grokops.outcomes.curve import Curve, Ending
from grokops.probes.readings import Readings
from grokops.specs import limits
from grokops.specs.probe import ProbeSpec
from grokops.specs.run import RunSpec
from grokops.updates.state import Arrays, State

Spectra = Mapping[int, NDArray[np.float32]]  # step → (layers, width)


@dataclass(frozen=True)
class Watch:
    """The steps at which a segment also keeps the weights or measures probes."""

    weights_at: Sequence[int] = ()  # ascending; a `range` if there are many
    probes: tuple[ProbeSpec, ...] = ()
    probes_at: Sequence[int] = ()

    @classmethod
    def of(cls, spec: RunSpec) -> "Watch":
        steps = range(0, limits.STEPS + 1, spec.trace.every or spec.eval_every)
        return cls(steps if spec.trace.every else (), spec.probes, steps if spec.probes else ())


@dataclass(frozen=True)
class Segment:
    """A stretch of one run to train: where it starts, where it stops and what it keeps."""

    spec: RunSpec
    state: State | None = None  # None starts the run from step 0
    milestones: Curve = field(default_factory=Curve)
    evaluated: bool = False  # whether the curve has its row for the state's step
    until: int | None = None  # stop here, if the run has not ended before
    keep: frozenset[int] = frozenset()  # steps at which other runs will fork from this one
    begun: Arithmetic | None = None  # the arithmetic that trained `state`
    watch: Watch = field(default_factory=Watch)


@dataclass(frozen=True)
class Job:
    """Segments of one shape, advanced together for about `seconds` or until half have stopped."""

    segments: tuple[Segment, ...]
    compute: Compute = field(default_factory=Compute)
    seconds: float = float("inf")


@dataclass(frozen=True)
class Inspection:
    """Probes to be measured on stored or replayed weights."""

    spec: RunSpec
    probes: tuple[ProbeSpec, ...]
    weights: Mapping[int, Arrays]  # by step
    final: tuple[int, Arrays] | None = None  # the run's last weights, with their step
    landmarks: frozenset[int] = frozenset({0})  # the others are not known during training
    compute: Compute = field(default_factory=Compute)


@dataclass(frozen=True)
class Checkpoint:
    """A run's state at a step worth keeping, with a label such as `grok` that says why."""

    label: str
    state: State
    seconds: float  # since the segment began


@dataclass(frozen=True)
class Advance:
    """The result of a segment. In a batch, `seconds` is this run's share."""

    state: State
    curve: Curve
    spectra: Spectra
    checkpoints: tuple[Checkpoint, ...]
    seconds: float
    diverged: bool
    arithmetic: Arithmetic
    hardware: str
    endings: tuple[Ending, ...] = ()
    elapsed: float = 0.0  # `seconds` by the wall clock
    notices: tuple[str, ...] = ()  # for the user
    batch_limit: int | None = None  # the most such runs in a batch, if the worker has met a limit
    trace: Mapping[int, Arrays] = field(default_factory=dict)  # the weights, by step
    readings: Mapping[str, Readings] = field(default_factory=dict)  # by probe


@dataclass(frozen=True)
class Failure:
    """The result of a segment that raised an error."""

    traceback: str
