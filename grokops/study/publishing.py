"""Showing a study's standing everywhere that mirrors it: summaries, Optuna and the registry."""

from collections.abc import Callable, Iterator

from grokops.execution.wants import Scored
from grokops.specs.dotted import digest
from grokops.study.optuna_mirror import OptunaMirror
from grokops.study.standing import Standing
from grokops.tracking.registry import RegisteredModel
from grokops.tracking.store import Store
from grokops.tracking.summaries import StudyHome

# Writes the study's pages in MLflow, which takes the reports' statistics. True: for the last time.
Presenter = Callable[[StudyHome, Standing, bool], None]


class Publisher:
    def __init__(self, store: Store, label: str, present: Presenter) -> None:
        self.model = RegisteredModel(store, label)
        self.home = StudyHome(store, label)
        self._optuna, self._present = OptunaMirror(store.location.folder), present
        self._shown: dict[str, str] = {}

    def _is_news(self, topic: str, content: object) -> bool:
        news = self._shown.get(topic) != (seen := digest(content))
        self._shown[topic] = seen
        return news

    def show(self, standing: Standing, final: bool = False) -> None:
        """Cheap when nothing has ended since the last call."""
        record = standing.record
        opened = [
            [id(c) for c in group] for group in (*record.trials.values(), record.confirmed.values())
        ]
        if self._is_news("/record", [opened, record.unscorable]):
            self.home.write_record(record.encode())
        for name, stage in standing.stages.items():
            ended = [(t.state, t.value, t.run_ids) for t in stage.trials if t.ended]
            if stage.trials and self._is_news(name, ended):
                self._optuna.update(record, stage)
        complete = [t.run_ids for _, t in standing.groups() if t.state == "COMPLETE"]
        if self._is_news("/pages", [complete, [t.run_ids for t in standing.compared]]) or final:
            self._present(self.home, standing, final)

    def unregistered(self, standing: Standing) -> Iterator[Scored]:
        for scored in standing.runs.values():
            run, step = scored.run, scored.outcome.grok_step
            if run and step is not None and scored.finished and not self.model.find(run, step):
                yield scored

    def set_aliases(self, standing: Standing) -> None:
        """An alias moves only when what it names is settled, and goes if nothing there grokked."""
        settled = {"champion": standing.winner} if standing.contest else {}
        if standing.baseline and standing.baseline.state == "COMPLETE":
            settled["baseline"] = standing.baseline
        for alias, trial in settled.items():
            fastest = trial.fastest if trial else None
            run, step = (fastest.run, fastest.outcome.grok_step) if fastest else (None, None)
            self.model.set_alias(
                alias, self.model.find(run, step) if run and step is not None else None
            )
        if standing.contest:
            best = standing.winner.most_accurate if standing.winner else None
            stable = None
            if best and best[0].run:
                best[0].run.preserve("stable", best[1])
                stable = self.model.register(best[0].run, best[0].target.spec, best[1])
            self.model.set_alias("stable", stable)
        self.model.describe(standing.stored)
