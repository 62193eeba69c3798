"""Where jobs run: local processes, or any `concurrent.futures.Executor`."""

import os
import signal
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import Protocol

import loky

from grokops.training import worker
from grokops.training.messages import Advance, Failure, Job

Results = list[Advance | Failure]


class Pool(Protocol):
    @property
    def slots(self) -> int:
        """How many jobs it can run at once, now."""

    def submit(self, job: Job) -> Future[Results]: ...

    def lost_worker(self, error: BaseException) -> bool:
        """Whether a future's exception means only that the job should be tried again."""

    def close(self) -> None: ...


def usable_cores() -> int:
    """Physical cores, within this process's affinity and its container's quota."""
    return int(loky.cpu_count(only_physical_cores=True))


class LocalPool:
    """An executor for each process, so that a worker's death costs only its own segment.

    They are loky's, which unlike the standard library's do not run the user's script again.
    """

    def __init__(self, slots: int, threads: int) -> None:
        self.slots, self._threads = slots, threads
        self._last: dict[loky.ProcessPoolExecutor, Future[Results]] = {}

    def submit(self, job: Job) -> Future[Results]:
        for executor in [executor for executor, last in self._last.items() if last.done()]:
            try:
                return self._submit(executor, job)
            except BrokenExecutor:
                del self._last[executor]
        environment = worker.environment(self._threads)
        start = {"initializer": worker.start, "initargs": (os.getpid(),)}
        return self._submit(loky.ProcessPoolExecutor(1, env=environment, **start), job)

    def _submit(self, executor: loky.ProcessPoolExecutor, job: Job) -> Future[Results]:
        # A new process inherits the mask, so Ctrl-C cannot hit it before it ignores that.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            future: Future[Results] = executor.submit(worker.work, job)
            self._last[executor] = future
            return future
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def lost_worker(self, error: BaseException) -> bool:
        return isinstance(error, BrokenExecutor)

    def close(self) -> None:
        for executor in self._last:
            executor.shutdown(wait=True, kill_workers=True)


class ExecutorPool:
    """The caller's own executor, which stays the caller's to shut down."""

    def __init__(self, executor: Executor, slots: int) -> None:
        self.slots, self._executor = slots, executor

    def submit(self, job: Job) -> Future[Results]:
        return self._executor.submit(worker.work, job)

    def lost_worker(self, error: BaseException) -> bool:
        return False

    def close(self) -> None:
        pass
