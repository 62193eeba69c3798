"""What changes with the step, as pure functions of it."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from grokops.specs.method import MethodSpec
from grokops.specs.optimizer import OptimizerSpec
from grokops.specs.run import RunSpec


def strength(method: MethodSpec | None, step: int) -> float:
    """λ(t), which weighs the update from step t to t + 1."""
    if method is None or step < method.start:
        return 0.0
    if step >= method.start + method.ramp:
        return method.lambda_max
    done = (step - method.start) / method.ramp
    if method.ramp_shape == "cosine":
        done = (1 - math.cos(math.pi * done)) / 2
    return method.lambda_max * done


def learning_rate(optimizer: OptimizerSpec, step: int) -> float:
    """Of the update from step t to t + 1: lr · (t + 1) / warmup at first, then the schedule's."""
    if step < optimizer.warmup:
        return optimizer.lr * (step + 1) / optimizer.warmup
    if optimizer.horizon is None:
        return optimizer.lr
    done = min(1, (step - optimizer.warmup) / (optimizer.horizon - optimizer.warmup))
    left = 1 - done if optimizer.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
    return optimizer.lr * left


def minibatch(spec: RunSpec, step: int, count: int) -> NDArray[np.int64] | slice:
    """The step's share of `count` examples. Each epoch is a new shuffle, and the batches run on
    across epochs, so that all are full."""
    size = spec.optimizer.batch_size
    if size is None or size >= count:
        return slice(None)
    epoch, first = divmod(step * size, count)
    head = _shuffle(spec.seed, epoch, count)[first : first + size]
    if len(head) == size:
        return head
    return np.concatenate([head, _shuffle(spec.seed, epoch + 1, count)[: size - len(head)]])


def sampled(spec: RunSpec, method: MethodSpec, step: int, count: int) -> NDArray[np.bool_]:
    """Which of the step's `count` examples GeomDR takes its covariance from."""
    # The third number keeps these draws apart from the minibatches' shuffles.
    order = np.random.RandomState([spec.seed, step, 1]).permutation(count)
    return order < method.sample_size(count)


@functools.lru_cache(maxsize=4)
def _shuffle(seed: int, epoch: int, count: int) -> NDArray[np.int64]:
    return np.random.RandomState([seed, epoch]).permutation(count)
