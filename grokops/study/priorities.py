"""Which of a study's runs need more steps, most urgent first."""

import math
import re
from collections import defaultdict
from dataclasses import replace

from grokops.execution.wants import Scored, Want
from grokops.specs.lineage import Lineage, departure, shared_until
from grokops.study.stages import Trial
from grokops.study.standing import Standing

RACE_STEPS = 500


def _open_runs(trial: Trial | None) -> list[Scored]:
    return [s for s in trial.runs if s.outcome.status == "unfinished"] if trial else []


def wants(standing: Standing, slots: int) -> list[Want]:
    """Stages first, since later ones wait for them. Baselines fill the cores left over."""
    urgent: list[Want] = []
    rest = _open_runs(standing.baseline)
    for stage in standing.stages.values():
        trials = [trial for trial in stage.trials if not trial.pruned]
        if stage.raced:  # whichever is furthest from being dropped
            for trial in sorted(trials, key=lambda trial: sum(trial.bounds)):
                by_step = sorted(_open_runs(trial), key=lambda scored: scored.outcome.steps)
                urgent += [Want(scored, RACE_STEPS) for scored in by_step]
        else:
            urgent += [Want(scored) for trial in trials for scored in _open_runs(trial)]
        rest += [scored for trial in trials for scored in _open_runs(trial.plain)]
    for trial in standing.confirmation.values():
        urgent += map(Want, _open_runs(trial))
        rest += _open_runs(trial.plain)
    rest += _open_runs(standing.fresh_baseline)
    distinct: dict[str, Want] = {}
    for want in (*urgent, *map(Want, rest)):
        distinct.setdefault(want.scored.target.hash, want)
    ordered = list(distinct.values())
    if len(ordered) < 2 * slots and all(stage.trials for stage in standing.stages.values()):
        ordered.sort(key=lambda want: want.step)  # the last few share the cores, and end together
    return _with_fork_points(ordered, standing)


def _with_fork_points(ordered: list[Want], standing: Standing) -> list[Want]:
    """Have runs keep the states that a relative, or a stage not yet open, will start from."""
    announced = {
        start
        for stage in standing.record.study.all_stages
        for key, values in (*((k, [v]) for k, v in stage.set.items()), *stage.grid.items())
        if re.fullmatch(r"(regularizer|methods\.[^.]+)\.start", key)
        for start in values
        if isinstance(start, int)
    }
    starts = defaultdict(set)
    branching: dict[str, list[Lineage]] = defaultdict(list)
    for want in ordered:
        target = want.scored.target
        if not want.scored.run and (parts := departure(target.lineage)) < math.inf:
            starts[target.family].add(int(parts))
            branching[target.family] += [target.lineage] if target.spec.changes else []

    def kept(want: Want) -> frozenset[int]:
        own = want.scored.target.lineage
        ahead = starts[own.family] | (set() if own.turns else announced)
        steps = {step for step in ahead if step < departure(own)}
        partings = (shared_until(own, other) for other in branching[own.family])
        return frozenset(int(step) for step in (*steps, *partings) if 0 < step < math.inf)

    return [replace(want, keep=kept(want)) for want in ordered]
