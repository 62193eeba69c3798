"""A study's own experiment in MLflow: a run that holds its record, and a run for each trial."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from mlflow.entities import Experiment, Metric, Run

from grokops.specs.overrides import digest
from grokops.storage.files import Artifacts, replace_files
from grokops.tracking.notes import COLOUR, NAME, Tags, noted, offered, retag
from grokops.tracking.store import Store
from grokops.tracking.tags import (
    HIDDEN,
    RECORD,
    ROLE,
    SUMMARY_SUFFIX,
    TRIAL,
    as_params,
    protected,
)
from grokops.tracking.views import describe_experiment

JOINT = " (joint)"  # ends the label of a page that several settings share, which has no record
_SETTINGS = f"{HIDDEN}settings"
# The forms of a trial's name and colour in a store that has no record of which ones we gave.
_FIRST_FORMS = {
    NAME: r".*\d/\d+( \(.*\))?( \S+×)?|\w+: .*",
    COLOUR: "#(0072B2|D55E00|E69F00|BBBBBB)",
}


@dataclass(frozen=True)
class TrialSummary:
    """One trial, as a row in the list of its study's experiment."""

    place: int  # its position in the list, counted from the top
    params: dict[str, str]
    metrics: dict[str, float]
    run_ids: list[str | None]
    # The rest depends on the study's other trials, so it is updated in place.
    name: str
    colour: str
    description: str
    tags: dict[str, str]

    @property
    def key(self) -> str:
        return digest([self.place, self.params, self.metrics, self.run_ids])

    def shown(self, tags: Tags) -> Tags:
        """Return the tags to set on the trial's run, given those that it has."""
        own = offered(tags, {NAME: self.name[:240], COLOUR: self.colour}, _FIRST_FORMS)
        return self.tags | own | noted(tags, self.description)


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


def joint_pages(store: Store, labels: Iterable[str]) -> list[str]:
    """Return the labels of the joint pages that are about any of these studies."""
    about = {name: run.data.tags.get(_SETTINGS, "").split() for name, run in homes(store).items()}
    return [name for name, settings in about.items() if not {*labels}.isdisjoint(settings)]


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
        self._retag(self.run, lambda _: protected({ROLE: "study"}))

    def _create(self, name: str, tags: dict[str, str], start: int | None) -> Run:
        experiment = self.store.experiment_id(summary_experiment(self.label))
        tags = protected(tags) | {"study": self.label}
        return self.store.client.create_run(experiment, start, tags, name)

    def _retag(self, run: Run, plan: Callable[[Tags], Tags]) -> None:
        retag(self.store.client, run.info.run_id, run.data.tags, plan)

    def write_record(self, record: bytes) -> None:
        if self.artifacts.read(RECORD) != record:
            self.artifacts.write(RECORD, record)
        if self.run.info.status != "FINISHED":
            self.store.client.set_terminated(
                self.run.info.run_id, end_time=self.run.info.start_time
            )
            self.run = self.store.client.get_run(self.run.info.run_id)

    def describe(self, paragraphs: Iterable[str], in_brief: str) -> None:
        """Describe the study's own run in Markdown, and its experiment in brief and plain text."""
        text = "\n\n".join(filter(None, paragraphs))
        self._retag(self.run, lambda tags: noted(tags, text))
        describe_experiment(self.store, self.run.info.experiment_id, in_brief)

    def list_settings(self, labels: Iterable[str]) -> None:
        """Record the studies that a joint page is about, so that it goes when one of them does."""
        joined = " ".join(labels)
        self._retag(self.run, lambda _: {_SETTINGS: joined})

    def write_report(self, stamp: str, files: Callable[[], Mapping[str, bytes]]) -> None:
        """Replace the report among the artifacts, unless the one there has this `stamp`."""
        if self.artifacts.read("report.digest") != stamp.encode():
            replace_files(self.artifacts, "report", files())
            self.artifacts.write("report.digest", stamp.encode())

    def show_trials(self, summaries: Sequence[TrialSummary], only: bool = False) -> None:
        """Add a run for each trial that lacks one. With `only`, delete all other trials' runs."""
        client, wanted = self.store.client, {summary.key: summary for summary in summaries}
        for key, summary in wanted.items():
            run = self._trials.get(key)
            if run is None or run.info.status != "FINISHED":
                # MLflow lists the newest first.
                start = self.run.info.start_time - 1 - summary.place
                tags = {**summary.shown({}), ROLE: "trial", TRIAL: key}
                run = run or self._create(tags[NAME], tags, start)
                new = {k: v for k, v in summary.metrics.items() if k not in run.data.metrics}
                metrics = [Metric(k, v, start, 0) for k, v in new.items()]
                client.log_batch(run.info.run_id, metrics, as_params(summary.params))
                client.set_terminated(run.info.run_id, end_time=start)
                run = client.get_run(run.info.run_id)
            self._trials[key] = run
            self._retag(run, summary.shown)
        for key in self._trials.keys() - wanted.keys() if only else ():
            run_id = self._trials.pop(key).info.run_id
            if client.get_run(run_id).info.lifecycle_stage == "active":
                client.set_terminated(run_id)
                client.delete_run(run_id)
