"""The probes' measurements of a run, kept in one file and mirrored in MLflow's metrics."""

import logging
from collections.abc import Mapping

from mlflow.entities import Metric

from grokops.probes.readings import Readings, probe_metrics
from grokops.storage.files import DamagedFile
from grokops.storage.readings import decode_readings, encode_readings
from grokops.tracking.database import append_metrics
from grokops.tracking.mirror import log_metrics
from grokops.tracking.stored_run import StoredRun

log = logging.getLogger("grokops")
_FILE = "probes.safetensors"


def readings_of(run: StoredRun) -> dict[str, Readings]:
    """Return the run's readings by probe. A damaged file is ignored, as probes can run again."""
    data = run.artifacts.read(_FILE)
    try:
        return decode_readings(data) if data else {}
    except DamagedFile:
        log.warning(f"{_FILE} of run {run.id} is damaged; `grokops analyze` measures it anew.")
        return {}


def add_readings(run: StoredRun, new: Mapping[str, Readings]) -> None:
    """Merge new readings into the stored ones, and warn of each probe's first fault."""
    if not new:
        return
    known = readings_of(run)
    merged = known | {
        name: (known[name] + one if name in known else one).with_steady_shapes()
        for name, one in new.items()
    }
    for name, one in merged.items():
        if one.fault and one.fault != (known[name].fault if name in known else None):
            log.warning(f"The probe {name} on {run.name}: {one.fault}")
    # Write to MLflow first, so that after a kill steps are measured again, not left unlogged.
    _mirror(run, probe_metrics(known), probe_metrics(merged))
    run.artifacts.write(_FILE, encode_readings(merged))


def _mirror(
    run: StoredRun, before: dict[str, dict[int, float]], now: dict[str, dict[int, float]]
) -> None:
    """Log the probe metrics that have changed.

    In the embedded database, a metric is rewritten from the first step that differs. A server only
    lets values be added.
    """
    location, curve = run.store.location, run.curve
    since = {
        key: _first_difference(before.get(key, {}), now.get(key, {}))
        for key in before | now
        if before.get(key) != now.get(key)
    }
    metrics = [
        Metric(key, value, run.time_at(curve.seconds_at(step)), step)
        for key, first in since.items()
        for step, value in now.get(key, {}).items()
        if step >= first and (location.server is None or before.get(key, {}).get(step) != value)
    ]
    if location.server is None:
        append_metrics(location, run.id, metrics, replacing=since)
    else:
        log_metrics(run, metrics)


def _first_difference(before: dict[int, float], now: dict[int, float]) -> int:
    """Return the step from which a metric must be rewritten.

    This is at most the last step of `now`, because MLflow keeps that row separately as the latest.
    """
    differing = (step for step in before | now if before.get(step) != now.get(step))
    return min(*differing, max(now, default=0))
