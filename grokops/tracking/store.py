"""An open store: its MLflow client, experiments and searches."""

import itertools
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from mlflow import MlflowClient
from mlflow.entities import Experiment, Run, ViewType
from mlflow.store.entities import PagedList

from grokops.errors import GrokopsError
from grokops.storage.files import Artifacts, FolderArtifacts
from grokops.storage.location import Location, folder_name
from grokops.storage.migration import InPresentFormat
from grokops.tracking import database
from grokops.tracking.artifacts import ServerArtifacts
from grokops.tracking.tags import EXPERIMENT, ROLE, hidden, identity, is_whole, protected

log = logging.getLogger("grokops")
_SHARING = "run `mlflow server` with --artifacts-destination, and give its http:// address"


def all_pages[Item](search: Callable[[str | None], PagedList[Item]]) -> Iterator[Item]:
    token = None
    while True:
        page = search(token)
        yield from page
        if not (token := page.token):
            return


def local_path(uri: str) -> Path | None:
    parts = urlsplit(uri)
    return {"file": Path(unquote(parts.path)), "": Path(uri)}.get(parts.scheme)


def _our_name(experiment: Experiment) -> str | None:
    """Return the name we gave the experiment. Like its folder's, it survives a rename in the UI."""
    return identity(experiment.tags).get(EXPERIMENT)


class Store:
    def __init__(self, location: Location, writable: bool) -> None:
        self.location, self.writable = location, writable
        if location.server is None:
            database.prepare(location)
        self.client = MlflowClient(location.uri, location.uri)
        search = self.client.search_experiments
        self.all_experiments = list(all_pages(lambda token: search(ViewType.ALL, page_token=token)))

    def experiments(self) -> list[tuple[str, Experiment]]:
        """Return grokops's undeleted experiments, each with the name that we gave it."""
        active = (e for e in self.all_experiments if e.lifecycle_stage == "active")
        return [(name, e) for e in active if (name := _our_name(e))]

    def experiment(self, experiment_id: str) -> Experiment:
        return next(e for e in self.all_experiments if e.experiment_id == experiment_id)

    def tag_experiment(self, experiment_id: str, tags: dict[str, str]) -> None:
        known = self.experiment(experiment_id).tags
        for key, value in tags.items():
            if known.get(key) != value:
                self.client.set_experiment_tag(experiment_id, key, value)
                known[key] = value

    def experiment_id(self, name: str) -> str:
        """Return the id of our experiment with this name, creating the experiment if needed."""
        if found := next((e for ours, e in self.experiments() if ours == name), None):
            folder = local_path(found.artifact_location) if self.location.server else None
            if folder and not folder.exists():
                for run in self.client.search_runs([found.experiment_id], max_results=10):
                    self.artifacts(run)  # this raises if the files are on another machine
            return str(found.experiment_id)
        # Find a free name: a deleted experiment keeps its name, and we must not use someone else's.
        taken = {experiment.name for experiment in self.all_experiments}
        names = itertools.chain([name], (f"{name} ({n})" for n in itertools.count(2)))
        free = next(candidate for candidate in names if candidate not in taken)
        tags = protected({EXPERIMENT: name, "mlflow.experimentKind": "custom_model_development"})
        own = None if self.location.web_address else self.location.artifacts / folder_name(name)
        created = self.client.create_experiment(free, own.as_uri() if own else None, tags)
        self.all_experiments.append(experiment := self.client.get_experiment(created))
        if self.location.server and (folder := local_path(experiment.artifact_location)):
            log.warning(
                f"{self.location} keeps no files: the states and models of {free} stay in {folder} "
                f"on this machine. To share them, {_SHARING}."
            )
        return created

    def forget_deleted_experiments(self) -> None:
        """Reload the known experiments, to notice any that have been deleted meanwhile."""
        self.all_experiments = [
            self.client.get_experiment(e.experiment_id) for e in self.all_experiments
        ]

    def all_runs(self, experiment_ids: list[str], query: str = "") -> Iterator[Run]:
        """Yield the runs of these experiments that are not deleted, oldest first."""
        search, order = self.client.search_runs, ["attributes.start_time ASC"]
        if experiment_ids:
            yield from all_pages(
                lambda token: search(experiment_ids, query, order_by=order, page_token=token)
            )

    def search(
        self, experiments: list[tuple[str, Experiment]], role: str | None = None, query: str = ""
    ) -> Iterator[tuple[Run, dict[str, str]]]:
        """Yield grokops's runs in these experiments, each with its identity tags.

        Either `role`, which is looked up in the hidden tag, or MLflow's `query` narrows the search.
        """
        if role:
            query = f"tags.`{hidden(ROLE)}` = '{role}'"
        for run in self.all_runs(
            [experiment.experiment_id for _, experiment in experiments], query
        ):
            if is_whole(known := identity(run.data.tags)):
                yield run, known

    def artifacts(self, run: Run) -> Artifacts:
        return InPresentFormat(self.files(run))

    def files(self, run: Run) -> FolderArtifacts | ServerArtifacts:
        """Return the run's files as they are stored, in whichever format."""
        uri, folder = run.info.artifact_uri, local_path(run.info.artifact_uri)
        if self.location.server is None:
            return FolderArtifacts(self._embedded_folder(run, folder))
        if folder is None:
            return ServerArtifacts(self.client, run.info, self.location)
        if (run.data.metrics or run.info.status == "FINISHED") and not folder.exists():
            raise GrokopsError(
                f"{self.location} keeps no files, and those of run {run.info.run_id} are on the "
                f"disk of whoever trained it: {uri}. Mount that folder here, or {_SHARING}"
            )
        return FolderArtifacts(folder)

    def _embedded_folder(self, run: Run, recorded: Path | None) -> Path:
        """Return the run's folder under the store's present path, not the path that was recorded.

        This lets a store be read after a move, even if it is read-only.
        """
        name = _our_name(self.experiment(run.info.experiment_id)) or ""
        usual: Path = self.location.artifacts / folder_name(name) / run.info.run_id / "artifacts"
        if usual.exists():
            return usual
        if recorded is None:
            raise GrokopsError(
                f"a server has the files of run {run.info.run_id}, as {run.info.artifact_uri}: "
                "give its address as --tracking-uri"
            )
        # Files logged through `grokops ui` are in a folder named after the experiment's id.
        return self.location.artifacts.joinpath(*map(folder_name, recorded.parts[-3:]))
