"""Deleting runs, experiments and registered models for good, which MLflow's client does not do.

A run is first marked as deleted, which hides it from every command. Only then do its files go, and
its rows go last. So a kill never leaves a run that lacks files, or files that have no run.
"""

import logging
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow.entities import Run, ViewType

from grokops.errors import GrokopsError
from grokops.storage.files import FolderArtifacts
from grokops.tracking.artifacts import ServerArtifacts
from grokops.tracking.registry import our_versions
from grokops.tracking.store import Store, all_pages
from grokops.tracking.tags import LONE, ROLE, WRITTEN, identity, is_whole

log = logging.getLogger("grokops")


@dataclass(frozen=True)
class AnyVersion:
    """A version in the registry, which anyone may have put there."""

    name: str
    version: str
    run_id: str | None
    is_ours: bool

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.version}"


def every_version(store: Store, our_models: set[str]) -> list[AnyVersion]:
    """Return all the versions. One that a user copied to a model of their own is theirs."""
    ours = {(v.name, v.version) for v, _ in our_versions(store, None) if v.name in our_models}
    search = store.client.search_model_versions
    return [
        AnyVersion(v.name, str(v.version), v.run_id, (v.name, v.version) in ours)
        for v in all_pages(lambda token: search(None, 1000, page_token=token))
    ]


class AnyRun:
    """A run as MLflow has it. It may be someone else's, or be marked as deleted."""

    def __init__(self, store: Store, entity: Run) -> None:
        self._store, self.entity, known = store, entity, identity(entity.data.tags)
        self.id: str = entity.info.run_id
        self.name: str = entity.info.run_name
        self.role = known[ROLE] if is_whole(known) else None  # None if grokops did not make it
        self.studies: list[str] = entity.data.tags.get("studies", "").split()
        self.is_lone = LONE in entity.data.tags
        self.is_active: bool = entity.info.lifecycle_stage == "active"
        self.is_running = self.is_active and entity.info.status == "RUNNING"

    def _files(self) -> FolderArtifacts | ServerArtifacts | None:
        try:
            files = self._store.files(self.entity)
        except GrokopsError:
            if self.is_active and self.role == "run":
                raise
            return None  # a trial's row has no files, and a deleted run's may have gone already
        if isinstance(files, FolderArtifacts) and files.folder.parent.name != self.id:
            raise GrokopsError(f"{files.folder} is not a folder that grokops made for one run")
        return files

    def size(self) -> int:
        """Return the number of bytes in the run's files."""
        return files.size() if (files := self._files()) else 0

    def tag_studies(self, labels: list[str]) -> None:
        if self.is_active and labels != self.studies:
            self._store.client.set_tag(self.id, "studies", " ".join(labels))

    def delete(self) -> None:
        files = self._files()
        if self.is_active:
            self._store.client.delete_run(self.id)
        if files:
            files.delete()
        if database := _database(self._store):
            database._hard_delete_run(self.id)


def every_run(store: Store, experiment_ids: list[str]) -> list[AnyRun]:
    search = store.client.search_runs
    found = all_pages(lambda token: search(experiment_ids, "", ViewType.ALL, page_token=token))
    return [AnyRun(store, entity) for entity in found] if experiment_ids else []


def trained_runs(store: Store) -> list[AnyRun]:
    """Return every run that grokops trained or imported, even one that is marked as deleted."""
    found = every_run(store, [experiment.experiment_id for _, experiment in store.experiments()])
    return [run for run in found if run.role == "run"]


def _database(store: Store) -> Any:
    """Return the backend that `mlflow gc` works on, or None if it is behind a web server."""
    return None if store.location.web_address else store.client._tracking_client.store


def delete_experiment_if_empty(store: Store, experiment_id: str) -> None:
    """Delete an experiment of ours, unless someone has logged something else to it."""
    client, ids = store.client, [experiment_id]
    if (
        any(run.role is None for run in every_run(store, ids))
        or client.search_logged_models(ids, max_results=1)
        or client.search_traces(locations=ids, max_results=1, include_spans=False)
    ):
        log.info(f"{store.experiment(experiment_id).name} stays, as it holds others' work too.")
        return
    client.delete_experiment(experiment_id)
    if database := _database(store):
        database._hard_delete_experiment(experiment_id)


def delete_model_if_empty(store: Store, name: str) -> None:
    """Delete a registered model that grokops created, unless it still has a version."""
    query = f"name = '{name}'"  # our names are plain words
    for model in store.client.search_registered_models(query):
        if WRITTEN in model.tags and not store.client.search_model_versions(query, 1):
            store.client.delete_registered_model(name)


def shrink(path: Path) -> None:
    """Give an SQLite file's unused space back to the disk. SQLite does this in one transaction."""
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database:
            database.execute("VACUUM")
    except sqlite3.OperationalError as error:
        log.warning(f"{path} keeps its size ({error}), and later runs will reuse the space.")
