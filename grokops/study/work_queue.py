"""Listing the runs of a study that need more steps, most urgent first."""

import math
import re
from collections import defaultdict
from dataclasses import replace

from grokops.execution.scheduler import WorkItem
from grokops.specs.lineage import Lineage, departure, shared_until
from grokops.study.stages import Trial
from grokops.study.state import StudyState
from grokops.tracking.run_state import RunState

RACE_STEPS = 500


def _open_runs(trial: Trial | None) -> list[RunState]:
    return [s for s in trial.runs if s.outcome.status == "unfinished"] if trial else []


def work_queue(study_state: StudyState, slots: int) -> list[WorkItem]:
    """Return a work item for each unfinished run, most urgent first.

    The stages' runs come first, because later stages wait for them. But baselines get as many steps
    as the stages have had, so that there is something to compare with, and they fill spare cores.
    """
    urgent: list[WorkItem] = []
    rest = _open_runs(study_state.baseline)
    for stage in study_state.stages.values():
        trials = [trial for trial in stage.trials if not trial.pruned]
        if stage.raced:  # start with the trial that is furthest from being pruned
            for trial in sorted(trials, key=lambda trial: sum(trial.bounds)):
                by_step = sorted(_open_runs(trial), key=lambda run_state: run_state.outcome.steps)
                urgent += [WorkItem(run_state, RACE_STEPS) for run_state in by_step]
        else:
            urgent += [WorkItem(run_state) for trial in trials for run_state in _open_runs(trial)]
        rest += [run_state for trial in trials for run_state in _open_runs(trial.plain)]
    for trial in study_state.confirmation.values():
        urgent += map(WorkItem, _open_runs(trial))
        rest += _open_runs(trial.plain)
    rest += _open_runs(study_state.fresh_baseline)
    distinct: dict[str, WorkItem] = {}
    for item in (*map(WorkItem, _lagging_baselines(study_state)), *urgent, *map(WorkItem, rest)):
        distinct.setdefault(item.run_state.hash, item)
    ordered = list(distinct.values())
    if len(ordered) < 2 * slots and all(stage.trials for stage in study_state.stages.values()):
        # The last few runs take turns on the cores, so that they end together.
        ordered.sort(key=lambda item: item.step)
    return _with_fork_points(ordered, study_state)


def _lagging_baselines(study_state: StudyState) -> list[RunState]:
    """Return the baselines of the runs that have begun, if they have had fewer steps than those."""
    stages, fresh = study_state.stages.values(), study_state.confirmation.values()
    tuning = [(trial, trial.plain or stage.baseline) for stage in stages for trial in stage.trials]
    confirming = [(trial, trial.plain or study_state.fresh_baseline) for trial in fresh]
    lagging: list[RunState] = []
    for compared in (tuning, confirming):
        pairs = [
            (run_state, baseline)
            for trial, reference in compared
            if reference and not trial.pruned
            for run_state, baseline in zip(trial.runs, reference.runs, strict=True)
            if run_state.outcome.steps
        ]
        steps = {run_state.hash: run_state.outcome.steps for run_state, _ in pairs}
        baselines = {baseline.hash: baseline for _, baseline in pairs}.values()
        if sum(baseline.outcome.steps for baseline in baselines) < sum(steps.values()):
            lagging += (s for s in baselines if s.outcome.status == "unfinished")
    return sorted(lagging, key=lambda run_state: run_state.outcome.steps)


def _with_fork_points(ordered: list[WorkItem], study_state: StudyState) -> list[WorkItem]:
    """Have each run keep the states that a related run or an unopened stage will fork from."""
    announced = {
        start
        for stage in study_state.record.study.all_stages
        for key, values in (*((k, [v]) for k, v in stage.set.items()), *stage.grid.items())
        if re.fullmatch(r"(regularizer|methods\.[^.]+)\.start", key)
        for start in values
        if isinstance(start, int)
    }
    starts = defaultdict(set)
    branching: dict[str, list[Lineage]] = defaultdict(list)
    for item in ordered:
        run_state = item.run_state
        if not item.run_state.stored and (parts := departure(run_state.lineage)) < math.inf:
            starts[run_state.family].add(int(parts))
            branching[run_state.family] += [run_state.lineage] if run_state.spec.changes else []

    def kept(item: WorkItem) -> frozenset[int]:
        own = item.run_state.lineage
        ahead = starts[own.family] | (set() if own.turns else announced)
        steps = {step for step in ahead if step < departure(own)}
        partings = (shared_until(own, other) for other in branching[own.family])
        return frozenset(int(step) for step in (*steps, *partings) if 0 < step < math.inf)

    return [replace(item, keep=kept(item)) for item in ordered]
