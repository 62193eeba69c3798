"""A run's artifacts as named bytes, in the store's folder or on a server."""

import tempfile
from pathlib import Path
from typing import Protocol

from mlflow import MlflowClient

from grokops.tracking.location import Location, write_atomically


class Artifacts(Protocol):
    def read(self, name: str) -> bytes | None: ...

    def write(self, name: str, data: bytes) -> None: ...

    def names(self, folder: str) -> list[str]: ...


class FolderArtifacts:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def read(self, name: str) -> bytes | None:
        path = self.folder / name
        return path.read_bytes() if path.exists() else None

    def write(self, name: str, data: bytes) -> None:
        write_atomically(self.folder / name, data)

    def names(self, folder: str) -> list[str]:
        return [f"{folder}/{path.name}" for path in (self.folder / folder).glob("*")]


class ServerArtifacts:
    def __init__(self, client: MlflowClient, run_id: str, location: Location) -> None:
        self.client, self.run_id = client, run_id
        self._signed_in = location.signed_in  # a result reads its files long after its command

    def read(self, name: str) -> bytes | None:
        # Listing first tells a missing file from a failed download, which must never look alike.
        if name not in self.names(name.rpartition("/")[0]):
            return None
        with self._signed_in(), tempfile.TemporaryDirectory() as folder:
            return Path(self.client.download_artifacts(self.run_id, name, folder)).read_bytes()

    def write(self, name: str, data: bytes) -> None:
        parent, _, leaf = name.rpartition("/")
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, leaf).write_bytes(data)
            self.client.log_artifact(self.run_id, str(Path(folder, leaf)), parent or None)

    def names(self, folder: str) -> list[str]:
        with self._signed_in():
            return [item.path for item in self.client.list_artifacts(self.run_id, folder or None)]
