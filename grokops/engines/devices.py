"""Which of this machine's devices can train, and what each is called."""

# This has the effect of `lazy import`, which Python 3.12 cannot read.
__lazy_modules__ = ["torch"]

import functools
import logging
import math
import platform
import re
from pathlib import Path

import torch

from grokops.errors import InputError
from grokops.specs import limits

log = logging.getLogger("grokops")


def working_devices(device: str) -> list[str]:
    """Return the working devices that `device` names, where `cuda` means every GPU.

    A device is refused if this machine lacks it or cannot compute on it.
    """
    if device == "cpu":
        return [device]

    kind, _, index = device.partition(":")
    count = torch.cuda.device_count() if kind == "cuda" else int(torch.backends.mps.is_available())
    refusal = f"device = {device!r}: torch {torch.__version__}"
    if int(index or 0) >= count:
        raise InputError(f"{refusal} sees {count or 'no'} {kind} devices here; cpu always works")
    named = [f"cuda:{i}" for i in range(count)] if device == "cuda" else [device]
    faults = {name: fault for name in named if (fault := _fault(name))}
    if len(faults) == len(named):
        raise InputError(f"{refusal} cannot compute there: {faults[named[0]]}; cpu always works")
    for name, fault in faults.items():
        log.warning(f"Leaving out {name}, which cannot compute: {fault}")
    return [name for name in named if name not in faults]


def _fault(device: str) -> str | None:
    """Return the error that a small computation raises on the device, or None if it works.

    torch counts a card even if its build has no kernels for that card, or the driver is too old.
    """
    try:
        ones = torch.ones(8, 8, device=device)
        (ones @ ones).sum().item()
    except (RuntimeError, AssertionError) as error:  # a build without CUDA raises the second
        return str(error).strip().partition("\n")[0]
    return None


def memory_of(device: str) -> float:
    """Return a GPU's memory in bytes. Any other device counts as having enough."""
    if not device.startswith("cuda"):
        return math.inf
    return float(torch.cuda.get_device_properties(device).total_memory)


def workers_on(device: str) -> int:
    """Return how many workers share a GPU: two if it could hold a step of the largest run twice.

    One then keeps the card busy while the other's runs are measured, compiled or saved.
    """
    return 2 if device.startswith("cuda") and memory_of(device) > 2 * 4 * limits.FLOATS else 1


@functools.cache
def processor(device: str = "cpu") -> str:
    """Return the model name of the GPU for a CUDA device, and otherwise that of the CPU."""
    if device.startswith("cuda"):
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    found = info.exists() and re.search(r"model name\s*: (.+)", info.read_text())
    return found[1] if found else platform.processor() or platform.machine()
