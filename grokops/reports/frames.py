"""Runs, trials and curves as tidy DataFrames."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import fmean

import pandas as pd

from grokops.outcomes.scoring import COUNTS
from grokops.probes.readings import probe_metrics
from grokops.reports import statistics
from grokops.reports.documents import run_document, speed_up_document, steps_summary
from grokops.reports.inference import SpeedUp, compare, mean_estimate
from grokops.reports.joint import JointStudy
from grokops.reports.question import paper_figure
from grokops.specs.overrides import Document
from grokops.study.stages import Trial
from grokops.study.state import StudyState
from grokops.tracking.naming import arm, configuration_label, parameters
from grokops.tracking.readings import readings_of
from grokops.tracking.run_state import RunState

_WHOLE = ("steps", *COUNTS)


def runs_frame(study_state: StudyState) -> pd.DataFrame:
    """Return a row for each distinct run. The column `stages` lists the stages that use it."""
    stages: dict[str, dict[str, None]] = defaultdict(dict)
    arms = {}
    for group, trial in study_state.groups():
        for run_state in trial.runs:
            stages[run_state.hash][group] = None
            arms[run_state.hash] = study_state.arm(trial)
    rows = [
        {"stages": "; ".join(stages[key])}
        | run_row(run_state)
        | {"arm": arms[key].method, "label": arms[key].name}
        for key, run_state in study_state.runs.items()
    ]
    return typed_frame(rows)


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
    rows, fresh = [], study_state.confirmation.values()
    references = {id(trial): trial.plain or study_state.fresh_baseline for trial in fresh}
    for stage in study_state.stages.values():
        references |= {id(trial): trial.plain or stage.baseline for trial in stage.trials}
    for group, trial in study_state.groups():
        spec = trial.runs[0].spec
        figure = None if group.startswith("confirm ") else paper_figure(study_state, trial)
        rows.append(
            {
                "stage": group,
                "arm": study_state.arm(trial).method,
                "configuration": configuration_label(spec),
                "state": trial.state,
                "value": trial.value,
                **steps_summary(trial),
                "runs": len(trial.runs),
                "label": study_state.label(trial),
                **_speed_up(compare(references.get(id(trial)), trial)),
                **_details(trial),
                **{f"paper_{k}": getattr(figure, k, None) for k in ("mean", "sd", "grokked")},
                **trial.configuration.params,
            }
        )
    return pd.DataFrame(rows)


def _speed_up(found: SpeedUp | None) -> Document:
    document = speed_up_document(found) if found else {}
    low, high = document.get("interval") or (None, None)
    return {
        "speed_up": document.get("value"),
        "speed_up_low": low,
        "speed_up_high": high,
        "speed_up_bound": document.get("bound"),
        "verdict": document.get("verdict"),
        "seeds_to_decide": document.get("seeds_to_decide"),
    }


def _details(trial: Trial) -> Document:
    """Return the figures of a trial that its row in a table has no room for."""
    interval = (
        mean_estimate(statistics.steps(trial)).interval if trial.state == "COMPLETE" else None
    )
    details: Document = dict(
        zip(("mean_steps_low", "mean_steps_high"), interval or (None, None), strict=True)
    )
    details |= {"mean_seconds": statistics.seconds(trial).mean, "engine": statistics.clock(trial)}
    for name in COUNTS:  # each mean is over the runs that have a value
        known = [v for s in trial.runs if (v := getattr(s.outcome, name)) is not None]
        details[f"mean_{name}"] = fmean(known) if known else None
    counts = statistics.regime_counts(trial).items()
    return details | {regime.replace(" ", "_"): count for regime, count in counts}


def ranking_frame(joint: JointStudy) -> pd.DataFrame:
    """Return each method's speed-up over all the settings, with `setting` empty, and in each."""
    rows = [
        {"stage": row.stage, "label": row.title, "setting": name}
        | _speed_up(None if row is joint.reference else joint.speed_up(row, name))
        for name in (None, *joint.settings)
        for row in joint.rows
    ]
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
