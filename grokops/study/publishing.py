"""Publishing a study's state to its mirrors: MLflow's pages, Optuna and the registry."""

from collections.abc import Callable, Iterator

from grokops.specs.overrides import digest
from grokops.study.optuna_mirror import OptunaMirror
from grokops.study.state import StudyState
from grokops.tracking.pages import StudyHome
from grokops.tracking.registry import RegisteredModel
from grokops.tracking.run_state import RunState
from grokops.tracking.store import Store

# A presenter writes the study's pages in MLflow. It is passed in because the pages need the
# reports' statistics. Its last argument is True on the final call.
Presenter = Callable[[StudyHome, StudyState, bool], None]


class Publisher:
    def __init__(self, store: Store, label: str, present: Presenter) -> None:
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
        complete = [t.run_ids for _, t in study_state.groups() if t.state == "COMPLETE"]
        if self._is_news("/pages", [complete, [t.run_ids for t in study_state.compared]]) or final:
            self._present(self.home, study_state, final)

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
