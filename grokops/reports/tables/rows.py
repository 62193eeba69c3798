"""A trial as a row, beside the paper's figure for it."""

from grokops.reports import cells, inference
from grokops.specs.dotted import flatten
from grokops.specs.naming import parameters
from grokops.specs.study import PaperFigure
from grokops.study.stages import Trial
from grokops.study.standing import Standing

DETAILS = ("Sustained step", "Median", "Seconds", "Each seed")  # too wide for a terminal
_LEGEND = (
    "≥ marks a lower bound: a run that did not grok counts at its budget, or as far as it got. "
    "± is the standard deviation over seeds, and (k/n) the runs that have such a step. Brackets "
    "are 95% intervals, from three seeds up; a speed-up's is a jackknife t interval, paired by "
    "seed, and the verdict says whether it excludes 1."
)
_EARLY = " † grokked before its regulariser started, and so says nothing about the method."


def legend(standing: Standing) -> str:
    early = any(scored.outcome.grokked_before_start for scored in standing.runs.values())
    return _LEGEND + _EARLY * early


def comparison(reference: Trial | None, trial: Trial) -> dict[str, str]:
    found = inference.compare(reference, trial)
    return {"Speed-up": cells.estimate(found), "Verdict": found.verdict if found else cells.NONE}


def trial_row(
    name: str, trial: Trial, reference: Trial | None, figure: PaperFigure | None
) -> dict[str, str]:
    validated, failed = trial.configuration.spec.task.validation_fraction, trial.state == "FAIL"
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


def paper_figure(standing: Standing, trial: Trial) -> PaperFigure | None:
    """What the paper reports for this very configuration."""
    paper, spec = standing.record.study.paper, trial.spec
    ours = parameters(spec)
    known = [(figure.set, figure) for figure in paper.figures]
    for settings, figure in (*known, (paper.winner, paper.best), ({}, paper.baseline)):
        theirs = flatten(settings)
        same_arm = any(key.startswith("regularizer") for key in theirs) == bool(spec.regularizer)
        plain = theirs or standing.label(trial) == "baseline"
        if same_arm and plain and all(ours.get(key) == value for key, value in theirs.items()):
            return figure
    return None
