"""A study's standing, worked out from its record and its runs' curves. Nothing here is stored."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Literal

from grokops.outcomes import Curve, Outcome, outcome
from grokops.specs.naming import trial_label
from grokops.specs.run import RunSpec, identity, yardstick
from grokops.specs.study import PAPER_STAGE, StageSpec
from grokops.study.record import Configuration, StudyRecord
from grokops.tracking.runs import Runs, StoredRun, Target

TrialState = Literal["WAITING", "RUNNING", "COMPLETE", "PRUNED", "FAIL"]
Lookup = Callable[[Target], StoredRun | None]
_NOT_STARTED = outcome(Curve(), RunSpec(), step=0)


@dataclass(frozen=True)
class Scored:
    """One run of a study, stored or not yet."""

    target: Target
    run: StoredRun | None
    outcome: Outcome

    @classmethod
    def of(cls, target: Target, run: StoredRun | None) -> "Scored":
        return cls(target, run, run.outcome(target.spec) if run else _NOT_STARTED)

    @property
    def finished(self) -> bool:
        return self.outcome.status not in ("unfinished", "failed")

    @property
    def crossing(self) -> int | None:
        """What a study selects on: the grok step, or the validation set's crossing."""
        outcome = self.outcome
        return (
            outcome.validation_step
            if self.target.spec.task.validation_fraction
            else outcome.grok_step
        )

    def at_least(self, crossing: int | None) -> int:
        """min(crossing, budget) if that is known, else a lower bound on it."""
        if crossing is not None:
            return crossing
        return self.target.spec.steps if self.finished else self.outcome.steps


@dataclass(frozen=True)
class Trial:
    """One configuration on some seeds."""

    configuration: Configuration
    runs: tuple[Scored, ...]
    pruned: bool = False
    plain: "Trial | None" = None  # in a paired stage: the same without the regulariser

    @functools.cached_property
    def state(self) -> TrialState:
        statuses = {scored.outcome.status for scored in self.runs}
        if "failed" in statuses:
            return "FAIL"
        if "unfinished" not in statuses:
            return "COMPLETE"
        if self.pruned:
            return "PRUNED"
        return "RUNNING" if any(scored.run for scored in self.runs) else "WAITING"

    @property
    def ended(self) -> bool:
        return self.state not in ("WAITING", "RUNNING")

    @property
    def spec(self) -> RunSpec:
        """That of its first run."""
        return self.runs[0].target.spec

    def compares_with(self, other: "Trial") -> bool:
        """Whether both learn the same examples, and are measured alike."""
        ours, theirs = ((identity(t.spec)["task"], yardstick(t.spec)) for t in (self, other))
        return ours == theirs

    @functools.cached_property
    def bounds(self) -> list[int]:
        return [scored.at_least(scored.crossing) for scored in self.runs]

    @property
    def value(self) -> float | None:
        """The mean of min(grok step, budget); for a pruned trial, a lower bound on it."""
        return fmean(self.bounds) if self.state in ("COMPLETE", "PRUNED") else None

    @property
    def sd(self) -> float | None:
        return stdev(self.bounds) if self.state == "COMPLETE" and len(self.runs) > 1 else None

    @functools.cached_property
    def crossed(self) -> int:
        return sum(scored.crossing is not None for scored in self.runs)

    @property
    def run_ids(self) -> list[str | None]:
        return [scored.run.id if scored.run else None for scored in self.runs]

    @property
    def final_accuracy(self) -> float:
        """On the set that the study selects on."""
        spec, accuracies = self.configuration.spec, []
        key = "val/acc" if spec.task.validation_fraction else "test/acc"
        for scored in self.runs:
            column = scored.run.curve.until(scored.outcome.steps)[key] if scored.run else None
            accuracies.append(0.0 if column is None or not len(column) else column[-1])
        return fmean(accuracies)

    @property
    def most_accurate(self) -> tuple[Scored, int] | None:
        """The run and step of its best kept weights, on the set that the study selects on. Of
        equals, those of a grok step go first, and then the earliest."""
        key = "val/acc" if self.spec.task.validation_fraction else "test/acc"
        kept = [
            ((-run.curve.at(step, key), step != scored.outcome.grok_step, step), scored, run)
            for scored in self.runs
            if (run := scored.run)
            for step in run.kept_steps()
            if step <= scored.outcome.steps and step in run.curve["step"]
        ]
        ranked = sorted(kept, key=lambda entry: entry[0])
        return next(((s, rank[2]) for rank, s, run in ranked if run.checkpoint(rank[2])), None)

    @property
    def fastest(self) -> Scored | None:
        grokked = [scored for scored in self.runs if scored.outcome.status == "grokked"]
        return min(grokked, key=lambda scored: scored.at_least(scored.crossing), default=None)


def best(trials: Sequence[Trial]) -> Trial | None:
    """The lowest value among trials in which a run grokked; then more runs, then the first."""
    eligible = [trial for trial in trials if trial.state == "COMPLETE" and trial.crossed]
    return min(eligible, key=lambda trial: (fmean(trial.bounds), -trial.crossed), default=None)


def race(trials: Sequence[Trial]) -> list[Trial]:
    """Drop each trial whose bound on its summed steps is strictly above a finished one's sum."""
    leader = best(trials)
    bar = sum(leader.bounds) if leader else float("inf")
    return [Trial(t.configuration, t.runs, sum(t.bounds) > bar, t.plain) for t in trials]


@dataclass(frozen=True)
class Stage:
    spec: StageSpec
    trials: tuple[Trial, ...]
    baseline: Trial | None  # on this stage's seeds; a survey has none
    raced: bool

    @functools.cached_property
    def decided(self) -> bool:
        return len(self.trials) == self.spec.size and all(trial.ended for trial in self.trials)

    @functools.cached_property
    def failed(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.state == "FAIL"]

    @functools.cached_property
    def winner(self) -> Trial | None:
        return best(self.trials) if self.decided and not self.spec.survey else None

    @property
    def carried(self) -> Trial | None:
        """What a later stage starts from: if nothing grokked, the best final accuracy. Nothing
        does while a trial has failed, since that one might have won."""
        if not self.decided or self.failed or self.spec.survey:
            return None
        complete = [trial for trial in self.trials if trial.state == "COMPLETE"]
        return self.winner or max(complete, key=lambda trial: trial.final_accuracy, default=None)


class Standing:
    def __init__(self, record: StudyRecord, lookup: Lookup) -> None:
        self.record, self._lookup = record, lookup

    @classmethod
    def read(cls, record: StudyRecord, runs: Runs) -> "Standing":
        if (pinned := record.imported_runs) is None:
            return cls(record, runs.find)
        return cls(record, lambda target: runs.by_id.get(pinned.get(target.hash, "")))

    def trial(
        self, configuration: Configuration, seeds: Sequence[int], paired: bool = False
    ) -> Trial:
        def scored(plain: bool) -> tuple[Scored, ...]:
            return tuple(Scored.of(t, self._lookup(t)) for t in configuration.targets(seeds, plain))

        plain = Trial(configuration, scored(True)) if paired else None
        return Trial(configuration, scored(False), plain=plain)

    def trials(self, spec: StageSpec, configurations: Sequence[Configuration]) -> list[Trial]:
        seeds = self.record.study.seeds_of(spec)
        return [self.trial(configuration, seeds, spec.paired) for configuration in configurations]

    def stage(self, spec: StageSpec, trials: Sequence[Trial]) -> Stage:
        # TPE learns from every value, and a pruned one would depend on the order of the work.
        raced = self.record.raced and not (spec.ranges or spec.survey)
        seeds = self.record.study.seeds_of(spec)
        baseline = None if spec.survey else self.trial(self.record.baseline, seeds)
        return Stage(spec, tuple(race(trials) if raced else trials), baseline, raced)

    @functools.cached_property
    def stages(self) -> dict[str, Stage]:
        tried = self.record.trials
        return {s.name: self.stage(s, self.trials(s, tried[s.name])) for s in self.record.stages}

    @functools.cached_property
    def baseline(self) -> Trial | None:
        """None if every stage is a survey."""
        return self.trial(self.record.baseline, self.record.seeds) if self.record.seeds else None

    @functools.cached_property
    def contest(self) -> list[Stage]:
        """The stages that settle the study's winner, once they are all decided; until then the
        paper's setting stands in, if that has been run."""
        for names in (self.record.study.contenders, (PAPER_STAGE,)):
            if names and all(name in self.stages and self.stages[name].decided for name in names):
                return [self.stages[name] for name in names]
        return []

    @property
    def winner(self) -> Trial | None:
        return best([trial for stage in self.contest for trial in stage.trials])

    @property
    def compared(self) -> list[Trial]:
        """The baseline and the winner; while there is none, the leader or any started trial."""
        stages = [stage for stage in self.stages.values() if not stage.spec.control]
        trials = [trial for stage in stages for trial in stage.trials]
        carried = (stage.carried for stage in reversed(stages) if stage.carried)
        started = (t for t in trials if any(s.run and s.run.curve for s in t.runs))
        shown = self.winner or best(trials) or next(carried, None) or next(started, None)
        return [t for t in ((self.reference(shown), shown) if shown else (self.baseline,)) if t]

    @property
    def was_picked(self) -> bool:
        """Whether the winner had rivals, so that its own seeds flatter it."""
        rivals = sum(len(stage.trials) for stage in self.stages.values() if stage.spec.competes)
        return rivals > 1 and all(stage.spec.name != PAPER_STAGE for stage in self.contest)

    def stage_of(self, trial: Trial) -> Stage:
        return next(s for s in self.stages.values() if any(t is trial for t in s.trials))

    def reference(self, trial: Trial) -> Trial | None:
        """What a stage's trial is measured against, seed for seed."""
        return trial.plain or self.stage_of(trial).baseline

    def label(self, trial: Trial) -> str:
        return trial_label(trial.spec, self.record.baseline.spec)

    @functools.cached_property
    def confirmation(self) -> dict[str, Trial]:
        """On the fresh seeds: each confirmed stage's winner."""
        seeds, chosen = self.record.study.fresh_seeds, self.record.confirmed.items()
        paired = {stage.name for stage in self.record.stages if stage.paired}
        return {name: self.trial(c, seeds, name in paired) for name, c in chosen if seeds}

    @functools.cached_property
    def fresh_baseline(self) -> Trial | None:
        seeds = self.record.study.fresh_seeds
        return self.trial(self.record.baseline, seeds) if seeds and self.record.confirming else None

    @property
    def unconfirmed(self) -> list[Stage]:
        """The stages whose confirmation waits for a trial that failed."""
        confirm = self.record.study.confirm
        names = confirm.stages if confirm and self.fresh_baseline else ()
        waiting = (stage for name, stage in self.stages.items() if name in names and stage.failed)
        return [stage for stage in waiting if stage.spec.name not in self.confirmation]

    @property
    def featured(self) -> list[Trial]:
        """The baselines, and the winners of the study and of its confirmation."""
        trials = [self.baseline, self.winner, self.fresh_baseline, *self.confirmation.values()]
        return [t for trial in trials if trial for t in (trial, trial.plain) if t]

    def groups(self) -> Iterator[tuple[str, Trial]]:
        """Every trial, under its stage's name or `baseline`; on fresh seeds, after `confirm`."""
        if self.baseline:
            yield "baseline", self.baseline
        named = [(name, trial) for name, stage in self.stages.items() for trial in stage.trials]
        if self.fresh_baseline:
            named.append(("confirm baseline", self.fresh_baseline))
        named += [(f"confirm {name}", trial) for name, trial in self.confirmation.items()]
        for name, trial in named:
            yield name, trial
            if trial.plain:
                yield name, trial.plain

    @functools.cached_property
    def runs(self) -> dict[str, Scored]:
        """The distinct runs, by hash. One that serves under two budgets has the longer here."""
        found: dict[str, Scored] = {}
        for _, trial in self.groups():
            for scored in trial.runs:
                known = found.setdefault(scored.target.hash, scored)
                if scored.target.spec.steps > known.target.spec.steps:
                    found[scored.target.hash] = scored
        return found

    @property
    def stored(self) -> dict[str, StoredRun]:
        """Those that the store has, by id."""
        return {scored.run.id: scored.run for scored in self.runs.values() if scored.run}

    @property
    def finished(self) -> bool:
        paired = (t.plain for s in self.stages.values() for t in s.trials if not t.pruned)
        others = (self.baseline, self.fresh_baseline, *self.confirmation.values(), *paired)
        decided = all(stage.decided for stage in self.stages.values()) and not self.unconfirmed
        return decided and all(trial.ended for trial in others if trial)
