"""Choosing the configurations that each stage tries, from the spec and the results so far."""

from grokops.specs.files import first_base
from grokops.specs.overrides import Document, digest, override
from grokops.specs.pairing import pair_of
from grokops.specs.run import RunSpec, yardstick
from grokops.specs.study import PAPER_STAGE, StageSpec
from grokops.specs.validation import validate
from grokops.study.record import Configuration, StudyRecord
from grokops.study.request import StudyRequest
from grokops.study.stages import Stage, Trial, best
from grokops.study.state import Lookup, StudyState
lazy from grokops.study.search import Search


class Planner:
    def __init__(self, request: StudyRequest) -> None:
        self._files = request.files
        self._configurations: dict[str, Configuration] = {}
        self._searches: dict[str, Search] = {}
        self._earlier: StudyRecord | None = None
        self.blank = StudyRecord.model_construct(
            label=request.label,
            study=request.study,
            overrides=request.overrides,
            baseline=self._configuration(request.study.run, {}),
            trials=dict.fromkeys(request.stages, ()),
            confirming=request.confirm,
            raced=request.race,
            setting=request.setting,
        )

    def recall(self, earlier: StudyRecord | None) -> None:
        """Take over an earlier command's search points and stand-in replicas."""
        self._earlier, self._searches = earlier, {}
        if earlier:
            self.blank = self.blank.model_copy(update={"unscorable": earlier.unscorable})

    def _configuration(self, base: Document, point: Document) -> Configuration:
        if (key := repr([base, point])) not in self._configurations:
            spec = validate(RunSpec, override(base, point), files=self._files)
            self._configurations[key] = Configuration.model_construct(params=point, spec=spec)
        return self._configurations[key]

    def _paired(self, spec: StageSpec, inherited: Document, own: Configuration) -> Configuration:
        """Return a configuration of a paired stage together with its pair."""
        if (key := repr([spec.name, inherited, own.params])) not in self._configurations:
            params, plain = pair_of(spec, self.blank.study.run, inherited, own.params, self._files)
            plain = plain.model_copy(update={"steps": own.spec.steps})
            pair = Configuration.model_construct(params=params, spec=plain)
            self._configurations[key] = Configuration.model_construct(
                params=own.params, spec=own.spec, pair=pair
            )
        return self._configurations[key]

    def _was_paired_by_methods(self, spec: StageSpec) -> bool:
        """Return whether this stage is stored with pairs that leave out only the methods. It then
        keeps them, so that going on with a study does not change what the study means."""
        earlier = self._earlier
        if earlier is None or not (tried := earlier.trials.get(spec.name)):
            return False
        was = next(stage for stage in earlier.stages if stage.name == spec.name)
        return was.paired and tried[0].pair is None and was.set.keys() == spec.set.keys()

    def study_state(
        self, lookup: Lookup, guess: bool = False, also: StudyRecord | None = None
    ) -> StudyState:
        """Return the study's state, after opening every stage that can be opened.

        With `guess`, the leader of an undecided stage is assumed to win, so the state includes all
        the work to come. `also` is an earlier command's record, whose stages are included too.
        """
        record, study = _merged(self.blank, also) if also else self.blank, self.blank.study
        scorer = StudyState(record, lookup)
        bases: dict[str | None, Document] = {None: first_base(study, record.baseline.spec)}
        stages: dict[str, Stage] = {}
        # `--confirm` applies only to the stages of the command that it was given with.
        to_confirm = set(self.blank.trials if self.blank.confirming else ())
        to_confirm |= set(also.confirmed if also else ())
        to_confirm &= {*study.confirm.stages, PAPER_STAGE} if study.confirm else set()
        confirmed = {}
        for spec in record.stages:
            if spec.after not in bases:
                stages[spec.name] = scorer.stage(spec, ())
                continue
            base = override(bases[spec.after], spec.set)
            budget = {"steps": min(spec.steps or base["steps"], base["steps"])}
            stage = self._open(spec, bases[spec.after], base | budget, scorer, guess)
            stages[spec.name] = stage
            carried = stage.carried
            guessed = best(stage.trials) or stage.trials[0] if guess and not carried else None
            if chosen := carried or guessed:
                bases[spec.name] = override(base, chosen.configuration.params)
                if spec.name in to_confirm and (guessed or stage.winner):
                    confirmed[spec.name] = chosen.configuration
        trials = {
            name: tuple(t.configuration for t in stage.trials) for name, stage in stages.items()
        }
        study_state = StudyState(
            record.model_copy(update={"trials": trials, "confirmed": confirmed}), lookup
        )
        study_state.stages = stages
        return study_state

    def _open(
        self, spec: StageSpec, inherited: Document, base: Document, scorer: StudyState, guess: bool
    ) -> Stage:
        """Return a stage with its whole grid, or with TPE's batches up to the current one."""

        def trials_at(points: list[Document]) -> list[Trial]:
            configurations = [self._configuration(base, point) for point in points]
            if spec.paired and not self._was_paired_by_methods(spec):
                configurations = [self._paired(spec, inherited, own) for own in configurations]
            return scorer.trials(spec, configurations)

        if not spec.ranges:
            return scorer.stage(spec, trials_at(list(spec.points())))
        search = self._search(spec, base)
        trials: list[Trial] = []
        values: list[float | None] = []
        while len(trials) < spec.size:
            trials += (batch := trials_at(search.after(values)))
            if not all(trial.ended for trial in batch):
                break
            values += [trial.value for trial in batch]
        return scorer.stage(
            spec, trials + (trials_at(search.guesses[len(trials) :]) if guess else [])
        )

    def _search(self, spec: StageSpec, base: Document) -> Search:
        if (key := digest([spec.name, base])) not in self._searches:
            example = self._configuration(base, next(spec.points())).spec
            self._searches[key] = Search(spec, example, self._recorded(spec, base))
        return self._searches[key]

    def _recorded(self, spec: StageSpec, base: Document) -> list[Document]:
        """Return the points that this same search proposed before, whatever its size was then."""
        earlier = self._earlier
        if earlier is None or not (tried := earlier.trials.get(spec.name)):
            return []
        was = next(stage for stage in earlier.stages if stage.name == spec.name)
        searches = [
            (stage.ranges, stage.batch, stage.sampler_seed, record.study.seeds_of(stage))
            for stage, record in ((was, earlier), (spec, self.blank))
        ]
        if searches[0] != searches[1]:
            return []
        then, now = tried[0].spec, self._configuration(base, tried[0].params).spec
        if (then.spec_hash, then.steps, yardstick(then)) != (
            now.spec_hash,
            now.steps,
            yardstick(now),
        ):
            return []
        whole = spec.size if len(tried) >= spec.size else len(tried) - len(tried) % spec.batch
        return [configuration.params for configuration in tried[:whole]]


def _merged(record: StudyRecord, earlier: StudyRecord) -> StudyRecord:
    asked = record.trials.keys() | earlier.trials.keys()
    names = [stage.name for stage in record.study.all_stages if stage.name in asked]
    update = {
        "trials": dict.fromkeys(names, ()),
        "confirming": record.confirming or (earlier.confirming and bool(record.study.confirm)),
        # The study stays raced until a command without `--race` asks for all the earlier stages.
        "raced": record.raced or (earlier.raced and len(names) > len(record.trials)),
    }
    return record.model_copy(update=update)
