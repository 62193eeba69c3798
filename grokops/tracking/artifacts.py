"""A run's files on a tracking server, or in the artifact store behind it."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import RunInfo
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from grokops.storage.location import Location


class ArtifactStoreError(OSError):
    """An artifact store, such as S3, has failed.

    This is not a GrokopsError, which code that reads a run would take for a missing or damaged
    file.
    """


class ServerArtifacts:
    def __init__(self, client: MlflowClient, run: RunInfo, location: Location) -> None:
        self.client, self.run_id, self._uri = client, run.run_id, run.artifact_uri
        self._signed_in = location.signed_in  # a result may read files after its command has ended

    @contextmanager
    def _request(self) -> Iterator[None]:
        try:
            with self._signed_in():
                yield
        except Exception as error:  # MLflow passes on whatever the store's own library raises
            if self._uri.startswith(("mlflow-artifacts:", "http")):  # the server holds the files
                raise
            reason = " ".join(str(error).split())
            raise ArtifactStoreError(
                f"could not use the artifact store {self._uri}: {type(error).__name__}: {reason}"
            ) from error

    def read(self, name: str) -> bytes | None:
        with self.on_disk(name) as path:
            return path.read_bytes() if path else None

    @contextmanager
    def on_disk(self, name: str) -> Iterator[Path | None]:
        # List the folder first, so that a failed download is never mistaken for a missing file.
        if name not in self.names(name.rpartition("/")[0]):
            yield None
            return
        with tempfile.TemporaryDirectory() as folder:
            with self._request():
                path = self.client.download_artifacts(self.run_id, name, folder)
            yield Path(path)

    def write(self, name: str, data: bytes) -> None:
        parent, _, leaf = name.rpartition("/")
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, leaf).write_bytes(data)
            with self._request():
                self.client.log_artifact(self.run_id, str(Path(folder, leaf)), parent or None)

    def names(self, folder: str) -> list[str]:
        with self._request():
            return [item.path for item in self.client.list_artifacts(self.run_id, folder or None)]

    def size(self, folder: str | None = None) -> int:
        with self._request():
            items = self.client.list_artifacts(self.run_id, folder)
        return sum(self.size(item.path) if item.is_dir else item.file_size or 0 for item in items)

    def delete(self) -> None:
        self.remove(None)

    def remove(self, name: str | None) -> None:
        with self._request():
            get_artifact_repository(self._uri, self.client.tracking_uri).delete_artifacts(name)
