"""Formatting numbers as the text of a table's cells."""

from grokops.reports import statistics
from grokops.reports.inference import Estimate
from grokops.specs.study import PaperFigure, PaperSteps
from grokops.study.stages import Trial
from grokops.tracking.run_state import RunState

NONE = "–"


def count(value: float) -> str:
    return f"{value:,.0f}"


def mean_and_sd(trial: Trial, event: str = "grok_step") -> str:
    """Format the mean steps to an event, with their standard deviation.

    The deviation is left out while a run counts only as far as it has got, because it would then
    reflect the order of scheduling.
    """
    sample = statistics.steps(trial, event)
    if not sample.values.any() and not sample.exact:
        return NONE
    settled = (sample.grokked | [run_state.finished for run_state in trial.runs]).all()
    spread = f" ± {count(sample.sd)}" if settled and sample.sd is not None else ""
    return f"{'' if sample.exact else '≥ '}{count(sample.mean)}{spread}"


def grokked(trial: Trial) -> str:
    """Format how many runs grokked as k/n, noting any that diverged, failed or are unfinished."""
    statuses = [run_state.outcome.status for run_state in trial.runs]
    odd = [
        f"{statuses.count(s)} {s}" for s in ("diverged", "failed", "unfinished") if s in statuses
    ]
    ratio = f"{statistics.steps(trial).grokked.sum()}/{len(statuses)}"
    return f"{ratio} ({', '.join(odd)})" if odd else ratio


def one_run(run_state: RunState) -> str:
    """Format a run's grok step, or how far it got without grokking."""
    outcome = run_state.outcome
    if outcome.grok_step is not None:
        return count(outcome.grok_step) + ("†" if outcome.grokked_before_start else "")
    if outcome.status == "censored":
        return f"> {count(outcome.steps)}"
    return f"{outcome.status} at {count(outcome.steps)}" if run_state.stored else NONE


def estimate(found: Estimate | None, digits: int = 2, unit: str = "×") -> str:
    if found is None:
        return NONE
    text = f"{found.bound} {found.value:,.{digits}f}{unit}".strip()
    if found.interval:
        text += f" [{found.interval[0]:,.{digits}f}, {found.interval[1]:,.{digits}f}]"
    return text


def rank(places: tuple[int, int]) -> str:
    return " to ".join(map(str, dict.fromkeys(places)))


def seeds(trial: Trial) -> str:
    return ", ".join(str(run_state.spec.seed) for run_state in trial.runs)


def seconds(trial: Trial) -> str:
    sample = statistics.seconds(trial)
    if not sample.values.any():
        return NONE
    engine = statistics.clock(trial) or "mixed"
    return f"{'' if sample.exact else '≥ '}{sample.mean:,.1f} ({engine})"


def median(trial: Trial) -> str:
    found = statistics.median(statistics.steps(trial))
    return NONE if found is None else count(found)


def paper(figure: PaperFigure | None) -> str:
    if figure is None:
        return NONE
    parts = [
        figure.mean is not None and count(figure.mean),
        figure.sd is not None and f"± {count(figure.sd)}",
        figure.grokked and f"({figure.grokked})",
        figure.note,
    ]
    return " ".join(part for part in parts if part) or NONE


def paper_steps(steps: PaperSteps | None) -> str:
    return paper(PaperFigure(mean=steps.mean, sd=steps.sd) if steps else None)


def mean_where_known(trial: Trial, outcome: str, digits: int = 0) -> str:
    """Format an outcome's mean over the runs that have it, followed by their number as k/n."""
    known = [
        v for run_state in trial.runs if (v := getattr(run_state.outcome, outcome)) is not None
    ]
    if not known:
        return NONE
    return f"{sum(known) / len(known):,.{digits}f} ({len(known)}/{len(trial.runs)})"
