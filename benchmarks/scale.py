"""How time and memory grow with the examples, with the steps and with the number of runs."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import loky

from benchmarks.cases import ON
from grokops import RunSpec
from grokops.engines.choice import Compute, EngineName
from grokops.specs.overrides import Document
from grokops.specs.study import StageSpec
from grokops.study.search import Search
from grokops.training import worker
from grokops.training.jobs import Advance, Job, Segment

WORKERS: list[tuple[str, int, EngineName]] = [
    ("transformer", 97, "native"),
    ("transformer", 307, "native"),
    ("transformer", 97, "torch"),
    ("transformer", 307, "torch"),
    ("mlp", 97, "native"),
    ("mlp", 307, "native"),
    ("mlp", 97, "torch"),
    ("mlp", 307, "torch"),
]
# Runs that train for an instant, so that what is timed is all that surrounds training.
STUDY = """
name = "many"
seeds = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
run = {{ steps = 20, eval_every = 2, task.modulus = 11 }}
[[stages]]
name = "only"
set.regularizer.start = 10
grid.regularizer.ramp = {ramps}
"""


def peak_megabytes() -> float:
    """Of this process since it began its program; `ru_maxrss` would count its parent's too."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def segments(spec: RunSpec, engine: EngineName, count: int) -> tuple[float, list[float]]:
    """Seconds a step, and the peak memory after each of `count` segments."""
    state, peaks = None, []
    for _ in range(count):
        segment = Segment(spec, state, evaluated=state is not None)
        (result,) = worker.work(Job((segment,), Compute(engine), seconds=1))
        assert isinstance(result, Advance), result
        pace = result.seconds / (result.state.step - (state.step if state else 0))
        state = result.state
        peaks.append(peak_megabytes())
    return pace, peaks


def measure_worker(
    title: str, document: dict[str, object], engine: EngineName, count: int = 2
) -> None:
    spec = RunSpec.model_validate(document | {"regularizer": ON})
    with loky.ProcessPoolExecutor(1, env=worker.environment()) as pool:
        pace, peaks = pool.submit(segments, spec, engine, count).result()
    growth = f" after 2 segments, {peaks[-1]:.0f} MB after {count}" * (count > 2)
    print(
        f"  {title:22} {engine:7} {pace * 1e3:7.1f} ms a step, {peaks[1]:4.0f} MB{growth}",
        flush=True,
    )


def cost(*words: object) -> str:
    began = time.perf_counter()
    line = [sys.executable, "-m", "grokops", *map(str, words)]
    process = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, line
    return f"{words[0]} {time.perf_counter() - began:5.1f} s, {usage.ru_maxrss / 1024:3.0f} MB"


def main() -> None:
    print("\nA worker, GeomDR on")
    measure_worker("transformer div 97", {}, "native", count=20)
    for kind, modulus, engine in WORKERS[1:]:
        document: dict[str, object] = {"model": {"kind": kind}, "task": {"modulus": modulus}}
        measure_worker(f"{kind} div {modulus}", document, engine)
    for kind, engine in dict.fromkeys((kind, engine) for kind, _, engine in WORKERS):
        measure_worker(f"{kind} perm", {"model": {"kind": kind}, "task": {"name": "perm"}}, engine)
    # A child's peak memory starts at its parent's, so the commands get a small, new parent.
    with loky.ProcessPoolExecutor(1) as pool:
        pool.submit(grow_study).result()
    grow_search()


def grow_search() -> None:
    print("\nTPE over two keys, in batches of four")
    ranges = {
        "regularizer.lambda_max": {"low": 0.01, "high": 10, "log": True},
        "regularizer.start": {"low": 0, "high": 10_000},
    }
    example = RunSpec.model_validate({"regularizer": ON})
    for trials in (100, 1000):
        stage = StageSpec(name="search", ranges=ranges, trials=trials)
        points: list[Document] = []
        seconds = []
        for _ in range(2):  # the second time from the record of the first, as after a resume
            began, search = time.perf_counter(), Search(stage, example, points)
            points, values = [], list[float | None]()
            while len(points) < trials:
                points += (batch := search.after(values))
                values += [sum(point.values()) for point in batch]
            seconds.append(time.perf_counter() - began)
        print(f"  {trials:5} trials: proposing all {seconds[0]:.2f} s; resuming {seconds[1]:.4f} s")


def grow_study() -> None:
    print("\nOne study, grown to more and more runs (`study` trains only those added)")
    with tempfile.TemporaryDirectory() as name:
        file, store = Path(name, "many.toml"), Path(name, "store")
        for runs in (70, 700, 1200):
            file.write_text(STUDY.format(ramps=list(range(runs // 10 - 1))))
            where = (file, "--store", store)
            costs = [cost("study", *where), cost("status", *where)]
            costs.append(cost("report", *where, "--out", Path(name, "report")))
            print(f"  {runs:5} runs: {'; '.join(costs)}", flush=True)
