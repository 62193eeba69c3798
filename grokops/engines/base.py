"""The interface that the segment loop needs from an engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from grokops.specs.run import RunSpec
from grokops.updates.state import State


class CannotStack(Exception):
    """Runs of this shape must train one at a time, for the reason that is given."""


def evaluated_at_once(spec: RunSpec) -> int:
    """Return how many examples an evaluation takes at a time: 4096, or as many as a step takes."""
    return max(spec.examples_per_step, 4096)


@dataclass(frozen=True)
class Evaluation:
    """The evaluation of every run in an engine. Each tensor's first dimension is the run."""

    scores: dict[str, Tensor]  # "train/loss", "test/acc", ...
    covariances: Sequence[Tensor]  # (runs, width, width) for each layer, on the training examples
    weight_norm: Tensor
    # The value of each user's penalty whose λ is above zero, by the method's name.
    own_penalties: Mapping[str, float] = field(default_factory=dict)


class Engine(Protocol):
    hardware: str
    notices: Sequence[str]  # messages to show to the user

    def train(self, steps: int) -> None: ...

    def evaluate(self) -> Evaluation: ...

    def mistakes(self, split: str, chosen: NDArray[np.int64]) -> list[int]:
        """Return, for each run, how many of the chosen examples it gets wrong."""

    def state(self, run: int) -> State: ...
