"""What MLflow lacks for an embedded SQLite database: safe creation, moving and bulk metrics."""

import logging
import sqlite3
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from pathlib import Path
from urllib.parse import unquote, urlsplit

from filelock import FileLock
from mlflow.entities import Metric
from mlflow.store.db.utils import _initialize_tables
from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore as RegistryStore
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore as TrackingStore
from sqlalchemy import create_engine

from grokops.storage.location import Location, sqlite_uri

log = logging.getLogger("grokops")

# MLflow stores absolute paths here. After a move it would read and write in the old place.
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
)


def build_aside(path: Path, build: Callable[[Path], None]) -> None:
    """Have `build` make a database under a temporary name, and rename it once it is complete.

    A database that was built in place would never open again if the process were killed halfway.
    """
    partial = path.with_name(f".{path.name}.partial")
    for leftover in path.parent.glob(f"{partial.name}*"):
        leftover.unlink()
    build(partial)
    partial.replace(path)


def create_once(path: Path, create: Callable[[str], None]) -> None:
    """Call `create(uri)` if the database is missing, under a lock so that processes cannot race."""
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.parent / "create.lock"):
        if not path.exists():
            build_aside(path, lambda partial: create(sqlite_uri(partial)))


def prepare(location: Location) -> None:
    """Create the store's database if needed, and update its paths if the store has moved."""

    def create(uri: str) -> None:
        # MLflow makes its tables in hundreds of transactions, which on a disk would each wait for
        # it. So they are made in memory and then copied.
        in_memory, on_disk = create_engine("sqlite://"), create_engine(uri)
        with closing(on_disk.raw_connection()) as file:
            _initialize_tables(in_memory)
            with closing(in_memory.raw_connection()) as made:
                made.backup(file.driver_connection)
        in_memory.dispose()
        on_disk.dispose()
        TrackingStore(uri, location.artifacts.as_uri()).engine.dispose()

    create_once(location.database, create)
    # MLflow caches its connections forever, but the file may have been replaced since.
    for engines in (TrackingStore._engine_map, RegistryStore._engine_map):
        if engine := engines.get(location.uri):
            engine.dispose()
    _follow_move(location)


def _connect(location: Location) -> AbstractContextManager[sqlite3.Connection]:
    return closing(sqlite3.connect(location.database, timeout=60))


def append_metrics(
    location: Location,
    run_id: str,
    metrics: Sequence[Metric],
    replacing: Mapping[str, int] | None = None,
) -> None:
    """Write the same rows as `log_batch`, in one transaction and without an ORM object per row.

    No value may be NaN, and each key's steps must increase, starting after those already logged.
    `replacing` maps keys to steps: each key's rows from that step on are deleted first.
    """
    largest = sys.float_info.max  # MLflow's stand-in for infinity
    rows = [
        (run_id, m.key, min(max(m.value, -largest), largest), m.timestamp, m.step) for m in metrics
    ]
    latest = {row[1]: row for row in rows}
    values = "(run_uuid, key, value, timestamp, step, is_nan) VALUES (?, ?, ?, ?, ?, 0)"
    with _connect(location) as database, database:
        gone = [(run_id, key, step) for key, step in (replacing or {}).items()]
        for table in ("metrics", "latest_metrics"):
            later = f"DELETE FROM {table} WHERE run_uuid = ? AND key = ? AND step >= ?"
            database.executemany(later, gone)
        database.executemany(f"INSERT INTO metrics {values}", rows)
        database.executemany(f"REPLACE INTO latest_metrics {values}", latest.values())


def _follow_move(location: Location) -> None:
    """Update the paths in the database if the store has moved.

    The folders of our experiments, and of the default experiment, show where the store was last.
    """
    query = (
        "SELECT artifact_location FROM experiments"
        " WHERE artifact_location LIKE 'file:%' AND (experiment_id = 0 OR experiment_id IN"
        " (SELECT experiment_id FROM experiment_tags WHERE key LIKE '%grokops.experiment'))"
    )
    with _connect(location) as database:
        parents = {uri.rpartition("/")[0] for (uri,) in database.execute(query)}
        try:
            for there in parents - {location.artifacts.as_uri()}:
                if there.endswith("/artifacts"):
                    _move(database, there, location)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF not in (
                sqlite3.SQLITE_READONLY,
                sqlite3.SQLITE_CANTOPEN,
            ):
                raise
            log.warning("The store has moved but is read-only: MLflow will not find its artifacts.")


def _move(database: sqlite3.Connection, there: str, location: Location) -> None:
    before = sqlite_uri(Path(unquote(urlsplit(there).path)).with_name("mlflow.db"))
    with database:
        for table, column in _PATH_COLUMNS:
            database.execute(
                f"UPDATE {table} SET {column} = :here || substr({column}, length(:there) + 1)"
                f" WHERE substr({column}, 1, length(:there) + 1) = :there || '/'",
                {"here": location.artifacts.as_uri(), "there": there},
            )
        for table in ("registered_models", "model_versions"):  # their example code has the URI
            database.execute(
                f"UPDATE {table} SET description = replace(description, ?, ?)",
                (repr(before), repr(location.uri)),
            )
