"""Runs, trials and curves as tidy DataFrames."""

from collections import defaultdict
from collections.abc import Iterable

import pandas as pd

from grokops.execution.wants import Scored
from grokops.outcomes import COUNTS
from grokops.probes.readings import probe_metrics
from grokops.reports import statistics
from grokops.reports.documents import run_document, steps_summary
from grokops.specs.naming import arm, configuration_label, parameters
from grokops.study.standing import Standing
from grokops.tracking.probed import readings_of

_WHOLE = ("steps", *COUNTS)


def runs_frame(standing: Standing) -> pd.DataFrame:
    """A row for each distinct run; `stages` lists where it serves."""
    stages: dict[str, dict[str, None]] = defaultdict(dict)
    for group, trial in standing.groups():
        for scored in trial.runs:
            stages[scored.target.hash][group] = None
    rows = []
    for key, scored in standing.runs.items():
        spec, settings = scored.target.spec, parameters(scored.target.spec)
        timed = scored.outcome.grok_step is not None
        rows.append(
            {
                "stages": "; ".join(stages[key]),
                "arm": arm(spec),
                "configuration": configuration_label(spec),
                "seed": spec.seed,
                **run_document(scored),
                "seconds_to_grok": statistics.seconds_to_grok(scored) if timed else None,
                "budget": settings.pop("steps"),
                **settings,
            }
        )
    frame = pd.DataFrame(rows)
    counts = [
        c for c in frame if c in _WHOLE or all(type(row.get(str(c), 0)) is int for row in rows)
    ]
    return frame.astype(dict.fromkeys(counts, "Int64"))


def trials_frame(standing: Standing) -> pd.DataFrame:
    """A row for each trial of each stage, and for the baselines."""
    rows = []
    for group, trial in standing.groups():
        spec = trial.runs[0].target.spec
        rows.append(
            {
                "stage": group,
                "arm": arm(spec),
                "configuration": configuration_label(spec),
                "state": trial.state,
                "value": trial.value,
                **steps_summary(trial),
                "runs": len(trial.runs),
                "label": standing.label(trial),
                **trial.configuration.params,
            }
        )
    return pd.DataFrame(rows)


def curve_frame(scored: Scored) -> pd.DataFrame:
    """A row an evaluation, up to the run's end."""
    curve = scored.run.curve.until(scored.outcome.steps) if scored.run else None
    if not curve:
        return pd.DataFrame({"step": pd.Series(dtype="int64")})
    metrics = {key: curve[key] for key in sorted(curve.columns.keys() - {"step"})}
    frame = pd.DataFrame({"step": curve["step"].astype("int64"), **metrics})
    assert scored.run
    probed = probe_metrics(readings_of(scored.run))
    return frame.assign(**{key: frame["step"].map(values) for key, values in probed.items()})


def readings_frame(scored: Scored) -> pd.DataFrame:
    """A row for each step at which a probe has measured something, up to the run's end."""
    frame = pd.DataFrame(probe_metrics(readings_of(scored.run)) if scored.run else {})
    return frame.sort_index().loc[: scored.outcome.steps].rename_axis("step").reset_index()


def curves_frame(runs: Iterable[Scored]) -> pd.DataFrame:
    frames = {scored.run.id: curve_frame(scored) for scored in runs if scored.run}
    if not frames:
        return pd.DataFrame(columns=["run_id", "step"])
    return pd.concat(frames, names=["run_id"]).reset_index(level=0).reset_index(drop=True)
