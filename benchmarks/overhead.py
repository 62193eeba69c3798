"""What a study costs beside its training, at the paper's size, and how it scales to two workers."""

import signal
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Any

import loky

import grokops
from grokops.training import worker
from grokops.training.jobs import Job
from grokops.updates.layout import initial_state

STUDY = """
seeds = [0, 1]
run.steps = 3000
[[stages]]
name = "only"
set.regularizer.start = 0
"""
PAPER_RUNS, PAPER_STEPS = 70, 4_000_000
GROKOPS = [sys.executable, "-m", "grokops"]


def timed_work(job: Job) -> tuple[Any, float]:
    import grokops.training.segments  # noqa: F401 (loading torch is start-up, not a segment's cost)

    began = time.process_time()
    return worker.work(job), time.process_time() - began


class Meter(Executor):
    """Worker processes that note, as each job ends, the clocks and the work done so far."""

    def __init__(self, workers: int) -> None:
        self.pool = loky.ProcessPoolExecutor(workers, env=worker.environment())
        self.marks: list[dict[str, float]] = []

    def submit(self, function: Any, job: Job) -> Future[Any]:  # type: ignore[override]
        outer: Future[Any] = Future()
        submitted = time.perf_counter()

        def note(inner: Future[Any]) -> None:
            (result,), cpu = inner.result()
            before = job.segments[0].state
            steps = result.state.step - (before.step if before else 0)
            clocks = {"wall": time.perf_counter(), "coordinator": time.process_time()}
            work = {"steps": steps, "engine": result.seconds, "worker": cpu}
            self.marks.append(clocks | work | {"submitted": submitted})
            outer.set_result([result])

        self.pool.submit(timed_work, job).add_done_callback(note)
        return outer


def metered_study(folder: Path, workers: int) -> dict[str, float]:
    """Totals from the end of the workers' first, cold jobs to the end of the last."""
    meter, began = Meter(workers), time.process_time()
    store = tempfile.mkdtemp(dir=folder)
    grokops.run_study(folder / "bench.toml", store, executor=meter, workers=workers)
    meter.pool.shutdown()
    warm, marks = meter.marks[workers - 1], meter.marks[workers:]
    totals = {key: sum(mark[key] for mark in marks) for key in ("steps", "engine", "worker")}
    # The rate counts until a worker has nothing left to do, which in so short a study is soon.
    start, end = min(mark["submitted"] for mark in marks), marks[-workers]["wall"]
    shares = (min(1, (end - m["submitted"]) / (m["wall"] - m["submitted"])) for m in marks)
    steps = sum(share * mark["steps"] for share, mark in zip(shares, marks, strict=True))
    totals["rate"] = steps / (end - start)
    totals["coordinator"] = marks[-1]["coordinator"] - warm["coordinator"]
    return totals | {"once": time.process_time() - began - totals["coordinator"]}


def export_seconds() -> tuple[float, float]:
    """The first model of a study, and each later one."""
    from grokops.tracking.packaging import package_model

    spec, times = grokops.RunSpec(), []
    for _ in range(4):
        began = time.process_time()
        package_model(spec, initial_state(spec).weights)
        times.append(time.process_time() - began)
    return times[0], statistics.median(times[1:])


def stop_seconds(folder: Path, number: signal.Signals) -> float:
    line = [*GROKOPS, "study", "transformer-div", "--store", str(folder / "stopped")]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        next(line for line in process.stderr if "runs done" in line)
        time.sleep(6)
        began = time.perf_counter()
        process.send_signal(number)
        process.wait()
        return time.perf_counter() - began


def help_seconds() -> float:
    began = time.perf_counter()
    subprocess.run([*GROKOPS, "--help"], check=True, capture_output=True)
    return time.perf_counter() - began


def main() -> None:
    print(f"\ngrokops --help: {statistics.median(help_seconds() for _ in range(7)):.2f} s")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "bench.toml").write_text(STUDY)
        rounds = [(metered_study(folder, 1), metered_study(folder, 2)) for _ in range(3)]
        for number in (signal.SIGINT, signal.SIGTERM):
            print(f"{number.name} stops a study in {stop_seconds(folder, number):.1f} s")
    for one, two in rounds:
        gain = two["rate"] / one["rate"]
        print(f"one worker {one['rate']:.0f} steps/s, two {two['rate']:.0f}: {gain:.2f}×")
    one, two = rounds[0]  # only the first pays for loading the libraries
    running = (two["coordinator"] + two["worker"]) / two["engine"] - 1
    first, later = export_seconds()
    print(f"while training: {running:.2%} on top of the engine's CPU time")
    print(f"once: {one['once']:.0f} s of start-up and report, {first:.1f} s for the first model")
    print(f"each further model: {later:.2f} s")
    training = PAPER_STEPS * two["engine"] / two["steps"]
    extra = running * training + one["once"] + first + PAPER_RUNS * later
    share = extra / (training + extra)
    print(f"so for {PAPER_RUNS} runs of {PAPER_STEPS:,} steps in all: {share:.2%} of the CPU time")
