"""Recovering weights and grok checks that were not stored, by training up to their steps again."""

import bisect
import dataclasses
import logging
import math
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

import numpy as np

from grokops.engines.choice import Arithmetic, Compute, choose_engine
from grokops.execution.pools import Pool, Results
from grokops.execution.scheduler import SEGMENT_SECONDS
from grokops.outcomes.checks import Checks
from grokops.outcomes.curve import Curve
from grokops.outcomes.scoring import grok_step, milestones, undecided_checks
from grokops.specs import limits
from grokops.specs.run import RunSpec
from grokops.storage.traces import read_trace
from grokops.tracking.stored_run import StoredRun
from grokops.training.jobs import Advance, Failure, Job, Segment, Watch
from grokops.updates.state import Arrays, State

log = logging.getLogger("grokops")


def _is_repeatable(arithmetic: Arithmetic | None) -> bool:
    return bool(arithmetic and arithmetic.engine in ("native", "torch"))  # GPUs are not bit-exact


def _still_exists(arithmetic: Arithmetic, spec: RunSpec) -> bool:
    """Return whether the same engine, at the same revision, would still train this run.

    torch's version is ignored. Another version may well round alike, and the replay will show it.
    """
    present = choose_engine(spec, Compute(threads=arithmetic.threads), arithmetic)
    return (present.engine, present.revision) == (arithmetic.engine, arithmetic.revision)


def can_replay(run: StoredRun, step: int) -> bool:
    """Return whether the run is local and repeatable at `step`, with a kept state before it."""
    repeatable = _is_repeatable(run.history.arithmetic_at(step))
    return repeatable and run.origin == "local" and run.kept_steps()[-1] < step


class Replay:
    """Trains a run again from the nearest kept state, one segment at a time.

    A step's weights are returned only after the replay has matched, bit for bit, a stored
    evaluation or state at that step or a later one.
    """

    def __init__(self, run: StoredRun, spec: RunSpec, steps: Iterable[int]) -> None:
        self.run, self.missing = run, sorted(set(steps))
        self.fault: str | None = None  # why the replay gave up on the missing steps
        self.state: State | None = None
        # The replay must be able to go as far as the run did, whatever the budget and criterion.
        endless = spec.grok.model_copy(update={"tail": "all"})
        self._spec = spec.model_copy(update={"steps": limits.STEPS, "grok": endless})
        if spec.model.loaded and (first := run.checkpoint(0)) and first.state:
            # A stored spec lacks the weights that the run began with, which a method may ask for.
            loaded = spec.model.loaded.model_copy(update={"arrays": dict(first.state.weights)})
            model = spec.model.model_copy(update={"loaded": loaded})
            self._spec = self._spec.model_copy(update={"model": model})
        self._unchecked: dict[int, Arrays] = {}
        self.checked = -1  # the last step at which the replay matched what is stored
        self.checks = Checks()  # the checks of the grok criterion made during the replay
        self.near: dict[int, State] = {}  # the states at which the criterion began to hold

    def job(self) -> Job | None:
        """Return the next job, or None if the replay is done or has given up."""
        if self.fault or not self.missing:
            return None
        run, every = self.run, self._spec.eval_every
        if not self._unchecked:
            self._skip_ahead()
        step = self.state.step if self.state else 0
        stretch = next((s for s in run.history.stretches if s.start <= step < s.end), None)
        if stretch is None or not _is_repeatable(stretch.arithmetic):
            self.fault = "it was trained on a GPU, which never repeats its bits"
        elif not _still_exists(stretch.arithmetic, self._spec):
            self.fault = f"the {stretch.arithmetic} trained it, and no longer trains such runs"
        elif self.state is None and self._spec.model.loaded and not self._spec.model.loaded.arrays:
            self.fault = "the weights that it started from were not kept"
        if self.fault or stretch is None:
            return None
        known = run.curve + Curve(checks=self.checks)
        goal = max([*self._unchecked, *self._in_reach(step)])
        segment = Segment(
            self._spec,
            self.state,
            milestones(known.until(step), self._spec) if self.state else Curve(),
            evaluated=self.state is not None,
            until=min(max(1, math.ceil(goal / every)) * every, stretch.end),
            begun=stretch.arithmetic,
            watch=Watch(self.missing),
        )
        return Job((segment,), Compute(threads=stretch.threads), SEGMENT_SECONDS)

    def _in_reach(self, step: int) -> list[int]:
        """Return the missing steps up to the next kept state. Later ones replay from there."""
        ahead = [kept for kept in self.run.kept_steps() if kept > max(step, self.missing[0])]
        return self.missing[: bisect.bisect_right(self.missing, min(ahead, default=limits.STEPS))]

    def _skip_ahead(self) -> None:
        reached = self.state.step if self.state else -1
        for step in self.run.kept_steps():
            found = self.run.checkpoint(step) if reached < step < self.missing[0] else None
            if found and found.state and found.state.optimizer:
                self.state = found.state
                return

    def accept(self, results: Results) -> dict[int, Arrays]:
        """Compare a segment with the stored run, and return the weights that it has confirmed."""
        (result,) = results
        if not isinstance(result, Advance):
            self.fault = f"its replay failed: {result.traceback.strip().splitlines()[-1]}"
            return {}
        begun = self.state.step if self.state else -1
        self.state, curve = result.state, self.run.curve
        stored = curve.where(curve["step"] > begun).until(self.state.step)
        kept = self.run.checkpoint(self.state.step)
        # Only losses and accuracies are compared. torch measures the other columns, and its
        # rounding may change even when that of training does not.
        measured = [key for key in stored.columns if key.endswith(("/loss", "/acc"))]
        pairs: list[tuple[Any, Any]] = [(result.curve[key], stored[key]) for key in measured]
        checked = int(stored["step"].max(initial=-1))
        if kept and kept.state:
            pairs += [(a, self.state.weights[name]) for name, a in kept.state.weights.items()]
            checked = self.state.step
        if not all(np.array_equal(*pair, equal_nan=True) for pair in pairs):
            self.fault = (
                "a replay here differs from its stored curve, as on another processor or with "
                "other code"
            )
            return {}
        self._unchecked |= result.trace
        self.checked = max(self.checked, checked)
        self.checks += result.curve.checks
        self.near |= {
            c.state.step: c.state for c in result.checkpoints if c.label in ("near", "grok")
        }
        found = {
            step: self._unchecked.pop(step) for step in list(self._unchecked) if step <= checked
        }
        self.missing = [step for step in self.missing if step not in found]
        if self.missing and (result.diverged or self.state.step >= self.run.history.step):
            self.fault = (
                "nothing is stored against which a replay of its last steps could be checked"
            )
        return found

    def finish(self, work: Callable[[Job], Results]) -> dict[int, Arrays]:
        found: dict[int, Arrays] = {}
        while job := self.job():
            found |= self.accept(work(job))
        return found


def replay_grok_step(run: StoredRun, spec: RunSpec, step: int, pool: Pool) -> bool:
    """Restore the grok step's checkpoint by a replay, and return whether that worked.

    This is needed when the checkpoint is damaged, or another criterion has moved the grok step.
    """

    def work(job: Job) -> Results:
        future = pool.submit(job)
        return [Failure(repr(future.exception()))] if future.exception() else future.result()

    if not can_replay(run, step):
        return False
    log.info(f"Replaying {run.name} for its weights at step {step:,}.")
    replay = Replay(run, spec, [step])
    if not (weights := replay.finish(work)):
        return False
    run.add_checkpoint("grok", replay.near.get(step) or State(step, weights[step]))
    return True


def replay_checks(run: StoredRun, spec: RunSpec) -> Generator[Job, Results, str | None]:
    """Replay a run that was trained under another grok criterion, to make the checks it lacks.

    Return None on success, and otherwise the reason why some checks are still missing.
    """

    def lacking() -> set[int]:
        sound = run.history.step - 1 if run.history.diverged else run.history.step
        return set().union(*undecided_checks(run.curve, spec, sound))

    replay = Replay(run, spec, lacking() - set(run.curve["step"].tolist()))
    while job := replay.job():
        if replay.accept((yield job)):
            latest, checks = run.load(), replay.checks
            checked = Curve(checks=checks.where(checks.steps <= replay.checked))
            run.save(dataclasses.replace(latest, curve=latest.curve + checked))
            replay.missing = sorted(lacking().intersection(replay.missing))
    step = grok_step(run.curve, spec)
    if step is not None and step in replay.near:
        run.add_checkpoint("grok", replay.near[step])
    return (replay.fault or "its replay left some undecided") if lacking() else None


def kept_weights(run: StoredRun, steps: set[int]) -> Iterator[dict[int, Arrays]]:
    """Yield the weights that checkpoints and the trace hold for `steps`, a few at a time.

    No step is yielded twice.
    """
    left = set(steps)
    for step in left.intersection(run.kept_steps()):
        if (found := run.checkpoint(step)) and found.state:
            left.remove(step)
            yield {step: found.state.weights}
    for weights in read_trace(run, left):
        left -= weights.keys()
        yield weights
