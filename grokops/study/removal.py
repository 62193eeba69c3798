"""Deciding what goes when studies or a run are removed, and removing it.

Every step can be repeated, and a study's own experiment goes last. So after a kill the store is
sound, and the same command finds what is left.
"""

from collections import defaultdict
from collections.abc import Sequence

from mlflow.entities import Run

from grokops.errors import GrokopsError
from grokops.study import optuna_mirror
from grokops.study.record import stored_records
from grokops.study.state import StudyState
from grokops.tracking import deleting
from grokops.tracking.pages import study_records, summary_experiment
from grokops.tracking.registry import RegisteredModel, lone_model
from grokops.tracking.runs import Runs
from grokops.tracking.tags import LONE, ROLE, SUMMARY_SUFFIX, identity
from grokops.tracking.views import delete_comparison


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
    return list(dict.fromkeys(name.removesuffix(SUMMARY_SUFFIX) for name in names))


def trained_runs(runs: Runs) -> list[Run]:
    """Return every run that grokops trained or imported, even one that is marked as deleted."""
    found = deleting.every_run(runs.store, [e.experiment_id for _, e in runs.store.experiments()])
    return [r for r in found if deleting.is_ours(r) and identity(r.data.tags)[ROLE] == "run"]


def _tagged(run: Run) -> list[str]:
    return str(run.data.tags.get("studies", "")).split()


class Removal:
    """What would go with the studies of these labels, or with one run. Nothing is changed yet."""

    def __init__(self, runs: Runs, labels: Sequence[str] = (), run: Run | None = None) -> None:
        self._index, self._store, self.labels = runs, runs.store, list(labels)
        self._used = studies_by_run(runs)
        self._lone_models = {lone_model(name) for name, _ in self._store.experiments()}
        self._versions = deleting.every_version(
            self._store, {*study_labels(runs), *self._lone_models}
        )
        asked = [run] if run else list(filter(self._belongs, trained_runs(runs)))
        reasons = [(one, self._reason_to_keep(one)) for one in asked]
        self.runs = [one for one, reason in reasons if not reason]
        self.kept = [(one, reason) for one, reason in reasons if reason]
        ids = {one.info.run_id for one in self.runs}
        self.versions = [
            v for v in self._versions if v.is_ours and (v.name in labels or v.run_id in ids)
        ]
        self.optuna_studies = optuna_mirror.names_of(self._store.location.folder, labels)
        summaries = set(map(summary_experiment, labels))
        self._experiments = [
            e.experiment_id for n, e in self._store.experiments() if n in summaries
        ]
        self._pages = list(
            filter(deleting.is_ours, deleting.every_run(self._store, self._experiments))
        )
        self.bytes = sum(deleting.size(self._store, one) for one in (*self.runs, *self._pages))

    def _belongs(self, run: Run) -> bool:
        """Return whether one of the studies uses the run, or did so before its file was edited."""
        return not {*self._used.get(run.info.run_id, ()), *_tagged(run)}.isdisjoint(self.labels)

    def _reason_to_keep(self, run: Run) -> str | None:
        versions = [version for version in self._versions if version.run_id == run.info.run_id]
        users = self._used.get(run.info.run_id, [])
        if self.labels and not deleting.is_active(run):  # its other studies may want it restored
            users = [label for label in _tagged(run) if label in study_labels(self._index)]
        if others := [label for label in users if label not in self.labels]:
            return f"used by {', '.join(others)}"
        if foreign := [version.uri for version in versions if not version.is_ours]:
            return f"needed by {', '.join(foreign)}, which grokops did not register"
        alone = LONE in run.data.tags or any(v.name in self._lone_models for v in versions)
        if self.labels and alone:
            return "also trained by `grokops run`"
        if self._store.location.server and deleting.is_active(run) and run.info.status == "RUNNING":
            return "marked as running, perhaps on another machine"
        return None

    def carry_out(self) -> None:
        store, client = self._store, self._store.client
        for version in self.versions:
            client.delete_model_version(version.name, version.version)
        for label in self.labels:
            deleting.delete_model_if_empty(store, label)
            delete_comparison(store, label)
        thinned = {version.name for version in self.versions}.difference(self.labels)
        for name in thinned & {
            v.name for v in self._versions if v.is_ours and v not in self.versions
        }:
            RegisteredModel(store, name).describe(self._index.by_id)
        optuna_mirror.delete(store.location.folder, self.optuna_studies)
        for run, _ in self.kept:
            self._tag(run, [label for label in _tagged(run) if label not in self.labels])
        # No record finds a run that is marked as deleted, so after a kill this tag has to.
        for run in self.runs if self.labels else ():
            self._tag(run, self.labels)
        deleting.delete_runs(store, self.runs)
        deleting.delete_runs(store, self._pages)
        if store.location.server is None:
            deleting.shrink(store.location.database)
        for experiment in self._experiments:
            deleting.delete_experiment_if_empty(store, experiment)

    def _tag(self, run: Run, labels: list[str]) -> None:
        if deleting.is_active(run) and labels != _tagged(run):
            self._store.client.set_tag(run.info.run_id, "studies", " ".join(labels))
