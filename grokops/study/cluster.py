"""Jobs on a Dask cluster. Workers need grokops, but no shared disk and no tracking server."""

import logging
import pickle
from collections.abc import Callable
from concurrent.futures import Future

from grokops.errors import GrokopsError, InputError
from grokops.study.pools import Results
from grokops.training.messages import Job
from grokops.version import VERSION

log = logging.getLogger("grokops")


def _checked_work() -> Callable[[str, bytes | None], Results | str]:
    # Nested, so that it travels as code; and the job travels as bytes. Both then reach a worker
    # whose grokops is another version, or missing, which can say so in place of crashing.
    def grokops_segment(expected: str, job: bytes | None) -> "Results | str":
        try:
            from grokops.version import VERSION as found
        except ImportError:
            return "no grokops"
        if found != expected:
            return f"grokops {found}"
        from grokops.training.worker import work

        return work(pickle.loads(job)) if job else []

    return grokops_segment


class DaskPool:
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
        except OSError as error:
            raise self._lost(error) from None
        return sum(threads.values())

    def _check(self, workers: list[str]) -> None:
        if not workers:
            return
        answers = self._client.run(self._work, VERSION, None, workers=workers, on_error="ignore")
        for address, answer in answers.items():
            if isinstance(answer, str):
                about = self._client.scheduler_info(n_workers=-1)["workers"].get(address, {})
                raise InputError(
                    f"the Dask worker {about.get('name', '')} at {address} has {answer}, "
                    f"but this is grokops {VERSION}; install the same version there"
                )
            self._checked.add(address)

    def _lost(self, error: BaseException) -> GrokopsError:
        return GrokopsError(
            f"lost the Dask scheduler {self._address}: {error}. Nothing stored is lost: "
            "run the same command to go on."
        )

    def submit(self, job: Job) -> Future[Results]:
        outer: Future[Results] = Future()

        def relay(inner: Future[Results | str]) -> None:
            try:
                result = inner.result()
                if isinstance(result, str):  # a late worker, which `slots` is about to name
                    raise GrokopsError(f"a Dask worker has {result}")
                outer.set_result(result)
            except BaseException as error:
                outer.set_exception(RuntimeError(repr(error)))

        self._executor.submit(self._work, VERSION, pickle.dumps(job)).add_done_callback(relay)
        return outer

    def lost_worker(self, error: BaseException) -> bool:
        """Dask itself moves a dead worker's job. What is left is worth another try, unless the
        scheduler has gone or a worker is unfit, for which `slots` raises."""
        return self.slots >= 0

    def close(self) -> None:
        self._client.close(timeout=2)
