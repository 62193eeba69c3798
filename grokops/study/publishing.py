"""Publishing a study's state to its mirrors: MLflow's pages, Optuna and the registry."""

from collections.abc import Callable, Iterable, Iterator

from grokops.outcomes.scoring import dimension_key
from grokops.specs.overrides import digest
from grokops.study.charted import charted_arms
from grokops.study.optuna_mirror import OptunaMirror
from grokops.study.state import StudyState
from grokops.tracking.mirror import mirror
from grokops.tracking.naming import experiment_name
from grokops.tracking.pages import StudyHome
from grokops.tracking.registry import RegisteredModel
from grokops.tracking.run_pages import name_run
from grokops.tracking.run_state import RunState
from grokops.tracking.runs import Runs
from grokops.tracking.views import Comparison

# A presenter writes the study's pages in MLflow. It is passed in because the pages need the
# reports' statistics. Its last argument is True on the final call.
Presenter = Callable[[StudyHome, StudyState, bool], None]


class Publisher:
    def __init__(self, runs: Runs, label: str, present: Presenter) -> None:
        store, self._runs = runs.store, runs
        self._comparison = Comparison(store, label)
        self.model = RegisteredModel(store, label)
        self.home = StudyHome(store, label)
        self._optuna, self._present = OptunaMirror(store.location.folder), present
        self._shown: dict[str, str] = {}

    def _is_news(self, topic: str, content: object) -> bool:
        """Return whether the topic's content differs from last time, and remember it."""
        news = self._shown.get(topic) != (seen := digest(content))
        self._shown[topic] = seen
        return news

    def show(self, study_state: StudyState, final: bool = False) -> None:
        """Update the stored record, Optuna and the pages. This is cheap if nothing has ended."""
        record = study_state.record
        opened = [
            [id(c) for c in group] for group in (*record.trials.values(), record.confirmed.values())
        ]
        if self._is_news("/record", [opened, record.unscorable]):
            self.home.write_record(record.encode())
        for name, stage in study_state.stages.items():
            ended = [(t.state, t.value, t.run_ids) for t in stage.trials if t.ended]
            if stage.trials and self._is_news(name, ended):
                self._optuna.update(record, stage)
        progress = [(t.state, t.run_ids) for _, t in study_state.groups()]
        if self._is_news("/runs", progress):
            self._name_runs(study_state)
            self._chart_runs(study_state)
        complete = [t.run_ids for _, t in study_state.groups() if t.state == "COMPLETE"]
        if self._is_news("/pages", [complete, [t.run_ids for t in study_state.compared]]) or final:
            self._present(self.home, study_state, final)

    def prepare(self, expected: StudyState) -> None:
        """Save the comparison wherever these runs will go, so that its link never changes."""
        names = {experiment_name(s.spec) for s in expected.runs.values() if not s.stored}
        self._save_comparison(expected, map(self._runs.store.experiment_id, sorted(names)))

    def _save_comparison(self, study_state: StudyState, experiments: Iterable[str]) -> None:
        specs = study_state.record.specs
        dimensions = [*dict.fromkeys(filter(None, map(dimension_key, specs)))]
        metrics = ["test/acc", "train/acc", *dimensions[:2]]
        wide = not study_state.finished or len(charted_arms(study_state)) > 2
        self._comparison.save(experiments, metrics, study_state.record.baseline.spec.grok, wide)

    def _chart_runs(self, study_state: StudyState) -> None:
        stored = study_state.stored.values()
        self._save_comparison(study_state, {run.entity.info.experiment_id for run in stored})
        shown = {run.id for runs in charted_arms(study_state) for run in runs}
        for run in self._runs.by_id.values():
            self._comparison.chart(run, run.id in shown)

    def _name_runs(self, study_state: StudyState) -> None:
        """Give each run its arm's name and colour, and mark those that a race has dropped."""
        own, trials = study_state.stored, [trial for _, trial in study_state.groups()]
        others = (run for run in self._runs.by_id.values() if run.id not in own)
        taken = {(run.entity.info.experiment_id, run.name) for run in others}
        pruned = [t for t in trials if t.state == "PRUNED"]
        unneeded = {id(one) for trial in pruned for one in (trial, trial.plain)}
        needed = {run_id for t in trials if id(t) not in unneeded for run_id in t.run_ids}
        arms = {run_id: study_state.arm(trial) for trial in trials for run_id in trial.run_ids}
        for run_state in study_state.runs.values():
            if not (run := run_state.stored):
                continue
            arm, dropped = arms[run.id], run.id not in needed and not run_state.finished
            name = f"{arm.name[:140]} seed={run_state.spec.seed}"
            if (run.entity.info.experiment_id, name) in taken:
                name += f" in {study_state.record.label[:80]}"
            # This is skipped for speed only: a study may have thousands of runs.
            if self._is_news(run.id, [name, arm.colour, arm.method, arm.label, dropped]):
                name_run(run, name, arm.colour, arm.method, arm.label, dropped)
                if dropped and run.status == "KILLED":
                    mirror(run)

    def unregistered(self, study_state: StudyState) -> Iterator[RunState]:
        """Yield the finished runs that grokked and are not yet in the registry."""
        for run_state in study_state.runs.values():
            run, step = run_state.stored, run_state.outcome.grok_step
            if run and step is not None and run_state.finished and not self.model.find(run, step):
                yield run_state

    def set_aliases(self, study_state: StudyState) -> None:
        """Point the registry's `champion`, `baseline` and `stable` aliases at their versions.

        An alias moves only once its trial is settled, and is removed if no run there grokked.
        """
        settled = {"champion": study_state.winner} if study_state.contest else {}
        if study_state.baseline and study_state.baseline.state == "COMPLETE":
            settled["baseline"] = study_state.baseline
        for alias, trial in settled.items():
            fastest = trial.fastest if trial else None
            run, step = (fastest.stored, fastest.outcome.grok_step) if fastest else (None, None)
            self.model.set_alias(
                alias, self.model.find(run, step) if run and step is not None else None
            )
        if study_state.contest:
            best = study_state.winner.most_accurate if study_state.winner else None
            stable = None
            if best and best[0].stored:
                best[0].stored.preserve("stable", best[1])
                stable = self.model.register(best[0].stored, best[0].spec, best[1])
            self.model.set_alias("stable", stable)
        self.model.describe(study_state.stored)
