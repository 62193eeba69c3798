"""A study's trials in MLflow: a row for each in its experiment, whose page leads to its runs."""

from collections.abc import Iterator

from grokops.reports import cells, inference, statistics
from grokops.specs import limits
from grokops.study.stages import Stage, Trial
from grokops.study.state import StudyState
from grokops.tracking.naming import markdown, parameters
from grokops.tracking.pages import TrialSummary
from grokops.tracking.views import MOST_RUNS, curves_route, run_route

COLUMNS = {"stage": 100, "steps": 120, "k/n": 55, "speed-up": 145, "verdict": 110, "result": 105}
_FRESH = "fresh seeds"
_Entry = tuple[str, Trial | None, Trial | None, str]  # stage, trial, its reference, and result


def trial_summaries(study_state: StudyState) -> Iterator[TrialSummary]:
    """Yield a summary of each complete trial, in the report's order."""
    baseline, fresh_baseline = study_state.baseline, study_state.fresh_baseline
    entries: list[_Entry]
    groups: list[list[_Entry]] = [[("baseline", baseline, None, "")]]
    for stage in study_state.stages.values():
        groups.append(entries := [])
        for trial in stage.trials:
            result = _result(study_state, stage, trial)
            entries += [(stage.spec.title, trial, trial.plain or stage.baseline, result)]
            entries += [(stage.spec.title, trial.plain, None, "paired baseline")]
    entries = [("confirm baseline", fresh_baseline, None, _FRESH)]
    groups.append(entries)
    for name, trial in study_state.confirmation.items():
        title = f"confirm {study_state.stages[name].spec.title}"
        entries += [(title, trial, trial.plain or fresh_baseline, _FRESH)]
        entries += [(title, trial.plain, None, _FRESH)]
    baselines = set()
    for number, group in enumerate(groups):
        for place, (name, shown, reference, result) in enumerate(
            group, 2 * limits.STAGE_TRIALS * number
        ):
            if shown is None or shown.state != "COMPLETE":
                continue
            if reference is None and result != "survey":  # a baseline, which pairs may share
                if (runs := (shown.spec.steps, *shown.run_ids)) in baselines:
                    continue
                baselines.add(runs)
            yield _summary(study_state, place, name, shown, reference, result)


def _result(study_state: StudyState, stage: Stage, trial: Trial) -> str:
    if not stage.spec.competes:
        return "survey" if stage.spec.survey else "control"
    if trial is not stage.winner or stage.spec.size == 1:  # a lone trial has beaten nothing
        return ""
    return "study winner" if trial is study_state.winner else "stage winner"


def _summary(
    study_state: StudyState,
    place: int,
    stage: str,
    trial: Trial,
    reference: Trial | None,
    result: str,
) -> TrialSummary:
    """Summarise a trial. Its name and tags go by the test set, and its metrics by what selects."""
    arm, count, sample = study_state.arm(trial), len(trial.runs), statistics.steps(trial)
    metrics = {
        "mean_steps": trial.value,
        "sd_steps": trial.sd,
        "grokked": trial.crossed,
        "runs": count,
    }
    found = inference.compare(reference, trial)
    mark = "★" if result.endswith("winner") else "fresh " if result == _FRESH else ""
    # By default, MLflow's list of runs shows the start of the name, and no metrics.
    name = [
        mark + arm.name,
        f"{'' if sample.exact else '≥'}{_short(sample.mean)}",
        cells.grokked(trial),
        found and f"{found.bound}{found.value:.1f}×",
    ]
    return TrialSummary(
        place=place,
        params={key: str(value) for key, value in parameters(trial.spec).items() if key != "seed"},
        metrics={key: value for key, value in metrics.items() if value is not None},
        run_ids=trial.run_ids,
        name=" ".join(part for part in name if part),
        colour=arm.colour,
        description=_description(arm.label, trial),
        tags={
            "stage": stage,
            "arm": arm.method,
            "steps": cells.mean_and_sd(trial),
            "k/n": f"{sample.grokked.sum()}/{count}",
            "speed-up": cells.estimate(found),
            "verdict": found.verdict if found else cells.NONE,
            "result": result,
            "mean_is_lower_bound": str(trial.crossed < count).lower(),
            "run_ids": " ".join(map(str, trial.run_ids))[:5000],
        },
    )


def _description(label: str, trial: Trial) -> str:
    """Return a trial's page, which links to the curves of its runs, together and one by one."""
    runs = [(s, s.stored) for s in trial.runs if s.stored][:MOST_RUNS]
    together = curves_route([run for _, run in runs])
    parts = [f"[The curves of its runs]({together}) · {markdown(label)}"]
    if trial.spec.task.has_validation:
        parts.append(
            "The metrics go by the validation set, which picks the winners. The name, the tags "
            "and the grok steps go by the test set."
        )
    items = (
        f"- [Seed {run_state.spec.seed}]({run_route(run.entity, 'model-metrics')}), grok step: "
        + markdown(cells.one_run(run_state))
        for run_state, run in runs
    )
    return "\n\n".join([*parts, "\n".join(items)])


def _short(steps: float) -> str:
    if steps < 1000:
        return f"{steps:.0f}"
    decimals = 1 if steps < 10_000 else 0
    return f"{steps / 1000:.{decimals}f}K"
