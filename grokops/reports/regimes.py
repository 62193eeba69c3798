"""The four ways in which a run can end, as a phase diagram tells them apart."""

from collections import Counter

from grokops.outcomes import Outcome
from grokops.study.stages import Trial

REGIMES = ("never fitted", "memorised", "grokked late", "generalised at once")
_AT_ONCE = 2  # it grokked within this many times its memorise step


def regime(outcome: Outcome) -> str | None:
    """None for a run that has failed, or whose regime further steps could still change."""
    if outcome.grok_step is not None:
        return REGIMES[3 if outcome.grok_step <= _AT_ONCE * (outcome.memorize_step or 0) else 2]
    if outcome.status in ("unfinished", "failed"):
        return None
    return REGIMES[0 if outcome.memorize_step is None else 1]


def regime_counts(trial: Trial) -> dict[str, int]:
    counted = Counter(regime(scored.outcome) for scored in trial.runs)
    return {name: counted[name] for name in REGIMES}


def commonest(trial: Trial) -> tuple[str, int]:
    """With its number of runs. Of two as common, the one that got less far."""
    return max(regime_counts(trial).items(), key=lambda entry: entry[1])
