"""A study's state, which is derived from its record and its runs' curves and is never stored."""

import functools
from collections.abc import Callable, Iterator, Sequence

from grokops.specs.study import PAPER_STAGE, StageSpec
from grokops.study.arms import Arm, arms
from grokops.study.record import Configuration, StudyRecord
from grokops.study.stages import Stage, Trial, best, race
from grokops.tracking.run_state import RunState
from grokops.tracking.runs import Runs
from grokops.tracking.stored_run import StoredRun

Lookup = Callable[[RunState], StoredRun | None]


class StudyState:
    def __init__(self, record: StudyRecord, lookup: Lookup) -> None:
        self.record, self._lookup = record, lookup

    @classmethod
    def read(cls, record: StudyRecord, runs: Runs) -> StudyState:
        if (pinned := record.imported_runs) is None:
            return cls(record, runs.find)
        return cls(record, lambda run_state: runs.by_id.get(pinned.get(run_state.hash, "")))

    def portable(self) -> StudyState:
        """Return the same runs under a record that names no folder of this machine."""
        record = self.record.portable()
        return self if record is self.record else StudyState(record, self._lookup)

    def trial(
        self, configuration: Configuration, seeds: Sequence[int], paired: bool = False
    ) -> Trial:
        run_states = map(self.record.stand_in, configuration.run_states(seeds))
        runs = tuple(run_state.found(self._lookup(run_state)) for run_state in run_states)
        plain = self.trial(configuration.plain, seeds) if paired else None
        return Trial(configuration, runs, plain=plain)

    def trials(self, spec: StageSpec, configurations: Sequence[Configuration]) -> list[Trial]:
        seeds = self.record.study.seeds_of(spec)
        return [self.trial(configuration, seeds, spec.paired) for configuration in configurations]

    def stage(self, spec: StageSpec, trials: Sequence[Trial]) -> Stage:
        # A search is never raced: TPE learns from every value, and a pruned trial's value would
        # depend on the order of the work.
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
        """The baseline's trial, or None if every stage is a survey."""
        return self.trial(self.record.baseline, self.record.seeds) if self.record.seeds else None

    @functools.cached_property
    def contest(self) -> list[Stage]:
        """The stages that settle the study's winner, once they are all decided.

        Until then, the stage with the paper's setting stands in, if it has been run.
        """
        for names in (self.record.study.contenders, (PAPER_STAGE,)):
            if names and all(name in self.stages and self.stages[name].decided for name in names):
                return [self.stages[name] for name in names]
        return []

    @property
    def winner(self) -> Trial | None:
        return best([trial for stage in self.contest for trial in stage.trials])

    @property
    def compared(self) -> list[Trial]:
        """The baseline and the winner. Without a winner, the leader or a started trial is used."""
        stages = [stage for stage in self.stages.values() if not stage.spec.control]
        trials = [trial for stage in stages for trial in stage.trials]
        carried = (stage.carried for stage in reversed(stages) if stage.carried)
        started = (t for t in trials if any(s.stored and s.stored.curve for s in t.runs))
        shown = self.winner or best(trials) or next(carried, None) or next(started, None)
        return [t for t in ((self.reference(shown), shown) if shown else (self.baseline,)) if t]

    @property
    def was_picked(self) -> bool:
        """Whether the winner was picked among rivals, which makes its own seeds flatter it."""
        rivals = sum(len(stage.trials) for stage in self.stages.values() if stage.spec.competes)
        return rivals > 1 and all(stage.spec.name != PAPER_STAGE for stage in self.contest)

    def stage_of(self, trial: Trial) -> Stage:
        return next(s for s in self.stages.values() if any(t is trial for t in s.trials))

    def trial_of(self, run_state: RunState) -> Trial | None:
        trials = (trial for _, trial in self.groups())
        return next((t for t in trials if any(s.hash == run_state.hash for s in t.runs)), None)

    def reference(self, trial: Trial) -> Trial | None:
        """Return the baseline that a stage's trial is measured against, seed for seed."""
        return trial.plain or self.stage_of(trial).baseline

    def label(self, trial: Trial) -> str:
        return self.arm(trial).name

    def arm(self, trial: Trial) -> Arm:
        """Return the name and the colour under which a trial is shown everywhere."""
        return self._arms[trial.configuration.key]

    @functools.cached_property
    def _arms(self) -> dict[str, Arm]:
        return arms(self.record, self.stages.values(), self.winner)

    @functools.cached_property
    def confirmation(self) -> dict[str, Trial]:
        """Each confirmed stage's winner as a trial on the fresh seeds, by the stage's name."""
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
        """The baselines, and the winners of the study and of its confirmation, each once."""
        trials = [self.baseline, self.winner, self.fresh_baseline, *self.confirmation.values()]
        every = (t for trial in trials if trial for t in (trial, trial.plain) if t)
        by_runs = {tuple((s.hash, s.spec.steps) for s in t.runs): t for t in every}
        return list(by_runs.values())

    def groups(self) -> Iterator[tuple[str, Trial]]:
        """Yield every trial with the name of its group, which is its stage's or `baseline`.

        For a trial on the fresh seeds, the name starts with `confirm`.
        """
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
    def runs(self) -> dict[str, RunState]:
        """The distinct runs, by hash. A run that is used under two budgets has the larger one."""
        found: dict[str, RunState] = {}
        for _, trial in self.groups():
            for run_state in trial.runs:
                known = found.setdefault(run_state.hash, run_state)
                if run_state.spec.steps > known.spec.steps:
                    found[run_state.hash] = run_state
        return found

    @property
    def stored(self) -> dict[str, StoredRun]:
        """The study's runs that the store has, by id."""
        return {
            run_state.stored.id: run_state.stored
            for run_state in self.runs.values()
            if run_state.stored
        }

    @property
    def finished(self) -> bool:
        paired = (t.plain for s in self.stages.values() for t in s.trials if not t.pruned)
        others = (self.baseline, self.fresh_baseline, *self.confirmation.values(), *paired)
        decided = all(stage.decided for stage in self.stages.values()) and not self.unconfirmed
        return decided and all(trial.ended for trial in others if trial)
