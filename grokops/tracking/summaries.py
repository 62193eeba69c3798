"""A study's own experiment in MLflow: a run that holds its record, and a run for each trial."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from mlflow.entities import Metric, Param, Run

from grokops.specs.dotted import digest
from grokops.tracking.artifacts import Artifacts
from grokops.tracking.store import Store

_RECORD = "study.json"


@dataclass(frozen=True)
class TrialSummary:
    name: str
    params: dict[str, str]
    metrics: dict[str, float]
    tags: dict[str, str]


def study_records(store: Store, label: str | None = None) -> dict[str, bytes]:
    """The record of each study, or of the one with this label."""
    homes = (run for run in store.search("study") if label in (None, run.data.tags["study"]))
    found = {run.data.tags["study"]: store.artifacts(run).read(_RECORD) for run in homes}
    return {name: record for name, record in found.items() if record is not None}


class StudyHome:
    def __init__(self, store: Store, label: str) -> None:
        self.store, self.label = store, label
        self._trials = {run.data.tags["grokops.trial"]: run for run in self._search("trial")}
        self._run = next(iter(self._search("study")), None) or self._create("study", "study", {})
        if self._run.info.status != "FINISHED":
            store.client.set_terminated(self._run.info.run_id)
        self.artifacts: Artifacts = store.artifacts(self._run)

    def _search(self, role: str) -> list[Run]:
        return [run for run in self.store.search(role) if run.data.tags["study"] == self.label]

    def _create(self, role: str, name: str, tags: dict[str, str]) -> Run:
        experiment = self.store.experiment_id(f"{self.label}-summary")
        tags = tags | {"grokops.role": role, "study": self.label}
        return self.store.client.create_run(experiment, None, tags, name[:240])

    def write_record(self, record: bytes) -> None:
        if self.artifacts.read(_RECORD) != record:
            self.artifacts.write(_RECORD, record)

    def show_trials(self, summaries: Sequence[TrialSummary], only: bool = False) -> None:
        """Add those that are missing; with `only`, also delete any others."""
        client = self.store.client
        wanted = {digest(asdict(summary)): summary for summary in summaries}
        for key, summary in wanted.items():
            run = self._trials.get(key)
            if run and run.info.status == "FINISHED":
                continue
            run = run or self._create("trial", summary.name, summary.tags | {"grokops.trial": key})
            now, logged = int(time.time() * 1000), run.data.metrics
            metrics = [Metric(k, v, now, 0) for k, v in summary.metrics.items() if k not in logged]
            client.log_batch(run.info.run_id, metrics, [Param(*p) for p in summary.params.items()])
            client.set_terminated(run.info.run_id)
            self._trials[key] = client.get_run(run.info.run_id)
        for key in self._trials.keys() - wanted.keys() if only else ():
            run_id = self._trials.pop(key).info.run_id
            if client.get_run(run_id).info.lifecycle_stage == "active":
                client.set_terminated(run_id)
                client.delete_run(run_id)
