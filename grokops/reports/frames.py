"""Runs, trials and curves as tidy DataFrames."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import pandas as pd

from grokops.outcomes.scoring import COUNTS
from grokops.probes.readings import probe_metrics
from grokops.reports import statistics
from grokops.reports.documents import run_document, steps_summary
from grokops.reports.joint import JointStudy
from grokops.specs.overrides import Document
from grokops.study.state import StudyState
from grokops.tracking.naming import arm, configuration_label, parameters
from grokops.tracking.readings import readings_of
from grokops.tracking.run_state import RunState

_WHOLE = ("steps", *COUNTS)


def runs_frame(study_state: StudyState) -> pd.DataFrame:
    """Return a row for each distinct run. The column `stages` lists the stages that use it."""
    stages: dict[str, dict[str, None]] = defaultdict(dict)
    for group, trial in study_state.groups():
        for run_state in trial.runs:
            stages[run_state.hash][group] = None
    runs = study_state.runs.items()
    return typed_frame([{"stages": "; ".join(stages[key])} | run_row(run) for key, run in runs])


def run_row(run_state: RunState) -> Document:
    """Return a run's outcomes, followed by its settings under their dotted keys."""
    spec, settings = run_state.spec, parameters(run_state.spec)
    timed = run_state.outcome.grok_step is not None
    return {
        "arm": arm(spec),
        "configuration": configuration_label(spec),
        "seed": spec.seed,
        **run_document(run_state),
        "seconds_to_grok": statistics.seconds_to_grok(run_state) if timed else None,
        "budget": settings.pop("steps"),
        **settings,
    }


def typed_frame(rows: list[Document]) -> pd.DataFrame:
    """Return the rows as a frame, in which whole numbers stay whole even if some are missing."""
    frame = pd.DataFrame(rows)
    counts = [
        c for c in frame if c in _WHOLE or all(type(row.get(str(c), 0)) is int for row in rows)
    ]
    return frame.astype(dict.fromkeys(counts, "Int64"))


def trials_frame(study_state: StudyState) -> pd.DataFrame:
    """Return a row for each trial of each stage, and for each baseline."""
    rows = []
    for group, trial in study_state.groups():
        spec = trial.runs[0].spec
        rows.append(
            {
                "stage": group,
                "arm": arm(spec),
                "configuration": configuration_label(spec),
                "state": trial.state,
                "value": trial.value,
                **steps_summary(trial),
                "runs": len(trial.runs),
                "label": study_state.label(trial),
                **trial.configuration.params,
            }
        )
    return pd.DataFrame(rows)


def joint_frame(joint: JointStudy, frame_of: Callable[[StudyState], pd.DataFrame]) -> pd.DataFrame:
    """Return the settings' frames one below another, with the first column `setting`."""
    frames = {name: frame_of(study_state) for name, study_state in joint.started.items()}
    return pd.concat(frames, names=["setting"]).reset_index(level=0).reset_index(drop=True)


def curve_frame(run_state: RunState) -> pd.DataFrame:
    """Return a row for each evaluation, up to the run's end."""
    curve = run_state.stored.curve.until(run_state.outcome.steps) if run_state.stored else None
    if not curve:
        return pd.DataFrame({"step": pd.Series(dtype="int64")})
    metrics = {key: curve[key] for key in sorted(curve.columns.keys() - {"step"})}
    frame = pd.DataFrame({"step": curve["step"].astype("int64"), **metrics})
    assert run_state.stored
    probed = probe_metrics(readings_of(run_state.stored))
    return frame.assign(**{key: frame["step"].map(values) for key, values in probed.items()})


def readings_frame(run_state: RunState) -> pd.DataFrame:
    """Return a row for each step at which a probe measured something, up to the run's end."""
    frame = pd.DataFrame(probe_metrics(readings_of(run_state.stored)) if run_state.stored else {})
    return frame.sort_index().loc[: run_state.outcome.steps].rename_axis("step").reset_index()


def curves_frame(runs: Iterable[RunState]) -> pd.DataFrame:
    frames = {run_state.stored.id: curve_frame(run_state) for run_state in runs if run_state.stored}
    if not frames:
        return pd.DataFrame(columns=["run_id", "step"])
    return pd.concat(frames, names=["run_id"]).reset_index(level=0).reset_index(drop=True)
