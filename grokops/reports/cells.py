"""Numbers as text, rounded to the digits that their spread supports."""

import decimal
import math
from typing import Literal

from grokops.reports import statistics
from grokops.reports.inference import Estimate
from grokops.reports.statistics import Sample
from grokops.specs.study import PaperFigure, PaperSteps
from grokops.study.stages import Trial
from grokops.tracking.run_state import RunState

NONE = "–"
# A bound is rounded away from what it claims.
_ROUNDING = {"≥": decimal.ROUND_FLOOR, "≤": decimal.ROUND_CEILING, "": decimal.ROUND_HALF_EVEN}


def count(value: float) -> str:
    return f"{value:,.0f}"


def significant(value: float, digits: int = 2, bound: str = "") -> str:
    """Round to so many significant digits, but keep the units of a number under 1,000."""
    exact = decimal.Decimal(f"{value:.12g}")
    last = exact.adjusted() + 1 - digits
    unit = decimal.Decimal(1).scaleb(min(last, 0) if abs(value) < 1000 else last)
    return f"{exact.quantize(unit, _ROUNDING[bound]):,f}"


def mean(sample: Sample, with_sd: bool = False) -> str:
    """Format a mean of steps, rounded to the second digit of their standard deviation."""
    unit = 10 ** max(math.floor(math.log10(sample.sd)) - 1, 0) if sample.sd else 1
    units = round(sample.mean / unit) if sample.exact else math.floor(sample.mean / unit)
    text = f"{'' if sample.exact else '≥ '}{count(units * unit)}"
    if with_sd and sample.sd is not None and sample.grokked.any():
        return f"{text} ± {count(round(sample.sd / unit) * unit)}"
    return text


def mean_and_sd(trial: Trial, event: str = "grok_step") -> str:
    """Format the mean steps to an event, with their standard deviation.

    The deviation is left out while a run counts only as far as it has got, because it would then
    reflect the order of scheduling.
    """
    sample = statistics.steps(trial, event)
    if trial.state == "FAIL" or not (sample.values.any() or sample.exact):
        return NONE
    settled = (sample.grokked | [run_state.finished for run_state in trial.runs]).all()
    return mean(sample, with_sd=bool(settled))


def among(sample: Sample, trial: Trial) -> str:
    """Format a mean that may be over only some of a trial's runs, and then add their number."""
    if not len(sample.values):
        return NONE
    text = mean(sample, with_sd=trial.state == "COMPLETE")
    every = len(sample.values) == len(trial.runs)
    return text if every else f"{text} ({len(sample.values)}/{len(trial.runs)})"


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
        return count(outcome.grok_step)
    if outcome.status == "censored":
        return f"> {count(outcome.steps)}"
    return f"{outcome.status} at {count(outcome.steps)}" if run_state.stored else NONE


def value_and_interval(found: Estimate) -> tuple[str, str]:
    """Return both as text. They have two digits, or three if the interval is narrow."""
    interval = found.interval if found.has_spread else None
    is_narrow = interval and 1e-9 < interval[1] - interval[0] < 0.1 * abs(found.value)
    digits = 3 if is_narrow else 2
    value = f"{found.bound} {significant(found.value, digits, found.bound)}".strip()
    return value, " to ".join(_end(end, digits) for end in interval or ())


def _end(value: float, digits: int) -> str:
    """Format an interval's end with enough digits to show on which side of 1 it lies."""
    texts = [significant(value, more) for more in range(digits, 5)]
    return next((text for text in texts if float(text.replace(",", "")) != 1), texts[0])


def estimate(found: Estimate | None, unit: str = "×") -> str:
    if found is None:
        return NONE
    value, interval = value_and_interval(found)
    return f"{value}{unit} ({interval})" if interval else f"{value}{unit}"


def rank(places: tuple[int, int]) -> str:
    return " to ".join(map(str, dict.fromkeys(places)))


def paper(figure: PaperFigure | PaperSteps | None) -> str:
    if figure is None:
        return NONE
    parts: list[str | Literal[False] | None] = [
        figure.mean is not None and count(figure.mean),
        figure.sd is not None and f"± {count(figure.sd)}",
    ]
    if isinstance(figure, PaperFigure):
        parts += [figure.grokked and f"({figure.grokked})", figure.note]
    return " ".join(part for part in parts if part) or NONE


def listed(items: list[str], last: str = "and") -> str:
    """Join the items as a sentence does. Semicolons part those that have commas of their own."""
    comma = "; " if any(", " in item for item in items) else ", "
    return f" {last} ".join(filter(None, [comma.join(items[:-1]), *items[-1:]]))
