"""A task of your own, with a test set outside the training distribution.

Try it with `grokops run examples/own_task.toml`.
"""

import numpy as np
from numpy.typing import NDArray

import grokops


class UnseenCorner(grokops.Task):
    """(a + b) mod p. The pairs in which both operands are large are never trained on."""

    modulus: int = 31
    large_from: int = 16

    def examples(self) -> tuple[NDArray, NDArray, NDArray]:
        pairs = np.indices((self.modulus, self.modulus)).reshape(2, -1).T
        return pairs, pairs.sum(axis=1) % self.modulus, pairs.min(axis=1) < self.large_from
