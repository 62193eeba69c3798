"""Getting back the weights of a step that was not kept, by training up to it again."""

import logging

from grokops.specs.run import RunSpec
from grokops.study.pools import Pool
from grokops.tracking.runs import StoredRun
from grokops.training.messages import Compute, Failure, Job, Segment

log = logging.getLogger("grokops")


def replay_grok_step(run: StoredRun, spec: RunSpec, step: int, pool: Pool) -> bool:
    """Needed when the checkpoint is damaged, or another criterion has moved the grok step.

    The weights are kept only if the replay reproduces the stored evaluation exactly.
    """
    begun = run.history.arithmetic_at(step)
    if begun is None or begun.engine not in ("native", "torch"):  # a GPU never repeats its bits
        return False
    kept = (run.checkpoint(earlier) for earlier in run.kept_steps() if earlier < step)
    start = next((found.state for found in kept if found and found.state), None)
    if start is None or run.tags["origin"] != "local":
        return False
    log.info(f"Replaying {run.name} from step {start.step:,} for its weights at step {step:,}.")
    segment = Segment(spec, start, evaluated=True, until=step, begun=begun)
    future = pool.submit(Job((segment,), Compute(threads=begun.threads)))
    if future.exception() or isinstance(result := future.result()[0], Failure):
        return False
    if result.state.step != step or result.curve.at(step, "test/loss") != run.curve.at(
        step, "test/loss"
    ):
        return False
    latest = run.load()
    run.keep("grok", latest.rewound(result.state, run.curve.at(step, "seconds")))
    run.save(latest.noting(checkpoints=tuple({*latest.history.checkpoints, ("grok", step)})))
    return True
