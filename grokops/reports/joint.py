"""Several studies side by side: each method's result in each setting, and over all of them."""

import functools
from dataclasses import dataclass

from grokops.errors import InputError
from grokops.reports import inference, statistics
from grokops.reports.inference import SpeedUp
from grokops.specs.study import PAPER_STAGE, StageSpec
from grokops.study.stages import Trial
from grokops.study.state import StudyState
from grokops.tracking.naming import BASELINE


@dataclass(frozen=True)
class Entry:
    """What one method achieved in one setting."""

    trial: Trial | None  # a complete trial on the setting's task
    missing: str = ""  # why there is no trial
    unconfirmed: bool = False  # nothing grokked in tuning, so the trial is on the tuning seeds


@dataclass(frozen=True)
class Row:
    """One method in every setting. It is a stage's winner or, without a stage, the baseline."""

    stage: str | None
    title: str
    entries: dict[str, Entry]

    @property
    def trials(self) -> list[Trial]:
        return [entry.trial for entry in self.entries.values() if entry.trial]


@dataclass(frozen=True)
class JointStudy:
    """The settings of a study with `[across]`, or any studies that are reported together."""

    name: str
    settings: dict[str, StudyState | None]  # None for a setting that has not started

    def __post_init__(self) -> None:
        if len({study_state.record.study.reference for study_state in self.started.values()}) > 1:
            raise InputError(
                f"the studies of {self.name} differ in their `reference`; add reference=STAGE, or "
                "reference=none to compare with each baseline"
            )

    @classmethod
    def of(cls, study_state: StudyState) -> JointStudy:
        """Return an ordinary study as a joint study with one setting."""
        return cls(study_state.record.study.name, {study_state.record.label: study_state})

    @property
    def started(self) -> dict[str, StudyState]:
        return {name: study_state for name, study_state in self.settings.items() if study_state}

    @property
    def finished(self) -> bool:
        return all(study_state and study_state.finished for study_state in self.settings.values())

    @property
    def description(self) -> str:
        """The description that the settings share, if they do."""
        texts = {study_state.record.study.description for study_state in self.started.values()}
        return texts.pop() if len(texts) == 1 else ""

    @property
    def fresh(self) -> bool:
        """Whether the rows are on fresh seeds, which needs a confirmation in every setting."""
        return all(study_state.fresh_baseline for study_state in self.started.values())

    @functools.cached_property
    def rows(self) -> list[Row]:
        """The baseline and each method, best first. Stages of one name are one method."""
        titles: dict[str | None, str] = {}
        for study_state in self.started.values():
            for stage in _methods(study_state):
                titles.setdefault(stage.name, stage.title)
        rows = [
            Row(stage, title, {name: self._entry(s, stage) for name, s in self.settings.items()})
            for stage, title in (titles | {None: BASELINE}).items()
        ]
        return sorted(rows, key=lambda row: statistics.merit(row.trials))

    @property
    def reference(self) -> Row:
        """The row that speed-ups are measured against."""
        stage = next(iter(self.started.values())).record.study.reference
        return next(row for row in self.rows if row.stage == stage)

    @property
    def over(self) -> str:
        """The reference's name, for use within a sentence."""
        return self.reference.title if self.reference.stage else "the baseline"

    def colour(self, row: Row) -> str:
        """Return the colour that a method has in the first setting with a result for it."""
        trials = ((s, row.entries[name].trial) for name, s in self.started.items())
        return next(study_state.arm(trial).colour for study_state, trial in trials if trial)

    def speed_up(self, row: Row, setting: str | None = None) -> SpeedUp | None:
        """Return a row's speed-up in one setting, or else its geometric mean over all of them."""
        pairs = []
        for name in [setting] if setting else self.settings:
            reference, trial = self.reference.entries[name].trial, row.entries[name].trial
            if not (reference and trial):
                return None
            pairs.append((reference, trial))
        if row is self.reference:
            return SpeedUp(1.0, None, "", "not told apart", None)
        return inference.mean_speed_up(pairs)

    def _entry(self, study_state: StudyState | None, name: str | None) -> Entry:
        if study_state is None:
            return Entry(None, "not started")
        baseline = study_state.fresh_baseline if self.fresh else study_state.baseline
        if name is None:
            return _checked(baseline, baseline)
        stage = study_state.stages.get(name)
        if stage is None or stage.spec.survey:
            return Entry(None, "not run")
        if stage.carried is None:
            return Entry(None, "failed" if stage.failed else "unfinished")
        if not (self.fresh and stage.winner):
            return _checked(stage.carried, baseline, unconfirmed=self.fresh)
        if name not in study_state.confirmation:
            return Entry(None, "not confirmed")
        return _checked(study_state.confirmation[name], baseline)


def _methods(study_state: StudyState) -> list[StageSpec]:
    """Return the stages that get a row: those that have been run and can be confirmed."""
    study = study_state.record.study
    names = (*(study.confirm.stages if study.confirm else study_state.stages), PAPER_STAGE)
    return [
        stage
        for stage in study.all_stages
        if stage.name == study.reference
        or (stage.name in names and stage.name in study_state.stages and not stage.survey)
    ]


def _checked(trial: Trial | None, baseline: Trial | None, unconfirmed: bool = False) -> Entry:
    if trial is None or baseline is None:
        return Entry(None, "not run")
    if trial.state != "COMPLETE":
        return Entry(None, "failed" if trial.state == "FAIL" else "unfinished")
    if not trial.compares_with(baseline):  # only a study from an earlier version can have one
        return Entry(None, "another task")
    return Entry(trial, unconfirmed=unconfirmed)
