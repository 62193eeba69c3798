"""Showing progress on standard error, as a live display on a terminal or else as plain lines."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

lazy from rich.console import Console, Group
lazy from rich.live import Live
lazy from rich.text import Text

lazy from grokops.execution.timing import duration
lazy from grokops.reports import cells
lazy from grokops.study.coordinator import Progress, Watcher
lazy from grokops.study.stages import best
lazy from grokops.study.state import StudyState
lazy from grokops.tracking.naming import configuration_label
lazy from grokops.tracking.run_state import RunState

_PLAIN_SECONDS = 15
_SHOWN_RUNS = 16


@contextmanager
def display() -> Iterator[Watcher]:
    if sys.stderr.isatty():
        with Live(console=Console(stderr=True), auto_refresh=False, transient=True) as live:
            yield lambda now: live.update(Group(*map(Text, _lines(now))), refresh=True)
        return
    printed = -float("inf")

    def print_now_and_then(now: Progress) -> None:
        nonlocal printed
        if time.monotonic() - printed >= _PLAIN_SECONDS:
            printed = time.monotonic()
            print("\n".join(_lines(now)), file=sys.stderr, flush=True)

    yield print_now_and_then


def _lines(now: Progress) -> list[str]:
    parts = _study_state(now.study_state) if now.study_state else []
    if now.seconds_left is not None:
        low, high = map(duration, now.seconds_left)
        single = f"{'about' if now.study_state else 'at most'} {high}"
        parts.append(f"{single if low == high else f'{low} to {high}'} left")
    hidden = len(now.active) - _SHOWN_RUNS
    lines = [" | ".join(parts), *(active_run(s, now.study_state) for s in now.active[:_SHOWN_RUNS])]
    if hidden > 0:
        lines.append(f"  and {hidden} more")
    return [line for line in lines if line]


def _study_state(study_state: StudyState) -> list[str]:
    runs = study_state.runs.values()
    stage = next((stage for stage in study_state.stages.values() if not stage.decided), None)
    parts = [f"stage {stage.spec.name}" if stage else "baselines and confirmation"]
    parts.append(f"{sum(run_state.finished for run_state in runs)}/{len(runs)} runs done")
    leader = best(stage.trials) if stage else study_state.winner
    if leader and not (stage and stage.spec.survey):
        parts.append(f"leader {study_state.label(leader)} at {cells.count(leader.value or 0)}")
    return parts


def active_run(run_state: RunState, study_state: StudyState | None) -> str:
    """Return a line with the run's label, step and latest accuracies."""
    spec, outcome = run_state.spec, run_state.outcome
    own = study_state.trial_of(run_state) if study_state else None
    label = study_state.label(own) if study_state and own else configuration_label(spec)
    line = f"  {label} seed={spec.seed}: step {outcome.steps:,}"
    if outcome.train_accuracy is None:
        return line
    return f"{line}, train {outcome.train_accuracy:.3f}, test {outcome.test_accuracy:.3f}"
