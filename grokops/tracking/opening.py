"""Opening a store for reading or writing. A store of an earlier format is migrated first."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from grokops.errors import InputError
from grokops.storage import lock
from grokops.storage.location import Location
from grokops.tracking.faults import explained
from grokops.tracking.metrics_table import pack_metrics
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
    """Return a location at which the store can be read, migrating the store if needed.

    The location uses a private copy of the database if the store needs a migration but cannot be
    written at the moment, or if its file system has no locks.
    """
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
            if location.server:  # a colleague's older grokops may have written there meanwhile
                stores.remove_passwords(store)
                stores.complete_tags(store)
            else:
                pack_metrics(location.database)
            yield store
