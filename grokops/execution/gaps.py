"""The steps that a run's trace and its probes' readings still lack."""

from dataclasses import dataclass

import numpy as np

from grokops.execution.wants import Scored
from grokops.outcomes import CROSSING, Curve
from grokops.probes.readings import Readings
from grokops.specs.grok import GrokSpec
from grokops.specs.watching import ProbeSpec
from grokops.tracking.probed import readings_of
from grokops.tracking.runs import StoredRun
from grokops.tracking.traces import traced_steps


def landmarks(scored: Scored) -> dict[str, int]:
    """The steps at which a run is portrayed, of those that it reached."""
    outcome = scored.outcome
    steps = {
        "initialisation": 0,
        "memorisation": outcome.memorize_step,
        "collapse": outcome.collapse_step,
        "grok": outcome.grok_step,
    }
    return {name: step for name, step in steps.items() if step is not None}


@dataclass(frozen=True)
class Gaps:
    untraced: set[int]
    probed: set[int]  # where each probe is to be measured
    final: int  # the step whose weights stand for what the run has learnt
    known: dict[str, Readings]
    own_model: bool

    @classmethod
    def of(cls, scored: Scored, run: StoredRun) -> Gaps:
        spec, every = scored.target.spec, scored.target.spec.trace.every
        # A run that diverged has no sound weights beyond its last evaluation.
        sound = int(run.curve["step"][-1]) if run.history.diverged else run.history.step
        end = min(scored.outcome.steps, sound)
        grid = set(range(0, end + 1, every or spec.eval_every))
        return cls(
            untraced=grid - traced_steps(run) if every else set(),
            probed=grid | {*landmarks(scored).values(), end},
            # Readings belong to the run, so a smaller budget does not change these weights.
            final=last_outside_a_crash(run.curve, spec.grok, sound),
            known=readings_of(run) if spec.probes else {},
            own_model=not spec.model.built_in,
        )

    def unread(self, probe: ProbeSpec, final: int | None) -> set[int]:
        """Return the steps to measure, if the probe is measured against the weights of `final`."""
        readings = self.known.get(probe.short_name)
        if readings is None:
            return set(self.probed)
        wanted = (probe.version(self.own_model), final if probe.needs_last_weights else None)
        if (readings.version, readings.final) != wanted:  # all that is replaced is measured again
            return self.probed.union(readings.rows)
        return self.probed.difference(readings.rows) | readings.failed


def last_outside_a_crash(curve: Curve, grok: GrokSpec, end: int) -> int:
    """`end`, unless an accuracy that the run had reached has fallen away by then."""
    curve = curve.until(end)
    sound = np.ones(len(curve), bool)
    for key, threshold in (("train/acc", grok.memorized_at), ("test/acc", grok.test_threshold)):
        if (curve[key][sound] >= min(threshold, CROSSING)).any():
            sound &= curve[key] >= min(grok.relapse_below, threshold)
    return end if sound[-1] else int(curve["step"][sound][-1])


def steps_to_replay(scored: Scored, steps_left: int) -> int:
    """About how many are trained again to fill its gaps, once it has gone `steps_left` further."""
    spec, run = scored.target.spec, scored.run
    if not (spec.trace.every or spec.probes):
        return 0
    reached = scored.outcome.steps
    if steps_left and not spec.trace.every and any(p.needs_last_weights for p in spec.probes):
        return reached + steps_left
    if not (run and run.curve):
        return 0
    gaps = Gaps.of(scored, run)
    unread = set().union(*(gaps.unread(probe, gaps.final) for probe in spec.probes))
    missing = (gaps.untraced | unread - traced_steps(run)).difference(run.kept_steps())
    return min(reached, len(missing) * (spec.trace.every or spec.eval_every))
