"""λ, the learning rate and the choice of examples, each as a pure function of the step."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from grokops.specs.method import MethodSpec
from grokops.specs.optimizer import OptimizerSpec
from grokops.specs.run import RunSpec


def strength(method: MethodSpec | None, step: int) -> float:
    """Return λ(t), the method's weight in the update from step t to t + 1."""
    if method is None or step < method.start:
        return 0.0
    if step >= method.start + method.ramp:
        return method.lambda_max
    done = (step - method.start) / method.ramp
    if method.ramp_shape == "cosine":
        done = (1 - math.cos(math.pi * done)) / 2
    return method.lambda_max * done


def learning_rate(optimizer: OptimizerSpec, step: int) -> float:
    """Return the learning rate of the update from step t to t + 1. It is lr · (t + 1) / warmup
    during the warm-up, and then follows the schedule."""
    if step < optimizer.warmup:
        return optimizer.lr * (step + 1) / optimizer.warmup
    if optimizer.horizon is None:
        return optimizer.lr
    done = min(1, (step - optimizer.warmup) / (optimizer.horizon - optimizer.warmup))
    left = 1 - done if optimizer.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
    return optimizer.lr * left


def minibatch(spec: RunSpec, step: int, count: int) -> NDArray[np.int64] | slice:
    """Return which of `count` examples the step trains on. Each epoch is a new shuffle, and a batch
    may span two epochs, so that every batch is full."""
    size = spec.optimizer.batch_size
    if size is None or size >= count:
        return slice(None)
    epoch, first = divmod(step * size, count)
    head = _shuffle(spec.seed, epoch, count)[first : first + size]
    if len(head) == size:
        return head
    return np.concatenate([head, _shuffle(spec.seed, epoch + 1, count)[: size - len(head)]])


def sampled(spec: RunSpec, method: MethodSpec, step: int, count: int) -> NDArray[np.bool_]:
    """Return a mask of the step's `count` examples from which GeomDR takes its covariance."""
    # NumPy keeps this raw stream fixed across versions, and it starts far quicker than RandomState.
    lots = np.random.PCG64([spec.seed, step]).random_raw(count)
    size, drawn = method.sample_size(count), np.zeros(count, bool)
    drawn[np.argpartition(lots, size - 1)[:size]] = True
    return drawn


@functools.lru_cache(maxsize=4)
def _shuffle(seed: int, epoch: int, count: int) -> NDArray[np.int64]:
    return np.random.RandomState([seed, epoch]).permutation(count)
