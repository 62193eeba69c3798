"""What a trace every 100 steps adds to the wall time of a native run."""

import statistics
import tempfile
import time

import loky

import grokops
from grokops.training import worker

ROUNDS, STEPS = 5, 1000


def main() -> None:
    pool = loky.ProcessPoolExecutor(1, env=worker.environment())
    with tempfile.TemporaryDirectory() as store, pool:

        def seconds(replica: int, every: int | None) -> float:
            began = time.perf_counter()
            spec = {"steps": STEPS, "replica": replica, "trace": {"every": every}}
            grokops.run(spec, store, executor=pool)
            return time.perf_counter() - began

        seconds(0, None)  # start-up
        ratios = [seconds(2 * i + 1, 100) / seconds(2 * i + 2, None) for i in range(ROUNDS)]
    spread = f"{min(ratios):.3f} to {max(ratios):.3f}"
    print(f"\nA traced run takes {statistics.median(ratios):.3f} times as long ({spread})")
