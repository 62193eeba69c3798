"""`python -m benchmarks [NAME ...]` prints the parts or the cases that are named, or everything."""

import importlib
import subprocess
import sys

from benchmarks import overhead, scale, steps, storage
from benchmarks.cases import IDEAS, NETWORKS

PARTS = {
    "peers": lambda: steps.beside_peers(NETWORKS),
    "ideas": lambda: steps.beside_built_in(IDEAS),
    "threads": steps.two_threads,
    "examples": scale.more_examples,
    "runs": scale.more_runs,
    "overhead": overhead.of_a_study,
    "storage": storage.evaluations_and_traces,
    "gpu": lambda: importlib.import_module("benchmarks.gpu").main(),
}


def main(names: list[str]) -> None:
    known = [*PARTS, *NETWORKS, *IDEAS]
    if unknown := [name for name in names if name not in known]:
        sys.exit(f"There is no benchmark {unknown[0]!r}. The parts and cases: {', '.join(known)}")
    for table, cases in ((steps.beside_peers, NETWORKS), (steps.beside_built_in, IDEAS)):
        if chosen := {name: case for name, case in cases.items() if name in names}:
            table(chosen)
    for name, part in PARTS.items():
        if names == [name]:
            part()
        elif name in names or not names:
            # A command's peak memory starts at its parent's, so each part gets a fresh process.
            subprocess.run([sys.executable, "-m", "benchmarks", name], check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
