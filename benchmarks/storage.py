"""What an evaluation takes on disk, and what it takes to read one step of a long trace."""

import time
from pathlib import Path

import grokops
from benchmarks.cases import GEOMDR, Case
from benchmarks.measuring import in_new_process, rounded, row, run, scratch, start_table

SMALL_TASK = f"task.modulus=11 {GEOMDR}"
TRACED = f"{SMALL_TASK} model.width=8 model.feedforward=16 trace.every=1"


def _store_bytes(case: Case, eval_every: int) -> int:
    with scratch() as store:
        run(case, store, f"eval_every={eval_every}")
        return sum(file.stat().st_size for file in store.rglob("*") if file.is_file())


def _peak_megabytes() -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def _read_step(run_id: str, store: Path, step: int) -> tuple[float, float]:
    """Return the seconds that reading a step takes, and how far it raises the peak memory."""
    result = grokops.load_run(run_id, store)
    result.model("last")  # loads the libraries, and reads only a checkpoint
    memory, began = _peak_megabytes(), time.perf_counter()
    result.model(step)
    return time.perf_counter() - began, _peak_megabytes() - memory


def evaluations_and_traces(evaluations: int = 2000, points: int = 20_000) -> None:
    start_table(
        "The store",
        f"The first figure is the difference between two stores, of which one has {evaluations:,} "
        "more evaluations of the paper's Transformer. The trace is of a Transformer of width 8.",
        *("What", "Measured"),
    )
    case = Case(2 * evaluations, SMALL_TASK)
    added = _store_bytes(case, eval_every=1) - _store_bytes(case, eval_every=2)
    row("An evaluation on disk", f"{added / evaluations:,.0f} bytes")
    with scratch() as store:
        run_id = run(Case(points, TRACED), store).document["run_id"]
        seconds, megabytes = in_new_process(_read_step, run_id, store, points // 2 + 1)
    reading = f"{rounded(seconds)} s, {megabytes:,.0f} MB more at the peak"
    row(f"`result.model(step)` from a trace of {points:,} steps", reading)
