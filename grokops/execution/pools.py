"""The pools that run jobs: local processes, or any `concurrent.futures.Executor`."""

import dataclasses
import itertools
import os
import signal
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from typing import Any, Protocol

import loky

from grokops.errors import GrokopsError
from grokops.training import worker
from grokops.training.jobs import Inspection, Job

POLL_SECONDS = 0.25  # how often the workers are polled
Results = list[Any]  # see worker.work


class Pool(Protocol):
    cores: int  # how many its jobs may share out as threads; 0 if they are not ours to spend

    @property
    def slots(self) -> int:
        """The number of jobs that the pool can currently run at once."""

    def submit(self, job: Job | Inspection) -> Future[Results]: ...

    def lost_worker(self, error: BaseException) -> bool:
        """Return whether a future's exception means only that the job should be tried again."""

    def close(self) -> None: ...


def usable_cores() -> int:
    """Return the number of physical cores within this process's affinity and container quota."""
    return int(loky.cpu_count(only_physical_cores=True))


class LocalPool:
    """A pool with one executor for each process, so that a dead worker loses only its own segment.

    The executors are loky's, which unlike the standard library's do not run the user's script
    again. The `devices` are assigned to the slots in turn.
    """

    def __init__(self, slots: int, threads: int, devices: Sequence[str] = ("cpu",)) -> None:
        self.slots, self._threads, self._devices = slots, threads, devices
        self.cores = min(slots, usable_cores())
        self._last: dict[int, tuple[loky.ProcessPoolExecutor, Future[Results]]] = {}

    def submit(self, job: Job | Inspection) -> Future[Results]:
        slot = next(i for i in itertools.count() if i not in self._last or self._last[i][1].done())
        if job.compute.device == "cuda":
            device = self._devices[slot % len(self._devices)]
            job = dataclasses.replace(job, compute=dataclasses.replace(job.compute, device=device))
        if slot in self._last:
            with suppress(BrokenExecutor):
                return self._submit(slot, self._last[slot][0], job)
        return self._submit(slot, self._executor(), job)

    def _executor(self) -> loky.ProcessPoolExecutor:
        start = {"initializer": worker.start, "initargs": (os.getpid(),)}
        return loky.ProcessPoolExecutor(1, env=worker.environment(self._threads), **start)

    def start_early(self) -> None:
        """Start the first worker now, so that it loads torch while the caller opens the store."""
        self._submit(0, executor := self._executor(), None)
        idle: Future[Results] = Future()
        idle.set_result([])
        self._last[0] = (executor, idle)  # the slot is free, although its worker is still loading

    def _submit(
        self, slot: int, executor: loky.ProcessPoolExecutor, job: Job | Inspection | None
    ) -> Future[Results]:
        # A new process inherits this mask, which shields it from Ctrl-C until it ignores SIGINT.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            future: Future[Results] = executor.submit(worker.work, job)
            self._last[slot] = (executor, future)
            return future
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def lost_worker(self, error: BaseException) -> bool:
        return isinstance(error, BrokenExecutor)

    def close(self) -> None:
        for executor, _ in self._last.values():
            executor.shutdown(wait=True, kill_workers=True)


class ExecutorPool:
    """A pool on the caller's own executor. The caller remains responsible for shutting it down."""

    cores = 0

    def __init__(self, executor: Executor, slots: int) -> None:
        self.slots, self._executor = slots, executor

    def submit(self, job: Job | Inspection) -> Future[Results]:
        return self._executor.submit(worker.work, job)

    def lost_worker(self, error: BaseException) -> bool:
        if isinstance(error, BrokenProcessPool):
            raise GrokopsError(
                "a process of the executor has died. A ProcessPoolExecutor runs your script again "
                'in each process, so the script must train under `if __name__ == "__main__":`. '
                "If it does, memory may be short."
            ) from error
        return False

    def close(self) -> None:
        pass
