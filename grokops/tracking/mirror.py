"""Bringing MLflow's params, metrics, tags and status up to date with a run's artifacts.

MLflow adds a row whenever a step is logged again. So this module looks at what MLflow already has
and writes only the rest, which also makes an update safe to kill and repeat.
"""

from collections.abc import Iterator

import numpy as np
import safetensors.numpy
from mlflow.entities import Metric, RunTag

from grokops.outcomes.scoring import COUNTS, Outcome, judged_splits
from grokops.storage.snapshot import spectra_arrays
from grokops.tracking.database import append_metrics
from grokops.tracking.naming import parameters
from grokops.tracking.notes import COLOUR
from grokops.tracking.run_pages import FIRST_COLOURS, describe_run, is_dropped
from grokops.tracking.stored_run import StoredRun
from grokops.tracking.tags import as_params, protected

_BATCH = 900  # MLflow accepts at most 1,000 items per call
_FIRST_ROWS, _THEN_EVERY = 100, 10  # which evaluations of a thinned metric MLflow gets
_STATUS = {"unfinished": "KILLED", "failed": "FAILED"}


def mirror(run: StoredRun, study: str | None = None, active: bool = False) -> bool:
    """Bring MLflow up to date with the run, and return False if the run turns out to be deleted.

    `active` says that more segments will follow.
    """
    client, history, outcome = run.store.client, run.history, run.outcome(run.spec)
    status = "RUNNING" if active else _STATUS.get(outcome.status, "FINISHED")
    if status == "KILLED" and is_dropped(
        run
    ):  # it ended as planned, and MLflow shows KILLED in red
        status = "FINISHED"
    describe_run(run)
    tags = _tags(run, outcome, study)
    changed = [RunTag(key, value) for key, value in tags.items() if run.tags.get(key) != value]
    if not changed and run.status == status:
        return True
    entity = client.get_run(run.id)
    if entity.info.lifecycle_stage != "active":
        return False
    latest = {metric.key: metric for metric in entity.data.to_proto().metrics}
    metrics = list(_new_metrics(run, outcome, {k: (m.step, m.value) for k, m in latest.items()}))
    if run.store.location.server is None:
        append_metrics(run.store.location, run.id, metrics)
    else:
        log_metrics(run, metrics)
    # Params cannot change, so `steps` keeps the first budget. The tag `budget` has the latest.
    params = [p for p in as_params(parameters(run.spec)) if p.key not in entity.data.params]
    if history.error:
        run.artifacts.write("traceback.txt", history.error.encode())
    if not active and (spectra := run.load().spectra):
        run.artifacts.write("spectra.safetensors", safetensors.numpy.save(spectra_arrays(spectra)))
    if not active:
        client.set_terminated(run.id, status, run.time_at(history.seconds))
    elif entity.info.status != status:
        client.update_run(run.id, status)
    # The tags go last: they are how the next call knows that all the above is done.
    client.log_batch(run.id, params=params, tags=changed)
    run.tags |= tags
    run.status = status
    return True


def log_metrics(run: StoredRun, metrics: list[Metric]) -> None:
    for first in range(0, len(metrics), _BATCH):
        run.store.client.log_batch(run.id, metrics[first : first + _BATCH])


def stop(run: StoredRun) -> None:
    """Mark a run that shows as running as killed. Nothing else does so if its coordinator died."""
    if run.status == "RUNNING":
        if run.store.client.get_run(run.id).info.lifecycle_stage == "active":
            run.store.client.set_terminated(run.id, "KILLED", run.time_at(run.history.seconds))
        run.status = "KILLED"


def _tags(run: StoredRun, outcome: Outcome, study: str | None) -> dict[str, str]:
    history = run.history
    studies = {*run.tags.get("studies", "").split(), *([study] if study else [])}
    baseline_colour, method_colour = FIRST_COLOURS
    colour = method_colour if run.spec.every_method else baseline_colour
    tags = {
        **protected(run.identity),
        COLOUR: run.tags.get(COLOUR) or colour,
        "status": outcome.status,
        "steps": str(history.step),
        "budget": str(run.spec.steps),
        "train_seconds": f"{history.seconds:.1f}",
        "engine": history.engine,
        "engine_revision": "+".join(dict.fromkeys(str(s.revision) for s in history.stretches)),
        "hardware": "; ".join(dict.fromkeys(stretch.hardware for stretch in history.stretches)),
        "studies": " ".join(sorted(studies))[:5000],
        "forked_from": history.forked_from,
        "grokked_before_start": "true" if outcome.grokked_before_start else None,
        "error": history.error and history.error.strip().rpartition("\n")[2][:1000],
    }
    return {key: value or "" for key, value in tags.items() if value or key in run.tags}


def _is_thinned(key: str) -> bool:
    """Return whether MLflow gets only some of the rows of this column of a curve."""
    return not (key.endswith(("/acc", "/loss")) or key.startswith("effective_dim/"))


def _new_metrics(
    run: StoredRun, outcome: Outcome, latest: dict[str, tuple[int, float]]
) -> Iterator[Metric]:
    """Yield the metrics that MLflow does not have yet.

    Timestamps follow training time, so that MLflow's time axis and durations can compare methods.
    """
    now, curve = run.time_at(run.history.seconds), run.curve
    times = np.array([run.time_at(seconds) for seconds in curve["seconds"]], np.int64)
    # Thinning goes by the step alone, so a run gets the same rows however it was interrupted.
    number = curve["step"] // run.spec.eval_every
    sampled = (number < _FIRST_ROWS) | (number % _THEN_EVERY == 0)
    for key in sorted(curve.columns.keys() - {"step", "seconds"}):
        new = (curve["step"] > latest.get(key, (-1,))[0]) & ~np.isnan(curve[key])
        if _is_thinned(key):
            new &= sampled
        columns = (column[new].tolist() for column in (curve[key], times, curve["step"]))
        for value, time, step in zip(*columns, strict=True):
            yield Metric(key, value, time, int(step))
    near = curve.checks.where(curve.checks.exact)  # the other checks hold only upper bounds
    for split in ("train", *judged_splits(run.spec)):
        key = f"check/{split}/acc"
        for step, value in zip(near.steps.tolist(), near.accuracy(split).tolist(), strict=True):
            if step > latest.get(key, (-1,))[0]:
                yield Metric(key, value, run.time_at(curve.seconds_at(step)), step)
    for key in COUNTS:
        value = getattr(outcome, key)
        counting = key in ("relapses", "crashes") and outcome.status in _STATUS
        if value is None or counting:
            continue
        # Each count is first logged at step 0, for which the UI draws a bar. Only a larger budget
        # can change a count, and the new value then goes to the next step.
        step, logged = latest.get(key, (-1, None))
        if logged != value:
            yield Metric(key, value, now, step + 1)
