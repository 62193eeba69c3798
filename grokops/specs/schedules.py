"""What changes with the step, as pure functions of it."""

import math

from grokops.specs.run import RunSpec


def strength(spec: RunSpec, step: int) -> float:
    """λ(t), which weighs the update from step t to t + 1."""
    method = spec.regularizer
    if method is None or step < method.start:
        return 0.0
    if step >= method.start + method.ramp:
        return method.lambda_max
    done = (step - method.start) / method.ramp
    if method.ramp_shape == "cosine":
        done = (1 - math.cos(math.pi * done)) / 2
    return method.lambda_max * done
