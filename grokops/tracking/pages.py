"""A study's own experiment in MLflow: a run that holds its record, and a run for each trial."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlflow.entities import Experiment, Metric, Run, RunTag

from grokops.specs.overrides import digest
from grokops.storage.files import Artifacts
from grokops.tracking.store import Store
from grokops.tracking.tags import (
    RECORD,
    ROLE,
    SUMMARY_SUFFIX,
    TRIAL,
    as_params,
    may_replace,
    protected,
    signature,
)
from grokops.tracking.views import route

_NOTE, _NAME = "mlflow.note.content", "mlflow.runName"
_NOTE_LENGTH = 5000  # the longest tag that every database takes


@dataclass(frozen=True)
class TrialSummary:
    """One trial, as a row in the list of its study's experiment."""

    place: int  # its position in the list, counted from the top
    params: dict[str, str]
    metrics: dict[str, float]
    run_ids: list[str | None]
    # The name and tags depend on the study's other trials, so they are updated in place.
    name: str
    tags: dict[str, str]

    @property
    def key(self) -> str:
        return digest([self.place, self.params, self.metrics, self.run_ids])


def summary_experiment(label: str) -> str:
    return label + SUMMARY_SUFFIX


def _experiments(store: Store, label: str | None) -> list[tuple[str, Experiment]]:
    ours = (pair for pair in store.experiments() if pair[0].endswith(SUMMARY_SUFFIX))
    return [pair for pair in ours if label in (None, pair[0].removesuffix(SUMMARY_SUFFIX))]


def homes(store: Store, label: str | None = None) -> dict[str, Run]:
    """Return each study's own run by label, oldest first. `label` selects a single study."""
    experiments = _experiments(store, label)
    found = {run.info.experiment_id: run for run, _ in store.search(experiments, "study")}
    # A server's studies get their hidden tags only once a command has written to that server.
    older = [pair for pair in experiments if pair[1].experiment_id not in found]
    found |= {r.info.experiment_id: r for r, known in store.search(older) if known[ROLE] == "study"}
    named = (
        (name.removesuffix(SUMMARY_SUFFIX), found.get(e.experiment_id)) for name, e in experiments
    )
    pairs = [(name, run) for name, run in named if run]
    return dict(sorted(pairs, key=lambda pair: pair[1].info.start_time))


def study_records(store: Store, label: str | None = None) -> dict[str, bytes]:
    found = {name: store.artifacts(run).read(RECORD) for name, run in homes(store, label).items()}
    return {name: record for name, record in found.items() if record is not None}


def home_route(home: Run) -> str:
    return route(f"experiments/{home.info.experiment_id}/runs/{home.info.run_id}")


class StudyHome:
    """A study's experiment in MLflow. The study's own run is created if it is missing."""

    def __init__(self, store: Store, label: str) -> None:
        self.store, self.label = store, label
        found = list(store.search(_experiments(store, label)))
        self._trials = {
            known.get(TRIAL, run.info.run_id): run for run, known in found if known[ROLE] == "trial"
        }
        own = (run for run, known in found if known[ROLE] == "study")
        self.run = next(own, None) or self._create("study", {ROLE: "study"}, None)
        self.artifacts: Artifacts = store.artifacts(self.run)
        self.run = self._tagged(self.run, protected({ROLE: "study"}))

    def _create(self, name: str, tags: dict[str, str], start: int | None) -> Run:
        experiment = self.store.experiment_id(summary_experiment(self.label))
        tags = protected(tags) | {"study": self.label}
        return self.store.client.create_run(experiment, start, tags, name)

    def _tagged(self, run: Run, tags: dict[str, str]) -> Run:
        """Set these tags on the run, unless it has been deleted meanwhile, and return the run."""
        client, run_id = self.store.client, run.info.run_id
        changed = [RunTag(*tag) for tag in tags.items() if run.data.tags.get(tag[0]) != tag[1]]
        if not changed or client.get_run(run_id).info.lifecycle_stage != "active":
            return run
        client.log_batch(run_id, tags=changed)
        return client.get_run(run_id)

    def write_record(self, record: bytes) -> None:
        if self.artifacts.read(RECORD) != record:
            self.artifacts.write(RECORD, record)
        if self.run.info.status != "FINISHED":
            self.store.client.set_terminated(
                self.run.info.run_id, end_time=self.run.info.start_time
            )
            self.run = self.store.client.get_run(self.run.info.run_id)

    def describe(self, markdown: str) -> None:
        """Describe the study's own run and its experiment, but keep any text that a user wrote."""
        note = {_NOTE: markdown[:_NOTE_LENGTH]} | signature(markdown[:_NOTE_LENGTH])
        self.run = self.store.client.get_run(self.run.info.run_id)
        if may_replace(self.run.data.tags.get(_NOTE), self.run.data.tags):
            self.run = self._tagged(self.run, note)
        experiment = self.store.client.get_experiment(self.run.info.experiment_id)
        if experiment.lifecycle_stage == "active" and may_replace(
            experiment.tags.get(_NOTE), experiment.tags
        ):
            self.store.tag_experiment(experiment.experiment_id, note)

    def show_trials(self, summaries: Sequence[TrialSummary], only: bool = False) -> None:
        """Add a run for each trial that lacks one. With `only`, delete all other trials' runs."""
        client, wanted = self.store.client, {summary.key: summary for summary in summaries}
        for key, summary in wanted.items():
            name, run = summary.name[:240], self._trials.get(key)
            if run is None or run.info.status != "FINISHED":
                # MLflow lists the newest first.
                start = self.run.info.start_time - 1 - summary.place
                run = run or self._create(name, summary.tags | {ROLE: "trial", TRIAL: key}, start)
                new = {k: v for k, v in summary.metrics.items() if k not in run.data.metrics}
                metrics = [Metric(k, v, start, 0) for k, v in new.items()]
                client.log_batch(run.info.run_id, metrics, as_params(summary.params))
                client.set_terminated(run.info.run_id, end_time=start)
                run = client.get_run(run.info.run_id)
            self._trials[key] = self._tagged(run, summary.tags | {_NAME: name})
        for key in self._trials.keys() - wanted.keys() if only else ():
            run_id = self._trials.pop(key).info.run_id
            if client.get_run(run_id).info.lifecycle_stage == "active":
                client.set_terminated(run_id)
                client.delete_run(run_id)
