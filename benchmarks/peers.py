"""The peers' steps, each in its fastest form. This runs in a process of its own, on one core."""

import dataclasses
import os
import statistics
import time
from collections.abc import Callable, Iterator
from typing import SupportsFloat

import numpy as np
lazy import torch

from benchmarks.networks import Form
from grokops import RunSpec
lazy from benchmarks.jax_peer import jax_steps
lazy from benchmarks.torch_peer import torch_steps
lazy from grokops.engines.torch_engine import TorchEngine

type Steps = Iterator[SupportsFloat]  # each `next` takes a step, and gives its loss

NAMES = ("PyTorch", "`torch.compile`", "JAX")
TURN_SECONDS = 0.2
_prepared: list[Steps] = []


def start_process() -> None:
    # XLA would take every core. Its threads inherit this, as long as JAX is loaded afterwards.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_flush_denormal(True)


def first_losses(spec: RunSpec) -> list[float]:
    """Return our losses at three steps. The later two also depend on gradient and optimiser."""
    engine, losses = TorchEngine(spec, None), []
    for _ in range(3):
        losses.append(float(engine.compute_gradient()))
        engine.train(1)
    return losses


def checked(steps: Steps, ours: list[float]) -> Steps:
    """Take a peer's first steps, and refuse it unless it computes what we do."""
    theirs = [float(next(steps)) for _ in ours]
    if not np.allclose(theirs, ours, rtol=1e-4, atol=0):
        raise ValueError(f"a peer's first losses are {theirs}, and ours are {ours}")
    return steps


def _turn(steps: Steps) -> float:
    """Return the CPU time for a step, in milliseconds."""
    began, count = time.process_time(), 0
    while (elapsed := time.process_time() - began) < TURN_SECONDS:
        next(steps)
        count += 1
    return 1e3 * elapsed / count


def _rounds(contenders: list[Steps], count: int) -> list[list[float]]:
    return [[_turn(steps) for steps in contenders] for _ in range(count)]


def medians(rounds: list[list[float]]) -> list[float]:
    return [statistics.median(turns) for turns in zip(*rounds, strict=True)]


def _fastest(spec: RunSpec, peer: Callable[[RunSpec, Form], Steps], ours: list[float]) -> Steps:
    """Try each form of attention, and then the faster one with the other form of GeomDR."""
    choices = []
    if "heads" not in spec.model.unused():
        choices.append([{"attention": "products"}, {"attention": "sums"}])
    if spec.regularizer:
        choices.append([{"geomdr": "eigenvalues"}])
    form, steps = Form(), checked(peer(spec, Form()), ours)
    for changes in choices:
        forms = [dataclasses.replace(form, **change) for change in changes]
        tried = {form: steps} | {other: checked(peer(spec, other), ours) for other in forms}
        times = medians(_rounds(list(tried.values()), 3))
        form, steps = list(tried.items())[times.index(min(times))]
    return steps


def prepare(spec: RunSpec) -> None:
    ours = first_losses(spec)
    # Compiling takes too long to try every form. The sums are what it can fuse.
    compiled = checked(torch_steps(spec, Form("sums"), compiled=True), ours)
    _prepared[:] = [_fastest(spec, torch_steps, ours), compiled, _fastest(spec, jax_steps, ours)]


def take_turns(count: int) -> list[list[float]]:
    """Return each prepared peer's milliseconds a step, for each of `count` rounds."""
    return _rounds(_prepared, count)
