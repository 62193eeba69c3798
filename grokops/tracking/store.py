"""An open store: its MLflow client, experiments and searches."""

import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar
from urllib.parse import quote

from mlflow import MlflowClient
from mlflow.entities import Experiment, Run, ViewType
from mlflow.store.entities import PagedList

from grokops.errors import InputError
from grokops.tracking import database, lock
from grokops.tracking.artifacts import Artifacts, FolderArtifacts, ServerArtifacts
from grokops.tracking.faults import explained
from grokops.tracking.location import Location, folder_name

UI_ADDRESS = "http://127.0.0.1:5000"
_OURS = "grokops.experiment"  # a tag with the name we gave, which outlasts a rename in the UI
Item = TypeVar("Item")


def all_pages(search: Callable[[str | None], PagedList[Item]]) -> Iterator[Item]:
    token = None
    while True:
        page = search(token)
        yield from page
        if not (token := page.token):
            return


class Store:
    def __init__(self, location: Location, writable: bool) -> None:
        self.location, self.writable = location, writable
        if location.server is None:
            database.prepare(location)
        self.client = MlflowClient(location.uri, location.uri)
        self._experiments = list(
            all_pages(lambda token: self.client.search_experiments(ViewType.ALL, page_token=token))
        )

    def _active(self) -> list[Experiment]:
        return [e for e in self._experiments if e.lifecycle_stage == "active"]

    def experiment_id(self, name: str) -> str:
        """Of the experiment with this name, which is created if there is none."""
        for experiment in self._active():
            if experiment.tags.get(_OURS) == name:
                return str(experiment.experiment_id)
        # A deleted experiment keeps its name, and someone else's is not ours to fill.
        taken = {experiment.name for experiment in self._experiments}
        names = itertools.chain([name], (f"{name} ({n})" for n in itertools.count(2)))
        free = next(candidate for candidate in names if candidate not in taken)
        # Without the kind, the UI opens in its mode for language models.
        tags = {_OURS: name, "mlflow.experimentKind": "custom_model_development"}
        folder = (
            None
            if self.location.web_address
            else (self.location.artifacts / folder_name(name)).as_uri()
        )
        created = self.client.create_experiment(free, folder, tags)
        self._experiments.append(self.client.get_experiment(created))
        return created

    def forget_deleted_experiments(self) -> None:
        self._experiments = [self.client.get_experiment(e.experiment_id) for e in self._experiments]

    def search(self, role: str) -> Iterator[Run]:
        """The undeleted runs with this `grokops.role`, oldest first."""
        ids = [e.experiment_id for e in self._active() if _OURS in e.tags]
        query, order = f"tags.`grokops.role` = '{role}'", ["attributes.start_time ASC"]
        if ids:
            yield from all_pages(
                lambda token: self.client.search_runs(ids, query, order_by=order, page_token=token)
            )

    def artifacts(self, run: Run) -> Artifacts:
        if self.location.server:
            return ServerArtifacts(self.client, run.info.run_id)
        # From the store's present place, so that a moved, read-only store can still be read.
        folder = next(e for e in self._experiments if e.experiment_id == run.info.experiment_id)
        return FolderArtifacts(
            self.location.artifacts
            / folder_name(folder.tags[_OURS])
            / run.info.run_id
            / "artifacts"
        )

    def comparison_link(self, runs: Sequence[Run]) -> str:
        ids = [run.info.run_id for run in runs]
        experiments = sorted({run.info.experiment_id for run in runs})
        lists = [quote(json.dumps(x, separators=(",", ":"))) for x in (ids, experiments)]
        address = self.location.web_address or UI_ADDRESS
        return f"{address}/#/compare-runs?runs={lists[0]}&experiments={lists[1]}"


def exists(location: Location) -> bool:
    return location.server is not None or location.database.exists()


@contextmanager
def reading(location: Location) -> Iterator[Store]:
    with explained(location):
        location.check_format()
        if not exists(location):
            raise InputError(f"there is no store at {location}; run a study, or give --store")
        yield Store(location, writable=False)


@contextmanager
def writing(location: Location, purpose: str) -> Iterator[Store]:
    with explained(location):
        location.check_format()
        with lock.writing(location, purpose):
            location.mark_format()
            yield Store(location, writable=True)
