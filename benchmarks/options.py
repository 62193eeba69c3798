"""What the paper's grok criterion adds to a baseline, and what a sample takes off GeomDR."""

import statistics
from collections.abc import Mapping

from benchmarks.cases import CASES
from grokops import RunSpec
from grokops.engines.native.engine import NativeEngine
from grokops.specs.files import resolve_run
from grokops.training.jobs import Advance, Job, Segment
from grokops.training.segments import advance
from grokops.updates.state import State

# The turns are short, since a shared machine's speed drifts by more than these differences.
ROUNDS, STEPS, MEMORISED = 100, 10, 1000


def milliseconds(specs: Mapping[str, RunSpec], state: State) -> dict[str, float]:
    """Return each spec's CPU time for a step, with the checks. The specs take turns."""

    def turn(spec: RunSpec) -> float:
        segment = Segment(spec, state, evaluated=True, until=state.step + STEPS)
        (result,) = advance(Job((segment,)))
        assert isinstance(result, Advance), result
        return 1e3 * result.seconds / STEPS

    rounds = [{name: turn(spec) for name, spec in specs.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(times[name] for times in rounds) for name in specs}


def main() -> None:
    for case in ("transformer-div", "mlp-add"):
        variants = {
            "crossing": {"regularizer": None, "grok.threshold": 0.99},
            "criterion": {"regularizer": None},
            "whole": {},
            "sample": {"regularizer.sample": 0.1},
        }
        specs = {name: resolve_run(CASES[case], changes) for name, changes in variants.items()}
        engine = NativeEngine(specs["criterion"], None)
        engine.train(MEMORISED)
        ms = milliseconds(specs, engine.state())
        base = ms["criterion"]
        print(f"\n{case}, in ms a step")
        print(
            f"  baseline: {ms['crossing']:.2f} under a plain crossing, {base:.2f} under the", end=""
        )
        print(f" paper's criterion ({base / ms['crossing'] - 1:+.1%})")
        saved = (ms["whole"] - ms["sample"]) / (ms["whole"] - base)
        print(f"  GeomDR: {ms['whole']:.2f}, and {ms['sample']:.2f} on a 10% sample,", end="")
        print(f" which takes {saved:.0%} off its cost", flush=True)
