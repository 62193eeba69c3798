"""Runs and studies as the JSON that commands print. Every key here is a public contract."""

from dataclasses import asdict

from grokops.reports import statistics
from grokops.reports.inference import SpeedUp, compare
from grokops.reports.joint import JointStudy
from grokops.reports.statistics import regime_counts
from grokops.specs.method import method_section
from grokops.specs.overrides import Document
from grokops.study.stages import Stage, Trial
from grokops.study.state import StudyState
from grokops.tracking.naming import parameters
from grokops.tracking.run_state import RunState


def run_document(run_state: RunState) -> Document:
    run = run_state.stored
    return {
        "run_id": run.id if run else None,
        "spec_hash": run_state.hash,
        **asdict(run_state.outcome),
        "engine": run.history.engine if run else None,
        "train_seconds": _train_seconds(run_state),
    }


def _train_seconds(run_state: RunState) -> float | None:
    """Return the training time up to the run's end under this budget, even if it went further."""
    run, end = run_state.stored, run_state.outcome.steps
    if run is None or run.history.step <= end:
        return run.history.seconds if run else None
    return float(run.curve.until(end)["seconds"][-1])


def steps_summary(trial: Trial) -> Document:
    """Summarise a trial's grok steps, always on the test set. A failed trial has no mean."""
    sample, failed = statistics.steps(trial), trial.state == "FAIL"
    return {
        "mean_steps": None if failed else sample.mean,
        "sd_steps": None if failed else sample.sd,
        "is_lower_bound": not sample.exact,
        "km_median_steps": statistics.median(sample),
        "grokked": int(sample.grokked.sum()),
    }


def speed_up_document(found: SpeedUp) -> Document:
    return {
        "value": found.value,
        "interval": list(found.interval) if found.interval else None,
        "bound": {"≥": "lower", "≤": "upper"}.get(found.bound),
        "verdict": found.verdict,
        "seeds_to_decide": found.seeds_to_decide,
    }


def _trial(trial: Trial, reference: Trial | None = None) -> Document:
    found = compare(reference, trial)
    return {
        "params": trial.configuration.params,
        "value": trial.value,
        "state": trial.state,
        **steps_summary(trial),
        "regimes": regime_counts(trial),
        "seeds": [run_state.spec.seed for run_state in trial.runs],
        "run_ids": trial.run_ids,
        "speed_up": speed_up_document(found) if found else None,
        "paired": _trial(trial.plain) if trial.plain else None,
    }


def _stage(stage: Stage) -> Document:
    def settings(trial: Trial | None) -> Document | None:
        return (trial.configuration.params or stage.spec.set) if trial else None

    return {
        "name": stage.spec.name,
        "winner": settings(stage.winner),
        "carried": settings(stage.carried),
        "trials": [_trial(trial, trial.plain or stage.baseline) for trial in stage.trials],
    }


def winner_settings(study_state: StudyState) -> Document | None:
    """Return the settings in which the winner differs from the baseline, if there is a winner."""
    if study_state.winner is None:
        return None
    base, won = (
        parameters(study_state.record.baseline.spec),
        parameters(study_state.winner.configuration.spec),
    )
    for section in map(method_section, study_state.winner.spec.named_methods):
        base |= {f"{section}.normalize": False, f"{section}.sample": 1}  # omit these defaults
    return {key: value for key, value in won.items() if base.get(key) != value}


def ranking_document(joint: JointStudy) -> Document:
    """Return the keys that rank the confirmed stages. Without fresh seeds, none is ranked."""

    def speed_up(found: SpeedUp | None) -> Document | None:
        return speed_up_document(found) if found else None

    ranking = [
        {
            "stage": row.stage,
            "speed_up": speed_up(joint.speed_up(row)),
            "across": {name: speed_up(joint.speed_up(row, name)) for name in joint.settings},
        }
        for row in joint.rows
        if joint.fresh and row.stage
    ]
    return {"reference": joint.reference.stage, "ranking": ranking}


def study_document(study_state: StudyState) -> Document:
    fresh = study_state.fresh_baseline
    document = {
        "name": study_state.record.study.name,
        "model_name": study_state.record.label,
        "finished": study_state.finished,
        "baseline": study_state.baseline and _trial(study_state.baseline),
        "stages": [_stage(stage) for stage in study_state.stages.values()],
        "winner": winner_settings(study_state),
        "confirm": fresh
        and {
            "baseline": _trial(fresh),
            "stages": [
                {"name": name, **_trial(trial, trial.plain or fresh)}
                for name, trial in study_state.confirmation.items()
            ],
        },
    }
    if study_state.record.study.reference:
        return document | ranking_document(JointStudy.of(study_state))
    return document
