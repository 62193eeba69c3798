"""Showing a study's standing everywhere that mirrors it: summaries, Optuna and the registry."""

from collections.abc import Iterator

from grokops.specs.dotted import digest
from grokops.specs.naming import configuration_label, parameters
from grokops.study.optuna_mirror import OptunaMirror
from grokops.study.results import Scored, Standing, Trial
from grokops.tracking.registry import RegisteredModel
from grokops.tracking.store import Store
from grokops.tracking.summaries import StudyHome, TrialSummary


class Publisher:
    def __init__(self, store: Store, label: str) -> None:
        self.home = StudyHome(store, label)
        self.model = RegisteredModel(store, label)
        self._optuna = OptunaMirror(store.location.folder)
        self._shown: dict[str, str] = {}
        self._summaries: dict[str, TrialSummary] = {}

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
        if self._is_news("/record", opened):
            self.home.write_record(record.encode())
        for name, stage in standing.stages.items():
            ended = [(t.state, t.value, t.run_ids) for t in stage.trials if t.ended]
            if stage.trials and self._is_news(name, ended):
                self._optuna.update(record, stage)
        summaries = {}
        for group, trial in standing.groups():
            if trial.state == "COMPLETE":
                key = f"{group}{trial.run_ids}{trial.value}"
                summaries[key] = self._summaries.get(key) or _summary(group, trial)
        fresh = [
            summary for key, summary in summaries.items() if final or key not in self._summaries
        ]
        self.home.show_trials(fresh, only=final)
        self._summaries = summaries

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


def _summary(group: str, trial: Trial) -> TrialSummary:
    spec, count = trial.runs[0].target.spec, len(trial.runs)
    metrics = {
        "mean_steps": trial.value,
        "sd_steps": trial.sd,
        "grokked": trial.crossed,
        "runs": count,
    }
    return TrialSummary(
        name=f"{group}: {configuration_label(spec)}",
        params={key: str(value) for key, value in parameters(spec).items() if key != "seed"},
        metrics={key: value for key, value in metrics.items() if value is not None},
        tags={
            "stage": group,
            "k/n": f"{trial.crossed}/{count}",
            "mean_is_lower_bound": str(trial.crossed < count).lower(),
            "run_ids": " ".join(map(str, trial.run_ids))[:5000],
        },
    )
