"""Jobs on a Dask cluster. Workers need grokops, but no shared disk and no tracking server."""

import logging
import pickle
import platform
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from grokops.errors import GrokopsError, InputError
from grokops.execution.pools import Results
from grokops.training.jobs import Inspection, Job
from grokops.version import build

log = logging.getLogger("grokops")
_WATCH_SECONDS = 5


def _checked_work() -> Callable[[str, bytes | None], Results | str]:
    # The function is nested so that Dask sends its code, and the job is sent as bytes. A worker
    # with another version of grokops, or with none, can then unpickle both and report the mismatch
    # instead of crashing.
    def grokops_segment(expected: str, job: bytes | None) -> Results | str:
        try:
            from grokops import version
        except ImportError:
            return "no grokops"
        if (found := version.build()) != expected:
            return f"grokops {found}"
        from grokops.training.worker import work

        return work(pickle.loads(job)) if job else []

    return grokops_segment


class DaskPool:
    cores = 0

    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError(
                "--scheduler needs Dask: install grokops with its [dask] extra"
            ) from None
        self._address, self._work = address, _checked_work()
        try:
            self._client = distributed.Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"scheduler = {address!r}: {error}") from None
        self._executor = self._client.get_executor(pure=False)
        self._checked: set[str] = set()
        self._paused: set[str] = set()
        self._watched = -float("inf")
        try:
            if not self.slots:
                log.info(f"Waiting for workers to join {address}.")
        except GrokopsError:
            self.close()
            raise

    @property
    def slots(self) -> int:
        try:
            if self._client.status != "running":
                raise OSError(f"the connection is {self._client.status}")
            threads: dict[str, int] = self._client.nthreads()
            self._check([address for address in threads if address not in self._checked])
            self._watch_memory()
        except OSError as error:
            raise self._lost(error) from None
        return sum(threads.values())

    def _check(self, workers: list[str]) -> None:
        if not workers:
            return
        # Code pickled by another version of Python can crash a worker, so the first question calls
        # only the standard library.
        for address, python in self._ask(workers, platform.python_version).items():
            if python.split(".")[:2] != list(platform.python_version_tuple()[:2]):
                raise self._unfit(address, f"Python {python}")
        for address, answer in self._ask(workers, self._work, build(), None).items():
            if isinstance(answer, str):
                raise self._unfit(address, answer)
            self._checked.add(address)

    def _ask(self, workers: list[str], question: Callable[..., Any], *arguments: Any) -> Any:
        """Return each worker's answer by its address, omitting any worker that has just left."""
        answers = self._client.run(question, *arguments, workers=workers, on_error="return")
        for address, answer in answers.items():
            if isinstance(answer, Exception) and not isinstance(answer, OSError):
                raise self._unfit(address, f"an installation that raises {answer!r}")
        return {at: answer for at, answer in answers.items() if not isinstance(answer, OSError)}

    def _unfit(self, address: str, found: str) -> InputError:
        about = self._client.scheduler_info(n_workers=-1)["workers"].get(address, {})
        return InputError(
            f"the Dask worker {about.get('name', '')} at {address} has {found}, but this is "
            f"grokops {build()} on Python {platform.python_version()}; install the same there"
        )

    def _watch_memory(self) -> None:
        """Warn of a worker that has paused for lack of memory. Dask says so only in its log."""
        if time.monotonic() - self._watched < _WATCH_SECONDS:
            return
        self._watched = time.monotonic()
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        paused = {address for address, about in workers.items() if about["status"] == "paused"}
        for address in sorted(paused - self._paused):
            log.warning(
                f"The Dask worker {workers[address]['name']} at {address} has paused, near its "
                f"memory limit of {workers[address]['memory_limit'] / 1e9:.2g} GB, and takes no "
                "work. Start it again with a larger --memory-limit."
            )
        self._paused = paused

    def _lost(self, error: BaseException) -> GrokopsError:
        return GrokopsError(
            f"lost the Dask scheduler {self._address}: {error}. Nothing stored is lost: "
            "run the same command to go on."
        )

    def submit(self, job: Job | Inspection) -> Future[Results]:
        outer: Future[Results] = Future()

        def relay(inner: Future[Results | str]) -> None:
            try:
                result = inner.result()
                if isinstance(result, str):  # an unfit worker joined late; `slots` will name it
                    raise GrokopsError(f"a Dask worker has {result}")
                outer.set_result(result)
            except BaseException as error:
                outer.set_exception(RuntimeError(repr(error)))

        self._executor.submit(self._work, build(), pickle.dumps(job)).add_done_callback(relay)
        return outer

    def lost_worker(self, error: BaseException) -> bool:
        """Return True, since a job is worth another try unless the cluster itself is at fault.

        Dask moves a dead worker's job by itself, so only other errors arrive here. Reading `slots`
        raises if the scheduler has gone or a worker is unfit.
        """
        _ = self.slots
        return True

    def close(self) -> None:
        self._client.close(timeout=2)
