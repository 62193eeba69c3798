"""All that a run needs to go on training. This is plain data, and loads no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[np.generic]]


@dataclass(frozen=True)
class State:
    """All that a run needs to go on, after `step` updates."""

    step: int
    weights: Arrays
    optimizer: Arrays = field(default_factory=dict)
    method: Arrays = field(default_factory=dict)
