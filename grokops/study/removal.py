"""Deciding what goes when studies or a run are removed, and removing it.

Every step can be repeated, and a study's own experiment goes last. So after a kill the store is
sound, and the same command finds what is left.
"""

from collections import defaultdict
from collections.abc import Sequence

from grokops.errors import GrokopsError
from grokops.study import optuna_mirror
from grokops.study.record import stored_records
from grokops.study.state import StudyState
from grokops.tracking import deleting
from grokops.tracking.deleting import AnyRun
from grokops.tracking.pages import JOINT, joint_pages, study_records, summary_experiment
from grokops.tracking.registry import RegisteredModel, lone_model
from grokops.tracking.runs import Runs
from grokops.tracking.tags import SUMMARY_SUFFIX
from grokops.tracking.views import Comparison


def studies_by_run(runs: Runs) -> dict[str, list[str]]:
    """Return the labels of the studies that use each run, by the run's id."""
    records, used = stored_records(runs.store), defaultdict(list)
    for label in study_records(runs.store).keys() - records.keys():
        raise GrokopsError(f"the record of {label} is damaged; `grokops study` rebuilds it")
    for label, record in records.items():
        for run_id in StudyState.read(record, runs).stored:
            used[run_id].append(label)
    return dict(used)


def study_labels(runs: Runs) -> list[str]:
    """Return the labels of all studies, including one whose removal was interrupted."""
    names = (name for name, _ in runs.store.experiments() if name.endswith(SUMMARY_SUFFIX))
    labels = dict.fromkeys(name.removesuffix(SUMMARY_SUFFIX) for name in names)
    return [label for label in labels if not label.endswith(JOINT)]


class Removal:
    """What would go with the studies of these labels, or with one run. Nothing is changed yet."""

    def __init__(self, index: Runs, labels: Sequence[str] = (), run: AnyRun | None = None) -> None:
        store = self._store = index.store
        self._index, self.labels = index, list(labels)
        self._used, self._stored = studies_by_run(index), study_labels(index)
        self._lone_models = {lone_model(name) for name, _ in store.experiments()}
        self._versions = deleting.every_version(store, {*self._stored, *self._lone_models})

        asked = [run] if run else filter(self._belongs, deleting.trained_runs(store))
        reasons = [(one, self._reason_to_keep(one)) for one in asked]
        self.runs = [one for one, reason in reasons if not reason]
        self.kept = [(one, reason) for one, reason in reasons if reason]
        ids = {one.id for one in self.runs}
        self.versions = [
            v for v in self._versions if v.is_ours and (v.name in labels or v.run_id in ids)
        ]
        self.optuna_studies = optuna_mirror.names_of(store.location.folder, labels)
        summaries = set(map(summary_experiment, [*labels, *joint_pages(store, labels)]))
        self._experiments = [
            e.experiment_id for name, e in store.experiments() if name in summaries
        ]
        self._pages = [page for page in deleting.every_run(store, self._experiments) if page.role]
        self.bytes = sum(one.size() for one in (*self.runs, *self._pages))

    def _belongs(self, run: AnyRun) -> bool:
        """Return whether one of the studies uses the run, or did so before its file was edited."""
        return not {*self._used.get(run.id, ()), *run.studies}.isdisjoint(self.labels)

    def _reason_to_keep(self, run: AnyRun) -> str | None:
        versions = [version for version in self._versions if version.run_id == run.id]
        users = self._used.get(run.id, [])
        if self.labels and not run.is_active:  # it may yet be restored for its other studies
            users = [label for label in run.studies if label in self._stored]
        if others := [label for label in users if label not in self.labels]:
            return f"used by {', '.join(others)}"
        if foreign := [version.uri for version in versions if not version.is_ours]:
            return f"needed by {', '.join(foreign)}, which grokops did not register"
        if self.labels and (run.is_lone or any(v.name in self._lone_models for v in versions)):
            return "also trained by `grokops run`"
        if self._store.location.server and run.is_running:
            return "marked as running, perhaps on another machine"
        return None

    def carry_out(self) -> None:
        store = self._store
        self._unregister()
        optuna_mirror.delete(store.location.folder, self.optuna_studies)
        for label in self.labels:
            Comparison(store, label).delete()
        for run, _ in self.kept:
            run.tag_studies([label for label in run.studies if label not in self.labels])
        for run in self.runs:
            # No record finds a run that is marked as deleted, so after a kill this tag has to.
            run.tag_studies(self.labels)
            run.delete()
        for page in self._pages:
            page.delete()
        if store.location.server is None:
            deleting.shrink(store.location.database)
        for experiment in self._experiments:
            deleting.delete_experiment_if_empty(store, experiment)

    def _unregister(self) -> None:
        for version in self.versions:
            self._store.client.delete_model_version(version.name, version.version)
        for label in self.labels:
            deleting.delete_model_if_empty(self._store, label)
        # Another model's description may name a version that has just gone.
        remaining = {v.name for v in {*self._versions}.difference(self.versions) if v.is_ours}
        for name in remaining.intersection(version.name for version in self.versions):
            RegisteredModel(self._store, name).describe(self._index.by_id)
