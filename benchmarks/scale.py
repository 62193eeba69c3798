"""How time and memory grow with the number of examples, and with the number of runs."""

from benchmarks.cases import NETWORKS, Case
from benchmarks.measuring import Cost, command, rounded, row, run, scratch, start_table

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


def more_examples() -> None:
    start_table(
        "Ten times the examples",
        "Each cell has the CPU time for a step, and the peak memory of the largest process of "
        "`grokops run`. Modulus 307 has ten times the examples of 97, and three times the classes.",
        *("Case", "Engine", "Modulus 97", "Modulus 307"),
    )
    name = "transformer-div"
    with scratch() as store:
        for engine in ("native", "torch"):
            case = Case(50, f"{NETWORKS[name].words} --engine {engine}")
            costs = (run(case, store, f"task.modulus={modulus}") for modulus in (97, 307))
            cells = (f"{rounded(cost.step_ms)} ms, {cost.megabytes:,.0f} MB" for cost in costs)
            row(f"`{name}`", engine, *cells)


def _cell(cost: Cost) -> str:
    return f"{rounded(cost.seconds)} s, {cost.megabytes:,.0f} MB"


def more_runs(sizes: tuple[int, ...] = (70, 700)) -> None:
    start_table(
        "Start-up, and ten times the runs",
        "One study of runs that train for an instant is grown, and `study` trains only the runs "
        "added. Each cell has a command's wall time, and the peak memory of its largest process.",
        *("Runs in the store", "`run steps=1`", "`study`", "`status`", "`report`"),
    )
    with scratch() as folder:
        file, store, one_step = folder / "many.toml", folder / "store", Case(1, "")
        row("No store yet", _cell(run(one_step, store)), "", "", "")
        row("1", _cell(run(one_step, store)), "", "", "")
        for runs in sizes:
            file.write_text(STUDY.format(ramps=list(range(runs // 10 - 1))))
            where = (file, "--store", store)
            costs = [command("study", *where), command("status", *where)]
            costs.append(command("report", *where, "--out", folder / "report"))
            row(f"{runs:,}", *map(_cell, (run(one_step, store), *costs)))
