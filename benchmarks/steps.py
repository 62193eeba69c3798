"""The time of a training step: beside the peers, with a user's own idea, and on two threads."""

from collections.abc import Mapping

import loky

from benchmarks import peers
from benchmarks.cases import NETWORKS, Case
from benchmarks.measuring import rounded, row, run, scratch, start_table
from grokops.specs.files import resolve_run
from grokops.training import worker

ROUNDS = 4  # of the peers, both before and after our run, since a machine's speed drifts


def beside_peers(cases: Mapping[str, Case]) -> None:
    start_table(
        "A step",
        "These are milliseconds of CPU time on one core. Ours is the `train_seconds` that "
        "`grokops run` reports, divided by the steps, so it includes the evaluations. The peers "
        "only train. The last column sets ours against the fastest of them.",
        *("Case", *peers.NAMES, "Ours", "Engine", "Times as fast"),
    )
    # The peers get the settings of the allocator that our workers get.
    pool = loky.ProcessPoolExecutor(1, env=worker.environment(), initializer=peers.start_process)
    with pool, scratch() as store:
        for name, case in cases.items():
            pool.submit(peers.prepare, resolve_run(case.document(), {})).result()
            before = pool.submit(peers.take_turns, ROUNDS).result()
            ours = run(case, store)
            theirs = peers.medians(before + pool.submit(peers.take_turns, ROUNDS).result())
            gain = rounded(min(theirs) / ours.step_ms)
            row(f"`{name}`", *theirs, ours.step_ms, ours.document["engine"], f"**{gain}**")


def beside_built_in(cases: Mapping[str, Case]) -> None:
    start_table(
        "Your own idea",
        "Each case changes one thing in the first, which is the paper's Transformer without "
        "GeomDR. The times are CPU time on one core, as `grokops run` reports it.",
        *("Case", "ms a step", "Engine", "Times as long"),
    )
    first = "transformer-div-baseline"
    with scratch() as store:
        built_in = run(NETWORKS[first], store)
        for name in (first, *cases):
            cost = run(cases[name], store) if name in cases else built_in
            row(f"`{name}`", cost.step_ms, cost.document["engine"], cost.step_ms / built_in.step_ms)


def two_threads() -> None:
    start_table(
        "Two threads",
        "These are milliseconds of wall time for a step: the whole of a `grokops run --threads N`, "
        "less that of a one-step run, divided by the further steps.",
        *("Case", "One thread", "Two threads", "Engine", "Times as fast"),
    )
    # A run that grokked would also spend seconds on registering its model.
    never_groks = "grok.hold=1000000"
    with scratch() as store:
        run(Case(1, ""), store)  # creates the database
        for name, steps in {"transformer-div": 1500, "mlp-add": 600, "nanda": 250}.items():
            times = []
            for threads in (1, 2):
                short, long = (
                    run(Case(budget, NETWORKS[name].words), store, never_groks, threads=threads)
                    for budget in (1, 1 + steps)
                )
                times.append(1e3 * (long.seconds - short.seconds) / steps)
            row(f"`{name}`", *times, long.document["engine"], times[0] / times[1])
