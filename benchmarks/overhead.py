"""What a study at the paper's size costs beside its training."""

from pathlib import Path

import grokops
from benchmarks.measuring import command, in_new_process, rounded, row, scratch, start_table

STUDY = """
seeds = [0, 1]
run.grok.tail = "all"
[[stages]]
name = "only"
set.regularizer.start = 0
"""


def _train_seconds(store: Path) -> float:
    results = (grokops.load_run(run_id, store) for run_id in grokops.runs(store)["run_id"])
    return sum(result.to_dict()["train_seconds"] for result in results)


def of_a_study(steps: int = 2500) -> None:
    start_table(
        "Around the steps",
        "A study of four runs of the paper's Transformer on two workers is timed with two budgets. "
        "The short one shows what a study costs once, and their difference what it costs while it "
        "trains.",
        *("What", "Measured"),
    )
    totals = []
    for budget in (1, steps):
        with scratch() as folder:
            file, store = folder / "bench.toml", folder / "store"
            file.write_text(STUDY)
            cost = command("study", file, f"run.steps={budget}", "--workers", 2, "--store", store)
            totals.append((cost.seconds, cost.cpu_seconds, in_new_process(_train_seconds, store)))
    wall, cpu, training = (long - short for short, long in zip(*totals, strict=True))
    row("Start-up and report", f"{rounded(totals[0][0])} s")
    row("CPU time on top of the training's own", f"{cpu / training - 1:.0%}")
    row("Cores kept training, of two", f"{training / wall:.2f}")
