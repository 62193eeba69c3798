"""A binary operation as examples (a, b) → result."""

from abc import abstractmethod

import numpy as np
from numpy.typing import NDArray

from grokops.specs.interfaces import Task

Ints = NDArray[np.int64]


class Operation(Task):
    @abstractmethod
    def results(self) -> Ints:
        """results[a, b], or -1 where there is none."""

    @abstractmethod
    def symbols(self) -> list[str]:
        """What each token, and each class, stands for."""

    def examples(self) -> tuple[Ints, ...]:
        results = self.results()
        return np.argwhere(results >= 0), results[results >= 0]
