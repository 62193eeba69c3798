"""A run's training state. This is plain data, and does not load torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[np.generic]]


@dataclass(frozen=True)
class State:
    """Everything that a run needs to continue training after `step` updates."""

    step: int
    weights: Arrays
    optimizer: Arrays = field(default_factory=dict)
    method: Arrays = field(default_factory=dict)
