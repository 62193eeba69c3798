"""What runs in a worker process. Importing this is cheap; torch loads later."""

# This has the effect of `lazy import`, which Python 3.12 cannot read.
__lazy_modules__ = [
    "grokops.training.probing",
    "grokops.training.segments",
]

import gc
import importlib
import os
import signal
import threading
import time
from contextlib import suppress
from typing import Any

from grokops.training.jobs import Inspection, Job
from grokops.training.probing import inspect_weights
from grokops.training.segments import advance


def environment(threads: int = 1) -> dict[str, str]:
    """Return the environment variables to set for a worker process before it starts."""
    return {
        "OMP_NUM_THREADS": str(threads),
        "MKL_NUM_THREADS": str(threads),
        "OPENBLAS_NUM_THREADS": "1",
        # glibc would hand each activation back to the kernel, and fault it in again next step.
        "MALLOC_MMAP_THRESHOLD_": str(2**30),
        "MALLOC_TRIM_THRESHOLD_": str(2**30),
        # loky would take memory that is kept on purpose for a leak, and restart the worker.
        "LOKY_MAX_MEMORY_LEAK_SIZE": str(2**50),
    }


def start(coordinator: int) -> None:
    """Leave Ctrl-C and standard output to the coordinator, and never outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(2, 1)

    def watch() -> None:
        while os.getppid() == coordinator:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    # Loading torch makes many objects that live for good. Searching them for garbage is slow.
    gc.disable()
    with suppress(Exception):  # the first job meets the same error, and reports it
        importlib.import_module("grokops.training.segments")
    gc.freeze()
    gc.enable()


def work(job: Job | Inspection | None) -> list[Any]:
    """Return an Advance or a Failure for each of a job's segments, or an inspection's readings."""
    if job is None:  # this only makes a process start
        return []
    return advance(job) if isinstance(job, Job) else [inspect_weights(job)]
