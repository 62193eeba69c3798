"""Choosing a run's engine, and deciding which runs can share a batch, without loading torch."""

import dataclasses
import functools
import importlib.metadata
import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from grokops.engines.capabilities import BATCHED, NATIVE, TORCH
from grokops.engines.native.library import LOSSES, REVISION, instruction_sets
from grokops.errors import InputError
from grokops.specs import limits
from grokops.specs.hashing import hashed_settings
from grokops.specs.memory import floats_in_a_step
from grokops.specs.overrides import digest, flatten
from grokops.specs.run import RunSpec

log = logging.getLogger("grokops")


EngineName = Literal["auto", "torch", "native"]
TORCH_REVISION = 2


@dataclass(frozen=True)
class Arithmetic:
    """Everything apart from the processor that decides how a step rounds.

    Training is chaotic, so a difference in rounding changes where a run ends up.
    """

    engine: str  # `native`, `torch`, `torch-cuda` or `torch-mps`
    revision: int = 1  # rises whenever the engine rounds differently
    threads: int = 1  # torch's; those of the native engine change no result
    torch: str | None = None  # torch's version, if it takes part in a step and was recorded
    float64_loss: bool = False  # overrides the spec; native revision 1 always had a float64 loss

    def __str__(self) -> str:
        details = (
            [f"revision {self.revision}"] if self.engine == "native" or self.revision > 1 else []
        )
        details += [f"{self.threads} threads"] if self.threads > 1 else []
        details += [f"torch {self.torch}"] if self.torch else []
        details += ["float64 loss"] if self.float64_loss else []
        return f"{self.engine} engine" + (f" ({', '.join(details)})" if details else "")


@dataclass(frozen=True)
class Compute:
    """How the user asked for runs to be trained."""

    engine: EngineName = "auto"
    device: str = "cpu"
    threads: int | None = None  # for each run; None is one for torch, and idle cores for native


# The runs of a batch may differ in these keys, and must agree in all others.
_OWN_IN_A_BATCH = (
    *("seed", "replica", "eval_every", "model.init_scale", "model.position_std"),
    *("optimizer.lr", "optimizer.weight_decay", "regularizer.", "model.loaded"),
    *("optimizer.warmup", "optimizer.schedule", "optimizer.horizon", "changes."),
)


def check_compute(compute: Compute) -> None:
    if compute.engine not in ("auto", "torch", "native"):
        raise InputError(f"engine = {compute.engine!r}: should be auto, torch or native")
    if not re.fullmatch(r"cpu|mps|cuda(:\d+)?", compute.device):
        raise InputError(f"device = {compute.device!r}: should be cpu, cuda, cuda:N or mps")
    if compute.threads is not None and compute.threads < 1:
        raise InputError(f"threads = {compute.threads}: should be 1 or more")


def native_obstacle(spec: RunSpec, compute: Compute) -> str | None:
    """Return why the native engine cannot train this run, or None if it can."""
    if compute.device != "cpu":
        return "it runs on the CPU only"
    if obstacle := NATIVE.obstacle(spec):
        return obstacle
    if not instruction_sets():
        return "it was not built; install a C++ compiler, then grokops again"
    return None


def choose_engine(spec: RunSpec, compute: Compute, begun: Arithmetic | None = None) -> Arithmetic:
    """Return the arithmetic with which to train this run.

    A run that has started keeps the arithmetic it has `begun` with, as far as that is still
    available and `compute` allows.
    """
    stays_on_torch = compute.engine == "auto" and begun and begun.engine != "native"
    float64_loss = bool(begun and begun.float64_loss)
    if compute.engine != "torch" and not stays_on_torch:
        obstacle = native_obstacle(spec, compute)
        if obstacle is None:
            torch = _torch_version() if _updates_in_torch(spec, limits.STEPS) else None
            return Arithmetic("native", REVISION, 1, torch, float64_loss)
        if compute.engine == "native":
            raise InputError(f"--engine native cannot train this run: {obstacle}")
    if obstacle := TORCH.obstacle(spec):
        raise InputError(f"the torch engine cannot train this run: {obstacle}")
    if compute.device == "cpu":
        return Arithmetic(
            "torch", TORCH_REVISION, compute.threads or 1, _torch_version(), float64_loss
        )
    kind = compute.device.partition(":")[0]
    has_float64 = kind != "mps"
    return Arithmetic(
        f"torch-{kind}", TORCH_REVISION, 1, _torch_version(), float64_loss and has_float64
    )


@functools.cache
def _torch_version() -> str:
    return importlib.metadata.version("torch")


def _updates_in_torch(spec: RunSpec, until: int) -> bool:
    """Return whether the native engine leaves any part of the steps before `until` to torch."""
    optimizer = spec.optimizer
    if optimizer.kind != "adamw" or optimizer.clip_norm or optimizer.no_decay or optimizer.groups:
        return True
    if spec.loss.kind not in LOSSES:
        return True
    starts = [method.start for method in spec.named_methods.values() if not method.is_geomdr]
    for change in spec.changes.values():
        transforms = change.method and not change.method.is_geomdr
        numbers = change.set.get("optimizer", {})
        if transforms or numbers.get("clip_norm") or numbers.get("groups"):
            starts.append(change.at or 0)
    return any(start < until for start in starts)


def rounds_alike(past: Arithmetic, present: Arithmetic, spec: RunSpec, until: int) -> bool:
    """Return whether, on one kind of processor, both arithmetics give the same state at `until`."""
    if present.engine == "native" and not _updates_in_torch(spec, until):
        past = dataclasses.replace(past, torch=present.torch)
    return past == present


def announce_engines(specs: Iterable[RunSpec], compute: Compute) -> None:
    """Log which engines will train new runs. Refuse a requested engine that cannot train one."""
    check_compute(compute)
    lines: dict[str, None] = {}
    for spec in specs:
        line = f"Using the {choose_engine(spec, compute).engine} engine"
        obstacle = native_obstacle(spec, compute) if compute.engine == "auto" else None
        lines[f"{line} (not native: {obstacle})." if obstacle else f"{line}."] = None
    for line in lines:
        log.info(line)


def batch_key(spec: RunSpec) -> str | None:
    """Return a key shared by runs that can train in one batch, or None if the run trains alone."""
    if not BATCHED.accepts(spec):
        return None
    keys = flatten(hashed_settings(spec))
    return digest({key: v for key, v in keys.items() if not key.startswith(_OWN_IN_A_BATCH)})


def batch_limit(spec: RunSpec) -> int:
    """Return how many such runs a batch may hold, from 1 to 64.

    This bounds their states, which pass between processes, to about 4 GB. The worker fits the
    activations to its card.
    """
    return max(1, min(64, 10**9 // floats_in_a_step(spec)["weights"]))
