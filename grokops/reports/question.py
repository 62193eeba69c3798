"""What a study asks, as its shape tells, and the trials that answer it."""

import functools
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from grokops.reports import inference, statistics
from grokops.reports.inference import SpeedUp
from grokops.specs.overrides import Document, flatten
from grokops.specs.study import PAPER_STAGE, PaperFigure
from grokops.study.arms import Arm
from grokops.study.stages import Stage, Trial, best
from grokops.study.state import StudyState
from grokops.tracking.naming import is_method_key, parameters, settings_label
from grokops.tracking.run_state import RunState

MOST_LISTED = 8  # a sentence lists the values of a sweep up to this number
PAPERS_SETTING = "the paper's setting"


@dataclass(frozen=True)
class Result:
    """A trial as a row of a table or a series of a figure."""

    arm: Arm
    trial: Trial
    reference: Trial | None  # what its speed-up is measured against; a baseline has none
    paper: PaperFigure | None
    role: str = ""  # such as `winner` or `control`
    is_fresh: bool = False

    @property
    def name(self) -> str:
        return f"{self.arm.name} ({self.role})" if self.role else self.arm.name

    @property
    def title(self) -> str:
        """The arm's name, with any swept values that the name leaves out."""
        words = self.arm.name.split()
        swept = (
            settings_label({key: value})
            for key, value in self.trial.configuration.params.items()
            if self.trial.spec.every_method or not is_method_key(key)  # a pair has no method
        )
        return " ".join([*words, *(text for text in swept if text not in words)])

    @property
    def seeds(self) -> tuple[int, ...]:
        return tuple(run_state.spec.seed for run_state in self.trial.runs)

    @functools.cached_property
    def speed_up(self) -> SpeedUp | None:
        return inference.compare(self.reference, self.trial)


class Question:
    """A study's stages, sorted by the part that they play in its finding."""

    def __init__(self, study_state: StudyState) -> None:
        self.study_state, self.study = study_state, study_state.record.study
        stages = list(study_state.stages.values())
        confirmed = self.study.confirm.stages if self.study.confirm else ()
        # A stage that only hands its winner on to the next is a step of tuning, and no answer.
        final = [
            stage
            for stage in stages
            if stage.spec.name in (*confirmed, self.study.reference)
            or not any(_continues(later, stage) for later in stages)
        ]
        competing = [s for s in stages if s.spec.competes and s.spec.name != PAPER_STAGE]
        # In these stages every trial is part of the answer, and not only the best one.
        self.sweeps = [s for s in final if _is_sweep(s, alone=len(competing) == 1)]
        self.rivals = [s for s in final if s.spec.competes and s.spec.name != PAPER_STAGE]
        self.controls = [s for s in final if s.spec.control and not self.sweeps_over(s)]

    def sweeps_over(self, stage: Stage) -> bool:
        return any(stage is sweep for sweep in self.sweeps)

    @property
    def asks_for_lag(self) -> bool:
        """Whether the study is about geometry: it quotes a lag, or it probes the neighbours."""
        paper, probes = self.study.paper, self.study_state.record.baseline.spec.probes
        quoted = any(f and f.lag for f in (paper.baseline, paper.best, *paper.figures))
        return quoted or any(probe.kind == "neighbors" for probe in probes)

    def result(self, trial: Trial, reference: Trial | None = None, role: str = "") -> Result:
        figure = paper_figure(self.study_state, trial)
        return Result(self.study_state.arm(trial), trial, reference, figure, role)

    def results_of(self, stage: Stage) -> list[Result]:
        """Return every trial of a stage, after the baseline that it is measured against."""
        results = [self.result(stage.baseline)] if stage.baseline and not stage.spec.paired else []
        for trial in stage.trials:
            won = trial is stage.winner and stage.spec.competes and stage.spec.size > 1
            role = "winner" if won else "pruned" if trial.state == "PRUNED" else ""
            results += [self.result(trial.plain)] if trial.plain else []
            results.append(self.result(trial, trial.plain or stage.baseline, role))
        return results

    def leader(self, stage: Stage) -> Result | None:
        """Return the trial that stands for a stage: its winner, or else its best so far."""
        only = stage.trials[0] if stage.spec.size == 1 and stage.trials else None
        trial = only or stage.carried or best(stage.trials)
        if trial is None:
            return None
        won = trial is self.study_state.winner and self.study_state.was_picked
        role = "control" if stage.spec.control else "winner" if won else ""
        return self.result(trial, trial.plain or stage.baseline, role)

    def confirmed(self, stage: Stage) -> Result | None:
        """Return a stage's winner on the fresh seeds, for which the paper has no figure."""
        if (trial := self.study_state.confirmation.get(stage.spec.name)) is None:
            return None
        reference = trial.plain or self.study_state.fresh_baseline
        return Result(self.study_state.arm(trial), trial, reference, None, is_fresh=True)

    @functools.cached_property
    def papers_setting(self) -> Result | None:
        """The paper's winner, if `--paper` has run it or a step of tuning has tried it."""
        stages, paper = self.study_state.stages.values(), self.study.paper
        found = [
            self.result(trial, trial.plain or stage.baseline, PAPERS_SETTING)
            for stage in reversed(stages)
            if paper.winner and not self.sweeps_over(stage)
            for trial in stage.trials
            if _matcher(self.study_state, trial)(paper.winner)
        ]
        seeds = paper.seeds or self.study.seeds
        chosen = max(found, key=lambda result: result.seeds == seeds, default=None)
        return chosen and replace(chosen, paper=paper.best or chosen.paper)

    @functools.cached_property
    def headline(self) -> list[Result]:
        """The best of each rival stage, the paper's setting and the controls, with baselines."""
        leaders = [self.leader(stage) for stage in self.rivals if not self.sweeps_over(stage)]
        chosen = [*leaders, self.papers_setting, *map(self.leader, self.controls)]
        results, baseline = [result for result in chosen if result], self.study_state.baseline
        if baseline and not (results or self.sweeps):  # no trial has ended yet
            return [self.result(baseline)]
        return self._with_baselines(results)

    @functools.cached_property
    def fresh(self) -> list[Result]:
        """The confirmed winners on the fresh seeds, best first, after their baselines."""
        found = (self.confirmed(stage) for stage in self.study_state.stages.values())
        ranked = sorted(filter(None, found), key=lambda result: statistics.merit([result.trial]))
        return [replace(result, paper=None) for result in self._with_baselines(ranked)]

    @functools.cached_property
    def shown(self) -> list[Result]:
        """The arms whose curves are drawn: those that the finding is about, once started."""
        small = [stage for stage in self.sweeps if stage.spec.size <= MOST_LISTED]
        results = [*(r for stage in small for r in self.results_of(stage)), *self.headline]
        results += map(self.result, self.study_state.compared)
        by_arm: dict[Arm, Result] = {}
        for result in results:
            if result.trial.started:
                by_arm.setdefault(result.arm, result)
        return list(by_arm.values())

    @property
    def portrayed(self) -> list[tuple[str, RunState]]:
        """The median run of the best trial and of its baseline, each under a title."""
        trials = [trial for trial in self.study_state.compared if trial.started]
        return [(self.result(trial).title, trial.typical) for trial in trials]

    def _with_baselines(self, results: list[Result]) -> list[Result]:
        """Put the results' baselines before them, and join results that are the same runs."""
        baselines = [self.result(result.reference) for result in results if result.reference]
        distinct: dict[tuple[Arm, tuple[int, ...]], Result] = {}
        for result in (*baselines, *results):
            first = distinct.get((result.arm, result.seeds), result)
            role = ", ".join(filter(None, dict.fromkeys([first.role, result.role])))
            distinct[result.arm, result.seeds] = replace(result, role=role)
        count = Counter(arm for arm, _ in distinct)
        return [
            replace(r, role=r.role or f"{len(r.seeds)} seeds") if count[r.arm] > 1 else r
            for r in distinct.values()
        ]


def _continues(later: Stage, stage: Stage) -> bool:
    return later.spec.after == stage.spec.name and later.spec.control == stage.spec.control


def _is_sweep(stage: Stage, alone: bool) -> bool:
    spec = stage.spec
    if spec.survey or (spec.paired and spec.grid and spec.size > 1):
        return True
    return alone and spec.competes and len(spec.grid) == 1 and 1 < spec.size <= MOST_LISTED


def paper_figure(study_state: StudyState, trial: Trial) -> PaperFigure | None:
    """Return what the paper reports for exactly this configuration, in this trial's stage."""
    paper = study_state.record.study.paper
    if not (paper.figures or paper.best or paper.baseline):
        return None
    stages = [
        name
        for name, stage in study_state.stages.items()
        if any(trial is own or trial is own.plain for own in stage.trials)
    ]
    figures = [(f.set, f) for f in paper.figures if f.stage in stages]
    figures += [(f.set, f) for f in paper.figures if f.stage is None]
    figures += [(s, f) for s, f in ((paper.winner, paper.best), ({}, paper.baseline)) if f]
    matches = _matcher(study_state, trial)
    return next((figure for settings, figure in figures if matches(settings)), None)


def _matcher(study_state: StudyState, trial: Trial) -> Callable[[Document], bool]:
    """Return a test of whether the trial is the baseline with some settings changed."""
    baseline, ours = parameters(study_state.record.baseline.spec), parameters(trial.spec)
    # A setting that is not named has the baseline's value, so the trial's sweep must leave it so.
    swept = {key: baseline[key] for key in flatten(trial.configuration.params) if key in baseline}

    def matches(settings: Document) -> bool:
        if not (theirs := flatten(settings)):
            return not study_state.arm(trial).settings
        same_methods = _method_sections(theirs) == _method_sections(ours)
        return same_methods and all(ours.get(k) == value for k, value in (swept | theirs).items())

    return matches


def _method_sections(settings: Document) -> set[str]:
    found = (re.match(r"regularizer|methods\.[^.]+", key) for key in settings)
    return {match[0] for match in found if match}
