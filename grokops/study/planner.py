"""From a study's spec and the results so far to the configurations that each stage tries."""

from collections.abc import Sequence

from grokops.specs.dotted import Document, digest, override
from grokops.specs.messages import validate
from grokops.specs.run import RunSpec
from grokops.specs.study import PAPER_STAGE, StageSpec
from grokops.study.record import Configuration, StudyRecord
from grokops.study.request import StudyRequest
from grokops.study.results import Lookup, Stage, Standing, Trial, best


class Planner:
    def __init__(self, request: StudyRequest) -> None:
        self.blank = StudyRecord.model_construct(
            label=request.label,
            study=request.study,
            overrides=request.overrides,
            baseline=self._configuration(request.study.run, {}),
            trials=dict.fromkeys(request.stages, ()),
            confirming=request.confirm,
            raced=request.race,
        )
        self._batches: dict[str, list[Configuration]] = {}

    @staticmethod
    def _configuration(base: Document, point: Document) -> Configuration:
        spec = validate(RunSpec, override(base, point))
        return Configuration.model_construct(params=point, spec=spec)

    def standing(
        self, lookup: Lookup, guess: bool = False, also: StudyRecord | None = None
    ) -> Standing:
        """Open every stage that can be opened.

        With `guess`, an undecided stage is taken to be won by its leader, which shows all the work
        to come. With `also`, what an earlier command asked for is included.
        """
        record, study = _merged(self.blank, also) if also else self.blank, self.blank.study
        scorer = Standing(record, lookup)
        bases: dict[str | None, Document] = {None: study.run}
        stages: dict[str, Stage] = {}
        # `--confirm` holds for the stages that it was given with, not for those of other commands.
        to_confirm = set(self.blank.trials if self.blank.confirming else ())
        to_confirm |= set(also.confirmed if also else ())
        to_confirm &= {*study.confirm.stages, PAPER_STAGE} if study.confirm else set()
        confirmed = {}
        for spec in record.stages:
            if spec.after not in bases:
                stages[spec.name] = scorer.stage(spec, ())
                continue
            base = override(bases[spec.after], spec.set)
            stage = stages[spec.name] = self._open(spec, base, scorer, guess)
            guessed = best(stage.trials) or stage.trials[0] if guess and not stage.decided else None
            if carried := stage.carried or guessed:
                bases[spec.name] = override(base, carried.configuration.params)
            if spec.name in to_confirm and (winner := stage.winner or guessed):
                confirmed[spec.name] = winner.configuration
        trials = {
            name: tuple(t.configuration for t in stage.trials) for name, stage in stages.items()
        }
        standing = Standing(
            record.model_copy(update={"trials": trials, "confirmed": confirmed}), lookup
        )
        standing.stages = stages
        return standing

    def _open(self, spec: StageSpec, base: Document, scorer: Standing, guess: bool) -> Stage:
        stage = scorer.stage(spec, self._batch(spec, base, ()))
        while len(stage.trials) < spec.size:
            if not guess and any(trial.state in ("WAITING", "RUNNING") for trial in stage.trials):
                break
            tried = [trial.configuration for trial in stage.trials]
            stage = scorer.stage(spec, [*tried, *self._batch(spec, base, stage.trials)])
        return stage

    def _batch(
        self, spec: StageSpec, base: Document, trials: Sequence[Trial]
    ) -> list[Configuration]:
        """The whole grid, or TPE's next batch after `trials`."""
        tried = [(trial.configuration.params, trial.value) for trial in trials]
        key = digest([spec.name, base, tried])
        if key not in self._batches:
            points = spec.points()
            if spec.ranges:
                from grokops.study.search import propose  # which loads Optuna

                points = iter(propose(spec, self._configuration(base, next(points)).spec, tried))
            self._batches[key] = [self._configuration(base, point) for point in points]
        return self._batches[key]


def _merged(record: StudyRecord, earlier: StudyRecord) -> StudyRecord:
    asked = record.trials.keys() | earlier.trials.keys()
    names = [stage.name for stage in record.study.all_stages if stage.name in asked]
    update = {
        "trials": dict.fromkeys(names, ()),
        "confirming": record.confirming or (earlier.confirming and bool(record.study.confirm)),
        # A race stands until a command without one takes up all of its stages.
        "raced": record.raced or (earlier.raced and len(names) > len(record.trials)),
    }
    return record.model_copy(update=update)
