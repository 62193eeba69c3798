"""Opening a store to read or to write. One of an earlier format is migrated first."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from grokops.errors import InputError
from grokops.storage import lock
from grokops.storage.location import Location
from grokops.tracking.faults import explained
from grokops.tracking.migration import schema, stores
from grokops.tracking.store import Store


def exists(location: Location) -> bool:
    return location.server is not None or location.database.exists()


def check_exists(location: Location) -> None:
    if not exists(location):
        raise InputError(f"there is no store at {location}; run a study, or give --store")


@contextmanager
def reading(location: Location) -> Iterator[Store]:
    with explained(location):
        yield Store(readable(location), writable=False)


def readable(location: Location) -> Location:
    """Where the store can be read in the present format. If it is due for a migration and cannot
    be written now, or its file system has no locks, that is a private copy of its database."""
    location.check_format()
    check_exists(location)
    if location.server:
        schema.check_server(location)
    elif not lock.is_supported(location):
        return schema.private_copy(location, locking=False)
    elif stores.is_due(location):
        try:
            with lock.writing(location, "a migration"):
                stores.migrate(location)
        except lock.Busy, OSError, sqlite3.Error:
            return schema.private_copy(location)
    return location


@contextmanager
def writing(location: Location, purpose: str) -> Iterator[Store]:
    with explained(location):
        location.check_format()
        with lock.writing(location, purpose):
            if not location.database.exists():
                location.mark_format()
            if location.server:
                schema.check_server(location)
            else:
                stores.migrate(location)
            store = Store(location, writable=True)
            if location.server:  # where a colleague's older grokops may have written since
                stores.remove_passwords(store)
                stores.complete_tags(store)
            yield store
