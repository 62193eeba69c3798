"""Where a store is: a folder, and perhaps a tracking server. Needs no import of MLflow."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from sqlalchemy import URL

from grokops.errors import GrokopsError, InputError
from grokops.specs.dotted import digest
from grokops.version import VERSION

STORE_FORMAT = 1
_NAME_BYTES = 255


def redact(text: str) -> str:
    """Remove the credentials from every URI in a text."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def sqlite_uri(path: Path) -> str:
    return URL.create("sqlite", database=str(path)).render_as_string()


def folder_name(name: str) -> str:
    """File systems count a name's bytes, of which a Chinese character takes three."""
    return name if len(name.encode()) <= _NAME_BYTES else f"{name[:50]}-{digest(name, 8)}"


def check_format(found: object, supported: int, what: str) -> None:
    if not isinstance(found, int) or found > supported:
        raise InputError(
            f"{what} has format {found}, and grokops {VERSION} reads up to format {supported}; "
            "upgrade grokops"
        )


@dataclass(frozen=True)
class Location:
    """With a `server`, runs and models go there; the folder keeps the lock and Optuna's studies."""

    folder: Path
    server: str | None

    @classmethod
    def of(cls, folder: str | Path, tracking_uri: str | None = None) -> "Location":
        root = Path(folder).expanduser().resolve()
        if root.exists() and not root.is_dir():
            raise InputError(f"store = '{folder}': is a file, not a folder")
        uri = tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")
        if not uri:
            return cls(root, None)
        if uri.startswith("sqlite:///"):
            database = Path(unquote(uri.removeprefix("sqlite:///"))).resolve()
            own = database == root / "mlflow.db"
            foreign = database.name == "mlflow.db" and database.with_name("store.json").exists()
            if foreign and not own and tracking_uri:
                raise InputError(f"tracking URI {uri!r} is a store: use --store {database.parent}")
            # `mlflow.set_tracking_uri` on one store sets the variable, and must not capture others.
            return cls(root, None if own or foreign else uri)
        parts = urlsplit(uri)
        if parts.scheme in ("", "file") or (parts.scheme.startswith("http") and not parts.hostname):
            raise InputError(
                f"tracking URI {redact(uri)!r}: should be a server, as in http://host:5000, "
                "or a database; for a folder, use --store"
            )
        if parts.scheme in ("http", "https") and parts.username:
            # Out of the URI, they cannot turn up in a message, a link or an artifact's address.
            os.environ["MLFLOW_TRACKING_USERNAME"] = unquote(parts.username)
            os.environ["MLFLOW_TRACKING_PASSWORD"] = unquote(parts.password or "")
            uri = redact(uri)
        return cls(root, uri.rstrip("/"))

    @property
    def database(self) -> Path:
        return self.folder / "mlflow.db"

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
        return redact(self.server) if self.server else str(self.folder)

    def check_format(self) -> None:
        marker = self.folder / "store.json"
        if marker.exists():
            try:
                found = json.loads(marker.read_bytes())["format"]
            except (ValueError, KeyError, TypeError):
                raise GrokopsError(f'{marker} is damaged; it held {{"format": N}}') from None
            check_format(found, STORE_FORMAT, f"the store {self.folder}")

    def mark_format(self) -> None:
        if not (self.folder / "store.json").exists():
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
