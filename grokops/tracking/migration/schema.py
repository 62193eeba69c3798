"""Upgrading MLflow's own database schema safely.

By default, MLflow upgrades any database that it opens. It does so in place, with no lock and no
copy, so a kill at that moment ruins the database.
"""

import dataclasses
import functools
import shlex
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from alembic.script import ScriptDirectory
from mlflow.store.db import utils
from mlflow.store.db.db_types import DATABASE_ENGINES
from sqlalchemy import Engine

from grokops.errors import GrokopsError, InputError
from grokops.storage.location import Location, sqlite_uri
from grokops.tracking.database import build_aside


@functools.cache
def _revisions() -> list[str]:
    """Return the schema revisions that the installed MLflow knows, latest first."""
    scripts = ScriptDirectory.from_config(utils._get_alembic_config(""))
    return [script.revision for script in scripts.walk_revisions()]


@contextmanager
def _engine(uri: str) -> Iterator[Engine]:
    engine = utils.create_sqlalchemy_engine(uri)
    try:
        yield engine
    finally:
        engine.dispose()


def is_earlier(location: Location) -> bool:
    """Return whether the database is from an earlier MLflow. Refuse one from a later MLflow."""
    with _engine(location.uri) as engine:
        found = utils._get_schema_version(engine)
    if found and found not in _revisions():
        raise InputError(f"the database of {location} is from a later MLflow; upgrade grokops")
    return found not in (None, _revisions()[0])


def check_server(location: Location) -> None:
    """Refuse a team's database that has another MLflow's schema.

    grokops never migrates such a database, because colleagues' clients could then not read it.
    """
    if location.uri.partition(":")[0].partition("+")[0] not in DATABASE_ENGINES:
        return
    try:
        earlier = is_earlier(location)
    except ModuleNotFoundError as error:
        raise InputError(f"{location} needs a database driver: {error}") from None
    if earlier:
        raise GrokopsError(
            f"the database {location} is from an earlier MLflow, and grokops leaves it as it is. "
            f"Once all who use it have upgraded, back it up and run: "
            f"mlflow db upgrade {shlex.quote(str(location))}"
        )


def _upgraded_copy(database: Path, copy: Path, locking: bool = True) -> None:
    source = database.as_uri() + ("" if locking else "?mode=ro&nolock=1")
    with (
        closing(sqlite3.connect(source, timeout=60, uri=True)) as old,
        closing(sqlite3.connect(copy)) as new,
    ):
        old.backup(new)
    with _engine(sqlite_uri(copy)) as engine:
        utils._upgrade_db(engine)


def upgrade(location: Location) -> None:
    def build(partial: Path) -> None:
        _upgraded_copy(location.database, partial)
        shutil.copymode(location.database, partial)

    build_aside(location.database, build)


def private_copy(location: Location, locking: bool = True) -> Location:
    """Return the same store, read through an upgraded temporary copy of its database.

    The copy is deleted when the returned location is garbage-collected.
    """
    copy = dataclasses.replace(location, scratch=TemporaryDirectory(prefix="grokops-"))
    _upgraded_copy(location.database, copy.database, locking)
    return copy
