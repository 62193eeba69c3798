"""Running the `grokops` command as a user does, and printing what it cost as Markdown."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import loky

from benchmarks.cases import ROOT, Case

_replicas = itertools.count(1)


@dataclass(frozen=True)
class Cost:
    """What one command took, together with its workers."""

    seconds: float
    cpu_seconds: float
    megabytes: float  # the peak of its largest process
    document: dict[str, Any]  # what it printed

    @property
    def step_ms(self) -> float:
        """A run's CPU time for a step, as the run reports it. This includes its evaluations."""
        return 1e3 * self.document["train_seconds"] / self.document["steps"]


def command(*words: object) -> Cost:
    line = [sys.executable, "-m", "grokops", *map(str, words), "--json"]
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        with subprocess.Popen(line, cwd=ROOT, stdout=out, stderr=errors) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        if status:
            errors.seek(0)
            sys.exit(f"{' '.join(line)} failed:\n{errors.read()}")
        out.seek(0)
        cpu_seconds = usage.ru_utime + usage.ru_stime
        return Cost(seconds, cpu_seconds, usage.ru_maxrss / 1024, json.load(out))


def run(case: Case, store: Path, *words: str, threads: int = 1) -> Cost:
    """Train the case to its budget. As a new replica, it reuses nothing that the store holds."""
    settings = [f"steps={case.steps}", "grok.tail=all", f"replica={next(_replicas)}", *words]
    return command("run", *case.words.split(), *settings, "--threads", threads, "--store", store)


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def in_new_process[T](function: Callable[..., T], *arguments: object) -> T:
    """Keep this process small, since a command's peak memory starts at its parent's."""
    with loky.ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def rounded(value: float) -> str:
    """Return two significant digits, or the whole number if it has more."""
    return f"{value:,.0f}" if abs(value) >= 9.95 else f"{value:#.2g}"


def start_table(title: str, explanation: str, *columns: str) -> None:
    print(f"\n## {title}\n\n{textwrap.fill(explanation, 140, break_on_hyphens=False)}\n")
    row(*columns)
    print("|---|" + "--:|" * (len(columns) - 1))


def row(*cells: str | float) -> None:
    texts = (cell if isinstance(cell, str) else rounded(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)
