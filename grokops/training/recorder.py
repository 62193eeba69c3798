"""Recording a run during a segment: its rows, its checkpoints, its trace and where it stops."""

import bisect
import dataclasses
import math

import numpy as np

from grokops.engines.base import Engine
from grokops.engines.choice import Arithmetic
from grokops.outcomes.curve import Curve, Ending
from grokops.outcomes.scoring import (
    collapse_step,
    end_step,
    grok_step,
    judged_splits,
    memorize_step,
    milestones,
)
from grokops.probes.readings import Readings
from grokops.specs.method import MethodSpec, method_column
from grokops.specs.run import RunSpec, penalised_layers
from grokops.training.checker import Checker, Row, Scores
from grokops.training.jobs import Advance, Checkpoint, Inspection, Segment
from grokops.training.probing import inspect_weights
from grokops.updates.periods import applied, firings, in_force
from grokops.updates.schedules import strength
from grokops.updates.state import Arrays

_TRACE_BYTES = 2**27  # a segment is cut short once its trace is larger than this


class Recorder:
    """Follows one run through a segment: its rows, its checkpoints and where it must stop."""

    def __init__(self, segment: Segment, run: int) -> None:
        self.segment, self.spec, self.run = segment, segment.spec, run
        self.step = segment.state.step if segment.state else 0
        self.keep = dict.fromkeys(segment.keep, "fork")
        self.keep |= {method.start: "start" for method in self.spec.named_methods.values()}
        self.rows: list[Row] = []
        self.spectra: dict[int, np.ndarray] = {}
        self.checkpoints: list[Checkpoint] = []
        self.endings: tuple[Ending, ...] = ()
        self.diverged = False
        self.trace: dict[int, Arrays] = {}
        self._trace_bytes = 0
        self.readings: dict[str, Readings] = {}
        self._to_probe: dict[int, Arrays] = {}
        self._unseen = not segment.evaluated  # False if an earlier segment recorded this step
        self._checker = Checker(self.spec, run)
        # The state at the start of the current streak of met checks, which may be the grok step.
        self._near: Checkpoint | None = None
        self._learn(segment.milestones)

    def _learn(self, curve: Curve) -> None:
        """Update the milestones, the end step and the splits yet to meet the criterion."""
        spec = self.spec
        self.milestones = milestones(curve, spec)
        self.end = end_step(self.milestones, spec)
        held = self.milestones.all_checks.first_held
        self._unmet = [split for split in judged_splits(spec) if held(spec.grok, split) is None]

    def period(self, step: int) -> RunSpec:
        return in_force(self.spec, self.milestones, step)

    @property
    def is_changing(self) -> bool:
        """Whether a change fires at this step."""
        return self.step in firings(self.spec, self.milestones).values()

    @property
    def is_at_row(self) -> bool:
        return self.step % self.spec.eval_every == 0

    @property
    def limit(self) -> int:
        return self.end if self.segment.until is None else min(self.end, self.segment.until)

    @property
    def stopped(self) -> bool:
        return self.diverged or self.step >= self.limit or self._trace_bytes > _TRACE_BYTES

    def next_stop(self) -> int:
        """Return the next step at which there is something to check, record or change."""
        spacings = [self.spec.eval_every, *([self.spec.grok.every] if self._unmet else [])]
        watch = self.segment.watch
        stops = [*self.keep, *firings(self.spec, self.milestones).values()]
        stops += [(self.step // every + 1) * every for every in spacings]
        for steps in (watch.weights_at, watch.probes_at):
            stops += steps[bisect.bisect_right(steps, self.step) :][:1]
        return min(self.limit, *(step for step in stops if step > self.step))

    def moved(self, steps: int) -> None:
        self.step += steps
        self._unseen = True

    def record(self, scores: Scores, seconds: float) -> None:
        """Record whatever is due at this step: a check, a row, checkpoints or the weights."""
        is_row = self._unseen and self.is_at_row
        if is_row:
            self.diverged = not all(map(math.isfinite, scores.measures[self.run][0].values()))
            if self.diverged:
                return
        if self._unseen and self._unmet and self.step % self.spec.grok.every == 0:
            self._check(scores, seconds)
        labels = self._add_row(scores, seconds) if is_row else []
        if not is_row and self.step == self.end:
            row = scores.measures[self.run][0]
            self.diverged = not math.isfinite(row["weight_norm"])
            self.endings = (Ending(self.step, row["train/acc"], row["test/acc"]),)
        if self.step in self.keep:
            labels.append(self.keep[self.step])
        if self.is_changing:
            labels.append("change")
        if labels:  # a fork from here may grok at the `near` step, even if this run does not
            self._keep_near()
        watch = self.segment.watch
        watched = self._unseen and (self.step in watch.weights_at or self.step in watch.probes_at)
        if labels or watched:
            state = scores.engine.state(self.run)
            self.checkpoints += [Checkpoint(label, state, seconds) for label in labels]
        if watched and self.step in watch.weights_at:
            self.trace[self.step] = state.weights
            self._trace_bytes += sum(array.nbytes for array in state.weights.values())
        if watched and self.step in watch.probes_at:
            self._to_probe = {self.step: state.weights}
        self._unseen = False

    def probe(self) -> None:
        """Measure the probes, if they are due at the step that was just recorded."""
        if self._to_probe:
            inspection = Inspection(self.spec, self.segment.watch.probes, self._to_probe)
            for name, new in inspect_weights(inspection).items():
                self.readings[name] = self.readings[name] + new if name in self.readings else new
            self._to_probe = {}

    def _check(self, scores: Scores, seconds: float) -> None:
        grok, is_open = self.spec.grok, "test" in self._unmet
        if check := self._checker.check(scores, self.step, self._unmet):
            self._learn(self.milestones + Curve(checks=check))
        if not (is_open and check and len(check.met(grok, "test"))):
            self._near = None
            return
        if self.step - grok.every not in self.milestones.all_checks.met(grok, "test"):
            self._near = Checkpoint("near", scores.engine.state(self.run), seconds)
        if self._near and self._near.state.step == grok_step(self.milestones, self.spec):
            self.checkpoints.append(dataclasses.replace(self._near, label="grok"))
            self._near = None

    def _keep_near(self) -> None:
        if self._near and not any(kept is self._near for kept in self.checkpoints):
            self.checkpoints.append(self._near)

    def _add_row(self, scores: Scores, seconds: float) -> list[str]:
        """Add this step's row, and return the labels of the events that occur at it."""
        spec, before = self.spec, self.period(self.step - 1)
        measured, spectra = scores.measures[self.run]
        row = measured | {"step": self.step, "seconds": seconds}
        # A change's condition may first hold at this row, which then shows the new settings.
        known = Curve({key: self.milestones[key] for key in row}) + Curve.from_rows([row])
        period = in_force(spec, known, self.step)
        row |= applied(spec, period, self.step)
        own = dict(scores.evaluation.own_penalties)
        if period.regularizer != before.regularizer:
            own.pop("", None)
        for name, method in {"": period.regularizer, **period.methods}.items():
            row[method_column(name, "lambda")] = weight = strength(method, self.step)
            penalty = own.get(name, math.nan)
            if method and method.is_geomdr and weight:
                penalty = _tail_variance(spec, method, spectra)
            row[method_column(name, "penalty")] = penalty
        self.rows.append(row)
        # Keep the spectra of evaluations 0 to 99, then every tenth, and so on, to suit a log axis.
        significant_digits = str(self.step // spec.eval_every).rstrip("0")
        if len(significant_digits) <= 2 and spectra.size:
            self.spectra[self.step] = spectra.astype(np.float32)
        self._learn(self.milestones + Curve.from_rows([row]))
        events = {
            "init": 0,
            "memorize": memorize_step(self.milestones, spec),
            "collapse": collapse_step(self.milestones, spec),
        }
        return [label for label, step in events.items() if step == self.step]

    def result(
        self, engine: Engine, arithmetic: Arithmetic, seconds: float, elapsed: float
    ) -> Advance:
        self._keep_near()
        checks = self._checker.worth_storing(kept.state.step for kept in self.checkpoints)
        return Advance(
            state=engine.state(self.run),
            curve=Curve(Curve.from_rows(self.rows).columns, checks),
            spectra=self.spectra,
            checkpoints=tuple(self.checkpoints),
            seconds=seconds,
            diverged=self.diverged,
            arithmetic=arithmetic,
            hardware=engine.hardware,
            endings=self.endings,
            elapsed=elapsed,
            notices=tuple(engine.notices),
            trace=self.trace,
            readings=self.readings,
        )


def _tail_variance(spec: RunSpec, method: MethodSpec, spectra: np.ndarray) -> float:
    """Return GeomDR's penalty on all the training examples, even if a step uses only a sample."""
    values = spectra[list(penalised_layers(spec.model, method))]
    tails = values[:, method.d_star :]
    if method.normalize:
        tails = tails / values.sum(1, keepdims=True).clip(min=np.finfo(float).tiny)
    return float(np.float32(tails.sum()))
