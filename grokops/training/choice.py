"""Which engine trains a run, and which runs can share a batch. Decided without loading torch."""

import logging
import re
from collections.abc import Iterable

from grokops.errors import InputError
from grokops.specs.dotted import digest
from grokops.specs.methods import BUILT_IN, GradientTransform, method_class
from grokops.specs.run import RunSpec
from grokops.training.messages import Compute
from grokops.training.native.library import instruction_sets

log = logging.getLogger("grokops")
# Beyond these a layer's weights leave the cache, and a library's blocked product is faster.
NATIVE_WIDTH, NATIVE_FEEDFORWARD = 128, 512


def check_compute(compute: Compute) -> None:
    if compute.engine not in ("auto", "torch", "native"):
        raise InputError(f"engine = {compute.engine!r}: should be auto, torch or native")
    if not re.fullmatch(r"cpu|mps|cuda(:\d+)?", compute.device):
        raise InputError(f"device = {compute.device!r}: should be cpu, cuda, cuda:N or mps")
    if compute.threads < 1:
        raise InputError(f"threads = {compute.threads}: should be 1 or more")


def check_device(device: str) -> None:
    """Refuse a device that this machine lacks."""
    if device == "cpu":
        return
    import torch

    kind, _, index = device.partition(":")
    count = torch.cuda.device_count() if kind == "cuda" else int(torch.backends.mps.is_available())
    if int(index or 0) >= count:
        raise InputError(
            f"device = {device!r}: torch {torch.__version__} sees {count or 'no'} {kind} "
            "devices here; cpu always works"
        )


def native_obstacle(spec: RunSpec, compute: Compute) -> str | None:
    """Why the native engine cannot train this run, if it cannot."""
    model, method = spec.model, spec.regularizer
    if compute.device != "cpu":
        return "it runs on the CPU only"
    if compute.threads > 1:
        return "it uses one thread a run"
    if model.kind != "transformer":
        return "it implements only the Transformer"
    if model.width > NATIVE_WIDTH or model.feedforward > NATIVE_FEEDFORWARD:
        return f"it goes up to width {NATIVE_WIDTH} and feed-forward {NATIVE_FEEDFORWARD}"
    own = method is not None and method.kind not in ("geomdr", *BUILT_IN)
    if (
        method
        and own
        and not issubclass(method_class(method.kind, method.source), GradientTransform)
    ):
        return f"the penalty {method.arm} needs autograd"
    if not instruction_sets():
        return "it was not built; install a C++ compiler, then grokops again"
    return None


def choose_engine(spec: RunSpec, compute: Compute) -> str:
    """`native`, `torch`, or off the CPU `torch-cuda` and `torch-mps`."""
    obstacle = "not asked for" if compute.engine == "torch" else native_obstacle(spec, compute)
    if obstacle is None:
        return "native"
    if compute.engine == "native":
        raise InputError(f"--engine native cannot train this run: {obstacle}")
    return "torch" if compute.device == "cpu" else f"torch-{compute.device.partition(':')[0]}"


def announce_engines(specs: Iterable[RunSpec], compute: Compute) -> None:
    """Say which engines will train these runs, or refuse one that was demanded and cannot."""
    check_compute(compute)
    lines: dict[str, None] = {}
    for spec in specs:
        engine = choose_engine(spec, compute)
        obstacle = native_obstacle(spec, compute) if compute.engine == "auto" else None
        lines[
            f"Using the {engine} engine" + (f" (not native: {obstacle})." if obstacle else ".")
        ] = None
    for line in lines:
        log.info(line)


def batch_key(spec: RunSpec) -> str | None:
    """Equal for runs that can advance in one batch; None for a run that trains alone."""
    optimizer, method = spec.optimizer, spec.regularizer
    if optimizer.kind != "adamw" or optimizer.clip_norm or (method and method.kind != "geomdr"):
        return None
    shared = spec.model_dump(
        mode="json",
        include={"task": True, "model": True, "loss": True, "optimizer": {"betas", "eps"}},
        exclude={"model": {"init_scale", "position_std"}},
    )
    return digest(shared)


def batch_limit(spec: RunSpec) -> int:
    """As many runs as keep a batch's activations within some 4 GB."""
    model = spec.model
    floats = spec.task.examples * (model.depth * 10 * model.width + 2 * spec.task.vocabulary)
    return max(1, min(64, 10**9 // floats))
