"""Runs and studies as the JSON that commands print. Every key here is a public contract."""

from dataclasses import asdict

from grokops.execution.wants import Scored
from grokops.reports import statistics
from grokops.reports.inference import SpeedUp, compare
from grokops.reports.regimes import regime_counts
from grokops.specs.dotted import Document
from grokops.specs.naming import parameters
from grokops.specs.regularizer import method_section
from grokops.study.stages import Stage, Trial
from grokops.study.standing import Standing


def run_document(scored: Scored) -> Document:
    run = scored.run
    return {
        "run_id": run.id if run else None,
        "spec_hash": scored.target.hash,
        **asdict(scored.outcome),
        "engine": run.history.engine if run else None,
        "train_seconds": _train_seconds(scored),
    }


def _train_seconds(scored: Scored) -> float | None:
    """Up to its end under this budget, though it may have gone further under another."""
    run, end = scored.run, scored.outcome.steps
    if run is None or run.history.step <= end:
        return run.history.seconds if run else None
    return float(run.curve.until(end)["seconds"][-1])


def steps_summary(trial: Trial) -> Document:
    """On the test set, whatever the study selects on. A failed trial has no mean."""
    sample, failed = statistics.steps(trial), trial.state == "FAIL"
    return {
        "mean_steps": None if failed else sample.mean,
        "sd_steps": None if failed else sample.sd,
        "is_lower_bound": not sample.exact,
        "km_median_steps": statistics.median(sample),
        "grokked": int(sample.grokked.sum()),
    }


def _speed_up(found: SpeedUp) -> Document:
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
        "seeds": [scored.target.spec.seed for scored in trial.runs],
        "run_ids": trial.run_ids,
        "speed_up": _speed_up(found) if found else None,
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


def winner_settings(standing: Standing) -> Document | None:
    """Where the winner's spec differs from the baseline's."""
    if standing.winner is None:
        return None
    base, won = (
        parameters(standing.record.baseline.spec),
        parameters(standing.winner.configuration.spec),
    )
    for section in map(method_section, standing.winner.spec.named_methods):
        base |= {f"{section}.normalize": False, f"{section}.sample": 1}  # these go without saying
    return {key: value for key, value in won.items() if base.get(key) != value}


def study_document(standing: Standing) -> Document:
    fresh = standing.fresh_baseline
    return {
        "name": standing.record.study.name,
        "model_name": standing.record.label,
        "finished": standing.finished,
        "baseline": standing.baseline and _trial(standing.baseline),
        "stages": [_stage(stage) for stage in standing.stages.values()],
        "winner": winner_settings(standing),
        "confirm": fresh
        and {
            "baseline": _trial(fresh),
            "stages": [
                {"name": name, **_trial(trial, trial.plain or fresh)}
                for name, trial in standing.confirmation.items()
            ],
        },
    }
