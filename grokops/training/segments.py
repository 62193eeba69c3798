"""The segment loop: train to the next evaluation or checkpoint, record it, and go on."""

# This has the effect of `lazy import`, which Python 3.12 cannot read.
__lazy_modules__ = ["grokops.engines.batched.engine"]

import dataclasses
import time
import traceback
from collections.abc import Callable, Sequence

import torch

from grokops.engines.base import CannotStack, Engine
from grokops.engines.batched.engine import BatchedEngine, training_clock
from grokops.engines.choice import Arithmetic, Compute, batch_key, choose_engine
from grokops.engines.native.engine import NativeEngine
from grokops.engines.torch_engine import TorchEngine
from grokops.plugins.isolation import undisturbed
from grokops.specs.run import RunSpec
from grokops.training.checker import Scores
from grokops.training.jobs import Advance, Failure, Job
from grokops.training.recorder import Recorder
from grokops.updates.methods import forgetting_the_regularizer
from grokops.updates.state import State

# The most runs that a batch may hold in this process, by batch key, once a batch has failed.
_fitting: dict[str | None, int] = {}
_GRACE_SECONDS = 2.0  # how long a segment may overrun in order to end at a round step


def advance(job: Job) -> list[Advance | Failure]:
    """Train the job's segments and return a result for each, without touching any store."""
    flushing = (torch.tensor(1e-30) * 1e-10).item() == 0  # torch has no getter for this setting
    with undisturbed():  # an executor may run this in its caller's process
        torch.set_flush_denormal(True)  # losses reach 1e-5, and denormal gradients are very slow
        try:
            return _advance_or_split(job)
        finally:
            torch.set_flush_denormal(flushing)


def _advance_or_split(job: Job) -> list[Advance | Failure]:
    """Train the job. A failed batch is retried in halves, so an error fails only its own run."""
    count, key = len(job.segments), batch_key(job.segments[0].spec)
    batched, notices = _is_batch(job), list[str]()
    if count <= _fitting.get(key, count):
        try:
            return [dataclasses.replace(a, batch_limit=_fitting.get(key)) for a in _advance(job)]
        except CannotStack as reason:
            _fitting[key], name = 1, job.segments[0].spec.model.short_name
            notices.append(
                f"Runs of {name} train one at a time, as a batch cannot take them: {reason}"
            )
        except (Exception, SystemExit) as error:  # a user's method may raise anything
            if batched and isinstance(error, torch.OutOfMemoryError):
                _fitting[key] = max(1, count // 2)
            elif count == 1:
                return [Failure(traceback.format_exc())]
    halves = (job.segments[: count // 2], job.segments[count // 2 :])
    parts = (Job(half, job.compute, job.seconds * len(half) / count) for half in halves if half)
    results = [result for part in parts for result in _advance_or_split(part)]
    return [
        dataclasses.replace(r, notices=(*r.notices, *notices)) if isinstance(r, Advance) else r
        for r in results
    ]


def _is_batch(job: Job) -> bool:
    """Return whether to use the batched engine. On a GPU even a single run uses it, if the run can
    be batched and batches of it have not been ruled out."""
    if len(job.segments) > 1:
        return True
    key = batch_key(job.segments[0].spec)
    return job.compute.device.startswith("cuda") and key is not None and _fitting.get(key) != 1


def _advance(job: Job) -> list[Advance]:
    first = job.segments[0]
    arithmetic = choose_engine(first.spec, job.compute, first.begun)
    torch.set_num_threads(arithmetic.threads)
    recorders = [Recorder(segment, run) for run, segment in enumerate(job.segments)]
    periods = [recorder.period(recorder.step - 1) for recorder in recorders]
    engine = _start_engine(arithmetic, job, periods, [segment.state for segment in job.segments])
    is_batch = _is_batch(job)
    wall_clock = training_clock if is_batch else time.perf_counter
    work_clock = _cpu_clock(job.compute) if job.compute.device == "cpu" else wall_clock
    began, work_began = wall_clock(), work_clock()
    # The loop trains up to `stride` steps at a time. A batch thus stays in step with its
    # evaluations, while a single run on the CPU can end every few steps. In case the steps are
    # slow, the deadline is also checked after every `piece` steps.
    stride, piece = (1000, 10) if is_batch or job.compute.device != "cpu" else (10, 1)

    def is_late() -> bool:
        return wall_clock() - began > job.seconds + _GRACE_SECONDS

    # A run that has stopped stays in its batch unread, so that the others need not stop with it.
    going, results, trained = recorders, dict[int, Advance](), False
    while True:
        scores, share = Scores(engine), (work_clock() - work_began) / len(recorders)
        for recorder in going:
            recorder.record(scores, share)
        probing_began = work_clock()
        for recorder in going:
            recorder.probe()
        work_began += work_clock() - probing_began  # probes are no part of a run's training time
        elapsed, left = wall_clock() - began, [r for r in going if not r.stopped]
        is_over = (trained and elapsed >= job.seconds) or 2 * len(left) <= len(recorders)
        # A batch ends at an evaluation, so that its runs stay in step with those that join them.
        if is_over and (not is_batch or is_late() or any(r.is_at_row for r in left)):
            left = []
        share = (work_clock() - work_began) / len(recorders)
        for r in (recorder for recorder in going if recorder not in left):
            results[r.run] = r.result(engine, arithmetic, share, elapsed / len(recorders))
        if not (going := left):
            return [results[recorder.run] for recorder in recorders]
        if any(recorder.is_changing for recorder in going):
            earlier, periods = periods, [recorder.period(recorder.step) for recorder in recorders]
            states = [
                _carried(engine.state(i), *both)
                for i, both in enumerate(zip(earlier, periods, strict=True))
            ]
            del engine, scores  # frees a batch's buffers before the next engine needs the memory
            engine = _start_engine(arithmetic, job, periods, states)
        steps = min(stride, *(recorder.next_stop() - recorder.step for recorder in going))
        steps = _train(engine, steps, piece, is_late)
        trained = True
        for recorder in going:
            recorder.moved(steps)


def _cpu_clock(compute: Compute) -> Callable[[], float]:
    """Return the clock for a run's seconds on the CPU. It counts the time that the run's threads
    get, so that neither a busy machine nor a spare core counts for or against a method."""
    return time.process_time if (compute.threads or 1) > 1 else time.thread_time


def _train(engine: Engine, steps: int, piece: int, is_late: Callable[[], bool]) -> int:
    """Train until `steps` or the deadline, and return the steps taken: at least one piece."""
    for done in range(0, steps, piece):
        if done and is_late():
            return done
        engine.train(min(piece, steps - done))
    return steps


def _carried(state: State, earlier: RunSpec, period: RunSpec) -> State:
    """Return the state for the next period. A new kind of regulariser starts with no state."""
    kinds = {spec.regularizer and spec.regularizer.kind for spec in (earlier, period)}
    return state if len(kinds) == 1 else forgetting_the_regularizer(state)


def _start_engine(
    arithmetic: Arithmetic, job: Job, specs: list[RunSpec], states: Sequence[State | None]
) -> Engine:
    device = job.compute.device
    if arithmetic.float64_loss:
        loss = specs[0].loss.model_copy(update={"dtype": "float64"})
        specs = [spec.model_copy(update={"loss": loss}) for spec in specs]
    if arithmetic.engine == "native":
        return NativeEngine(specs[0], states[0], threads=job.compute.threads or 1)
    if device.startswith("cuda:"):
        torch.cuda.set_device(device)  # or the first GPU would get a context from every worker
    if _is_batch(job):
        return BatchedEngine(specs, states, device)
    return TorchEngine(specs[0], states[0], device)
