"""Getting back the weights of a step that was not kept, by training up to it again."""

import logging
from collections.abc import Callable

import numpy as np

from grokops.execution.pools import Pool, Results
from grokops.specs.run import RunSpec
from grokops.tracking.runs import StoredRun
from grokops.training.jobs import Advance, Compute, Job, Segment, State

log = logging.getLogger("grokops")


def can_replay(run: StoredRun, step: int) -> bool:
    begun = run.history.arithmetic_at(step)
    repeatable = begun and begun.engine in ("native", "torch")  # a GPU never repeats its bits
    return bool(repeatable) and run.origin == "local" and run.kept_steps()[-1] < step


def replay(
    run: StoredRun, spec: RunSpec, step: int, work: Callable[[Job], Results]
) -> State | None:
    """The state at `step`, if training up to it again gives the stored evaluations exactly."""
    begun = run.history.arithmetic_at(step)
    # From before the last evaluation, so that there is one to check.
    evaluated = max(1, step - step % spec.eval_every)
    kept = (run.checkpoint(earlier) for earlier in run.kept_steps() if earlier < evaluated)
    start = next((found.state for found in kept if found and found.state), None)
    if start is None or begun is None or not can_replay(run, step):
        return None
    log.info(f"Replaying {run.name} from step {start.step:,} for its weights at step {step:,}.")
    segment = Segment(spec, start, evaluated=True, until=step, begun=begun)
    for result in work(Job((segment,), Compute(threads=begun.threads))):
        if isinstance(result, Advance) and result.state.step == step:
            stored = run.curve.where(run.curve["step"] > start.step).until(step)
            if np.array_equal(result.curve["test/loss"], stored["test/loss"]):
                return result.state
    return None


def replay_grok_step(run: StoredRun, spec: RunSpec, step: int, pool: Pool) -> bool:
    """Needed when the checkpoint is damaged, or another criterion has moved the grok step."""

    def work(job: Job) -> Results:
        future = pool.submit(job)
        return [] if future.exception() else future.result()

    if (state := replay(run, spec, step, work)) is None:
        return False
    latest = run.load()
    run.keep("grok", latest.rewound(state, run.curve.at(step, "seconds")))
    run.save(latest.noting(checkpoints=tuple({*latest.history.checkpoints, ("grok", step)})))
    return True
