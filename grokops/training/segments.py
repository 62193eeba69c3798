"""The segment loop: train to the next evaluation or checkpoint, record it, and go on."""

import math
import time
import traceback

import numpy as np
import torch

from grokops.outcomes import Curve, Ending, collapse_step, end_step, grok_step, milestones
from grokops.probes.spectrum import effective_dimension, entropy_rank, spectra_of
from grokops.specs.isolation import undisturbed
from grokops.specs.run import penalised_layers
from grokops.specs.schedules import learning_rate, strength
from grokops.training.engine import Engine, Evaluation
from grokops.training.engines.choice import batch_key, choose_engine
from grokops.training.engines.native.engine import NativeEngine
from grokops.training.engines.torch_engine import TorchEngine
from grokops.training.jobs import Advance, Arithmetic, Checkpoint, Failure, Job, Segment

Row = dict[str, float]


# By batch key: the most runs that a batch here may hold, once a larger one ran out of memory.
_fitting: dict[str | None, int] = {}


def advance(job: Job) -> list[Advance | Failure]:
    """One result a segment. Reads and writes nothing."""
    flushing = (torch.tensor(1e-30) * 1e-10).item() == 0  # torch has no way to ask
    with undisturbed():  # an executor may run this in its caller's process
        torch.set_num_threads(job.compute.threads)
        torch.set_flush_denormal(True)  # losses reach 1e-5, and denormal gradients are very slow
        try:
            return _advance_or_split(job)
        finally:
            torch.set_flush_denormal(flushing)


def _advance_or_split(job: Job) -> list[Advance | Failure]:
    """A batch that raises goes again as two halves, so an exception fails only its own run."""
    count, key = len(job.segments), batch_key(job.segments[0].spec)
    batched = _is_batch(job)
    if count <= _fitting.get(key, count):
        try:
            return [*_advance(job)]
        except (Exception, SystemExit) as error:  # a user's method may raise anything
            if batched and isinstance(error, torch.OutOfMemoryError):
                _fitting[key] = max(1, count // 2)
            elif count == 1:
                return [Failure(traceback.format_exc())]
    halves = (job.segments[: count // 2], job.segments[count // 2 :])
    parts = (Job(half, job.compute, job.seconds * len(half) / count) for half in halves if half)
    return [result for part in parts for result in _advance_or_split(part)]


def _is_batch(job: Job) -> bool:
    """On a GPU even a lone run is one, unless a batch of two has run out of memory."""
    if len(job.segments) > 1:
        return True
    key = batch_key(job.segments[0].spec)
    return job.compute.device.startswith("cuda") and key is not None and _fitting.get(key) != 1


def _advance(job: Job) -> list[Advance]:
    first = job.segments[0]
    arithmetic = choose_engine(first.spec, job.compute, first.begun)
    engine = _start_engine(arithmetic, job)
    # One thread is timed by the CPU time it gets, so that a busy or suspended machine does not
    # count against a method.
    alone = job.compute.device == "cpu" and job.compute.threads == 1
    work_clock = time.thread_time if alone else time.perf_counter
    began, work_began = time.perf_counter(), work_clock()
    recorders = [_Recorder(segment, engine, run) for run, segment in enumerate(job.segments)]
    # A batch stays in step with its evaluations; a lone run looks at the clock every few steps.
    stride = 1000 if len(recorders) > 1 or job.compute.device != "cpu" else 10
    trained = False
    while True:
        measured = _measure(engine.evaluate()) if any(r.wants_measures for r in recorders) else None
        elapsed = time.perf_counter() - began
        share = (work_clock() - work_began) / len(recorders)
        for recorder in recorders:
            recorder.record(measured, share)
        if any(r.stopped for r in recorders) or (trained and elapsed >= job.seconds):
            return [
                recorder.result(arithmetic, share, elapsed / len(recorders))
                for recorder in recorders
            ]
        steps = min(stride, *(recorder.next_stop() - recorder.step for recorder in recorders))
        engine.train(steps)
        trained = True
        for recorder in recorders:
            recorder.moved(steps)


def _start_engine(arithmetic: Arithmetic, job: Job) -> Engine:
    first, device = job.segments[0], job.compute.device
    if arithmetic.engine == "native":
        return NativeEngine(first.spec, first.state, revision=arithmetic.revision)
    if device.startswith("cuda:"):
        torch.cuda.set_device(device)  # or the first GPU would get a context from every worker
    if _is_batch(job):
        from grokops.training.engines.batched.engine import BatchedEngine

        specs, states = zip(*((s.spec, s.state) for s in job.segments), strict=True)
        return BatchedEngine(specs, states, device)
    return TorchEngine(first.spec, first.state, device)


def _measure(evaluation: Evaluation) -> list[tuple[Row, np.ndarray]]:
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


class _Recorder:
    """Follows one run through a segment: its rows, its checkpoints and where it must stop."""

    def __init__(self, segment: Segment, engine: Engine, run: int) -> None:
        self.segment, self.spec, self.engine, self.run = segment, segment.spec, engine, run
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

    @property
    def limit(self) -> int:
        return self.end if self.segment.until is None else min(self.end, self.segment.until)

    @property
    def stopped(self) -> bool:
        return self.diverged or self.step >= self.limit

    @property
    def wants_measures(self) -> bool:
        return self.due or self.step == self.end

    def next_stop(self) -> int:
        evaluation = (self.step // self.spec.eval_every + 1) * self.spec.eval_every
        return min(evaluation, self.limit, *(step for step in self.keep if step > self.step))

    def moved(self, steps: int) -> None:
        self.step += steps
        self.due = self.step % self.spec.eval_every == 0

    def record(self, measured: list[tuple[Row, np.ndarray]] | None, seconds: float) -> None:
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
        if labels:
            state = self.engine.state(self.run)
            self.checkpoints += [Checkpoint(label, state, seconds) for label in labels]

    def _add_row(self, row: Row, spectra: np.ndarray) -> list[str]:
        """Returns the events that this row is."""
        spec, method = self.spec, self.spec.regularizer
        row["reg/lambda"] = strength(spec, self.step)
        if spec.optimizer.is_scheduled:
            row["lr"] = learning_rate(spec.optimizer, self.step)
        if method and method.is_geomdr and row["reg/lambda"]:
            values = spectra[list(penalised_layers(spec))]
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
        events = {"init": 0, "collapse": collapse_step(curve, spec), "grok": grok_step(curve, spec)}
        return [label for label, step in events.items() if step == self.step]

    def result(self, arithmetic: Arithmetic, seconds: float, elapsed: float) -> Advance:
        return Advance(
            state=self.engine.state(self.run),
            curve=Curve.from_rows(self.rows),
            spectra=self.spectra,
            checkpoints=tuple(self.checkpoints),
            seconds=seconds,
            diverged=self.diverged,
            arithmetic=arithmetic,
            hardware=self.engine.hardware,
            endings=self.endings,
            elapsed=elapsed,
            notices=tuple(self.engine.notices),
        )
