"""A trial as a row of a table, beside the paper's figure for it."""

import re

from grokops.reports import cells, inference
from grokops.specs.overrides import Document, flatten
from grokops.specs.study import PaperFigure
from grokops.study.stages import Trial
from grokops.study.state import StudyState
from grokops.tracking.naming import parameters

DETAILS = ("Sustained step", "Median", "Seconds", "Each seed")  # too wide for a terminal
_LEGEND = (
    "≥ marks a lower bound: a run that did not grok counts at its budget, or as far as it got. "
    "± is the standard deviation over seeds, and (k/n) the runs that have such a step. Brackets "
    "are 95% intervals, from three seeds up; a speed-up's is a jackknife t interval, paired by "
    "seed, and the verdict says whether it excludes 1."
)
_EARLY = " † grokked before its regulariser started, and so says nothing about the method."


def legend(study_state: StudyState) -> str:
    early = any(run_state.outcome.grokked_before_start for run_state in study_state.runs.values())
    return _LEGEND + _EARLY if early else _LEGEND


def comparison(reference: Trial | None, trial: Trial) -> dict[str, str]:
    found = inference.compare(reference, trial)
    return {"Speed-up": cells.estimate(found), "Verdict": found.verdict if found else cells.NONE}


def trial_row(
    name: str, trial: Trial, reference: Trial | None, figure: PaperFigure | None
) -> dict[str, str]:
    validated, failed = trial.configuration.spec.task.has_validation, trial.state == "FAIL"
    return {
        "Configuration": name,
        "Validation step": cells.mean_and_sd(trial, "validation_step") if validated else cells.NONE,
        "Grok step": cells.NONE if failed else cells.mean_and_sd(trial),
        "Grokked": cells.grokked(trial),
        **comparison(reference, trial),
        "Paper": cells.paper(figure),
        "Sustained step": cells.mean_where_known(trial, "sustained_step"),
        "Median": cells.median(trial),
        "Seconds": cells.seconds(trial),
        "Each seed": "; ".join(map(cells.one_run, trial.runs)),
    }


def paper_figure(study_state: StudyState, trial: Trial) -> PaperFigure | None:
    """Return what the paper reports for exactly this configuration, in this trial's stage."""
    paper = study_state.record.study.paper
    stages = [
        name
        for name, stage in study_state.stages.items()
        if any(trial is own or trial is own.plain for own in stage.trials)
    ]
    figures = [(f.set, f) for f in paper.figures if f.stage in stages]
    figures += [(f.set, f) for f in paper.figures if f.stage is None]
    baseline, ours = parameters(study_state.record.baseline.spec), parameters(trial.spec)
    swept = flatten(trial.configuration.params)
    for settings, figure in (*figures, (paper.winner, paper.best), ({}, paper.baseline)):
        theirs = flatten(settings)
        # A setting that the figure does not name has the baseline's value, so the trial's sweep
        # must leave it at that value.
        unnamed = [key for key in swept if key not in theirs and key in baseline]
        same_arm = _method_sections(theirs) == _method_sections(ours)
        plain = theirs or study_state.label(trial) == "baseline"
        matches = all(ours.get(key) == value for key, value in theirs.items())
        if same_arm and plain and matches and all(ours[key] == baseline[key] for key in unnamed):
            return figure
    return None


def _method_sections(settings: Document) -> set[str]:
    found = (re.match(r"regularizer|methods\.[^.]+", key) for key in settings)
    return {match[0] for match in found if match}
