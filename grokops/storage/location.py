"""Where a store is: a folder, and perhaps a tracking server. This module does not import MLflow."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote

lazy from sqlalchemy import URL, make_url
lazy from sqlalchemy.exc import ArgumentError

from grokops.errors import GrokopsError, InputError
from grokops.specs.overrides import digest
from grokops.version import VERSION

STORE_FORMAT = 2
_NAME_BYTES = 255
_CREDENTIALS = ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD")
# The keys under which database drivers take a password from a URI's query.
_SECRET_KEY = re.compile("passw|pwd|odbc_connect", re.IGNORECASE)


def without_credentials(uri: str) -> str:
    """Return the URI as it may be printed or stored."""
    url = make_url(uri)
    query = {key: value for key, value in url.query.items() if not _SECRET_KEY.search(key)}
    public = URL.create(url.drivername, None, None, url.host, url.port, url.database, query)
    return uri if public == url else public.render_as_string()


def _parse(uri: str) -> URL:
    """Parse a tracking URI. The error never quotes it, since any part might be a password."""
    with suppress(ArgumentError, ValueError):
        url = make_url(uri)
        hostless = url.drivername.startswith("http") and not url.host
        misread = "@" in f"{url.host}{url.database}" or "password=" in (url.password or "")
        if not (url.drivername == "file" or hostless or misread):
            return url
    raise InputError(
        "the tracking URI should be a server, as in http://host:5000, or a database, with any @ "
        "in its password written as %40; for a folder, use --store"
    )


def sqlite_uri(path: Path) -> str:
    return URL.create("sqlite", database=str(path)).render_as_string()


def folder_name(name: str) -> str:
    """Return the name, shortened if it is too long for a folder.

    File systems limit a name's bytes, not its characters, and a Chinese character takes three.
    """
    return name if len(name.encode()) <= _NAME_BYTES else f"{name[:50]}-{digest(name, 8)}"


def check_format(found: object, supported: int, what: str) -> None:
    """Refuse a store, archive or file whose format is newer than this version can read."""
    if not isinstance(found, int) or found > supported:
        raise InputError(
            f"{what} has format {found}, and grokops {VERSION} reads up to format {supported}; "
            "upgrade grokops"
        )


@dataclass(frozen=True)
class Location:
    """A store's folder and, optionally, its tracking server.

    With a `server`, runs and models go there, and the folder keeps the lock and Optuna's studies.
    """

    folder: Path
    server: str | None = field(repr=False)  # a database's URI may hold its password
    # These are kept out of the URI, so that no message, link or artifact address shows them.
    credentials: tuple[str, str] | None = field(default=None, repr=False)
    # A folder with a private copy of the database, if the store cannot be migrated or locked.
    scratch: TemporaryDirectory[str] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, folder: str | Path, tracking_uri: str | None = None) -> Location:
        """Return the location given by a folder and a tracking URI or MLFLOW_TRACKING_URI."""
        root = Path(folder).expanduser().resolve()
        if root.exists() and not root.is_dir():
            raise InputError(f"store = '{folder}': is a file, not a folder")
        uri = tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")
        if not uri:
            return cls(root, None)
        if uri.startswith("sqlite:///"):
            database = Path(unquote(uri.removeprefix("sqlite:///"))).resolve()
            a_store = database.name == "mlflow.db" and database.with_name("store.json").exists()
            own = database == root / "mlflow.db" and (a_store or not database.exists())
            if a_store and not own and tracking_uri:
                raise InputError(f"tracking URI {uri!r} is a store: use --store {database.parent}")
            # Calling `mlflow.set_tracking_uri` on one store sets the environment variable, which
            # must not redirect every other store to that one.
            return cls(root, None if own or a_store else uri)
        url = _parse(uri)
        if url.drivername not in ("http", "https"):
            return cls(root, uri)
        credentials = (url.username, url.password or "") if url.username else None
        return cls(root, without_credentials(uri).rstrip("/"), credentials)

    @contextmanager
    def signed_in(self) -> Iterator[None]:
        """Put the credentials in the environment, where MLflow reads them, during the block.

        They are removed afterwards, so that they are never sent to another server.
        """
        given = dict(zip(_CREDENTIALS, self.credentials or (), strict=False))
        before = {name: os.environ[name] for name in given if name in os.environ}
        os.environ.update(given)
        try:
            yield
        finally:
            for name in given:
                os.environ.pop(name, None)
            os.environ.update(before)

    @property
    def database(self) -> Path:
        return (Path(self.scratch.name) if self.scratch else self.folder) / "mlflow.db"

    @property
    def artifacts(self) -> Path:
        return self.folder / "artifacts"

    @property
    def uri(self) -> str:
        return self.server or sqlite_uri(self.database)

    @property
    def web_address(self) -> str | None:
        return self.server if self.server and self.server.startswith("http") else None

    def __str__(self) -> str:
        return without_credentials(self.server) if self.server else str(self.folder)

    @property
    def _holds_a_plain_database(self) -> bool:
        return self.database.exists() and not (self.folder / "store.json").exists()

    def check_format(self) -> None:
        if self.server is None and self._holds_a_plain_database:
            raise InputError(
                f"{self.database} has no store.json beside it, so grokops did not create it, and "
                f"leaves it alone. Choose another --store, or log to it with --tracking-uri "
                f"{shlex.quote(sqlite_uri(self.database))}"
            )
        check_format(self.format, STORE_FORMAT, f"the store {self.folder}")

    @property
    def format(self) -> Any:
        marker = self.folder / "store.json"
        try:
            return json.loads(marker.read_bytes())["format"] if marker.exists() else STORE_FORMAT
        except ValueError, KeyError, TypeError:
            raise GrokopsError(f'{marker} is damaged; it held {{"format": N}}') from None

    def mark_format(self) -> None:
        write_atomically(self.folder / "store.json", b'{"format": %d}\n' % STORE_FORMAT)


def write_atomically(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
