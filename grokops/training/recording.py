"""What is noted of a run as a segment goes by: rows, checkpoints, its trace, and where to stop."""

import bisect
import math

import numpy as np

from grokops.outcomes import (
    Curve,
    Ending,
    collapse_step,
    end_step,
    grok_step,
    memorize_step,
    milestones,
)
from grokops.phases import applied, firings, in_force
from grokops.probes.spectrum import effective_dimension, entropy_rank, spectra_of
from grokops.specs.run import RunSpec, penalised_layers
from grokops.specs.schedules import strength
from grokops.training.engine import Engine, Evaluation
from grokops.training.inspections import inspect_weights
from grokops.training.jobs import Advance, Arithmetic, Arrays, Checkpoint, Inspection, Segment

Row = dict[str, float]
_TRACE_BYTES = 2**27  # at which a segment is cut short


def measures_of(evaluation: Evaluation) -> list[tuple[Row, np.ndarray]]:
    """For each run, the metrics that need no spec, and its spectra (layers, width)."""
    values = spectra_of(evaluation.covariances, len(evaluation.weight_norm))
    columns = evaluation.scores | {"weight_norm": evaluation.weight_norm}
    for name, by_layer in (
        ("effective_dim", effective_dimension(values)),
        ("entropy_rank", entropy_rank(values)),
        ("total_variance", values.sum(-1)),
    ):
        columns |= {f"{name}/layer{i}": column for i, column in enumerate(by_layer.T)}
    # Accuracies meet a threshold, so they stay exact; the rest have float32's digits.
    lists = {k: (v if k.endswith("/acc") else v.float()).tolist() for k, v in columns.items()}
    own = math.nan if evaluation.own_penalty is None else evaluation.own_penalty
    return [
        ({key: column[run] for key, column in lists.items()} | {"reg/penalty": own}, spectra)
        for run, spectra in enumerate(values.numpy())
    ]


class Recorder:
    """Follows one run through a segment: its rows, its checkpoints and where it must stop."""

    def __init__(self, segment: Segment, run: int) -> None:
        self.segment, self.spec, self.run = segment, segment.spec, run
        self.step = segment.state.step if segment.state else 0
        self.due = not segment.evaluated and self.step % self.spec.eval_every == 0
        self.milestones = segment.milestones
        self.end = end_step(self.milestones, self.spec)
        self.keep = dict.fromkeys(segment.keep, "fork")
        if self.spec.regularizer:
            self.keep[self.spec.regularizer.start] = "start"
        self.rows: list[Row] = []
        self.spectra: dict[int, np.ndarray] = {}
        self.checkpoints: list[Checkpoint] = []
        self.endings: tuple[Ending, ...] = ()
        self.diverged = False
        self.watched: dict[int, Arrays] = {}
        self._watched_bytes = 0
        self._unseen = not segment.evaluated  # else an earlier segment has noted this step

    def phase(self, step: int) -> RunSpec:
        return in_force(self.spec, self.milestones, step)

    @property
    def is_changing(self) -> bool:
        """Whether a change fires at this step."""
        return self.step in firings(self.spec, self.milestones).values()

    @property
    def limit(self) -> int:
        return self.end if self.segment.until is None else min(self.end, self.segment.until)

    @property
    def stopped(self) -> bool:
        return self.diverged or self.step >= self.limit or self._watched_bytes > _TRACE_BYTES

    @property
    def wants_measures(self) -> bool:
        return self.due or self.step == self.end

    def next_stop(self) -> int:
        evaluation = (self.step // self.spec.eval_every + 1) * self.spec.eval_every
        watch = self.segment.watch
        stops = [*self.keep, *firings(self.spec, self.milestones).values()]
        for steps in (watch.weights_at, watch.probes_at):
            stops += steps[bisect.bisect_right(steps, self.step) :][:1]
        return min(evaluation, self.limit, *(step for step in stops if step > self.step))

    def moved(self, steps: int) -> None:
        self.step += steps
        self._unseen = True
        self.due = self.step % self.spec.eval_every == 0

    def record(
        self, engine: Engine, measured: list[tuple[Row, np.ndarray]] | None, seconds: float
    ) -> None:
        labels = []
        if self.due and measured:
            row, spectra = measured[self.run]
            self.diverged = not all(math.isfinite(v) for k, v in row.items() if k != "reg/penalty")
            if self.diverged:
                return
            labels = self._add_row(row | {"step": self.step, "seconds": seconds}, spectra)
        elif measured and self.step == self.end:
            row = measured[self.run][0]
            self.diverged = not math.isfinite(row["weight_norm"])
            self.endings = (Ending(self.step, row["train/acc"], row["test/acc"]),)
        if self.step in self.keep:
            labels.append(self.keep[self.step])
        if self.is_changing:
            labels.append("change")
        watch = self.segment.watch
        watched = self._unseen and (self.step in watch.weights_at or self.step in watch.probes_at)
        if labels or watched:
            state = engine.state(self.run)
            self.checkpoints += [Checkpoint(label, state, seconds) for label in labels]
        if watched:
            self.watched[self.step] = state.weights
            self._watched_bytes += sum(array.nbytes for array in state.weights.values())
        self._unseen = False

    def _add_row(self, row: Row, spectra: np.ndarray) -> list[str]:
        """Returns the events that this row is."""
        spec, before = self.spec, self.phase(self.step - 1)
        # A condition may hold at this very row, which then shows what its change brings.
        known = Curve({key: self.milestones[key] for key in row}) + Curve.from_rows([row])
        phase = in_force(spec, known, self.step)
        row |= applied(spec, phase, self.step) | {"reg/lambda": strength(phase, self.step)}
        if (method := phase.regularizer) != before.regularizer:
            row["reg/penalty"] = math.nan
        if method and method.is_geomdr and row["reg/lambda"]:
            values = spectra[list(penalised_layers(phase))]
            tails = values[:, method.d_star :]
            if method.normalize:
                tails = tails / values.sum(1, keepdims=True).clip(min=np.finfo(float).tiny)
            row["reg/penalty"] = float(np.float32(tails.sum()))
        self.rows.append(row)
        # Evaluations 1 to 99, then every tenth, then every hundredth: even on a log axis.
        significant_digits = str(self.step // spec.eval_every).rstrip("0")
        if len(significant_digits) <= 2 and spectra.size:
            self.spectra[self.step] = spectra.astype(np.float32)
        self.milestones = curve = milestones(self.milestones + Curve.from_rows([row]), spec)
        self.end = end_step(curve, spec)
        events = {
            "init": 0,
            "memorize": memorize_step(curve, spec),
            "collapse": collapse_step(curve, spec),
            "grok": grok_step(curve, spec),
        }
        return [label for label, step in events.items() if step == self.step]

    def result(
        self, engine: Engine, arithmetic: Arithmetic, seconds: float, elapsed: float
    ) -> Advance:
        watch = self.segment.watch
        probed = {step: w for step, w in self.watched.items() if step in watch.probes_at}
        return Advance(
            state=engine.state(self.run),
            curve=Curve.from_rows(self.rows),
            spectra=self.spectra,
            checkpoints=tuple(self.checkpoints),
            seconds=seconds,
            diverged=self.diverged,
            arithmetic=arithmetic,
            hardware=engine.hardware,
            endings=self.endings,
            elapsed=elapsed,
            notices=tuple(engine.notices),
            trace={step: w for step, w in self.watched.items() if step in watch.weights_at},
            readings=inspect_weights(Inspection(self.spec, watch.probes, probed)) if probed else {},
        )
