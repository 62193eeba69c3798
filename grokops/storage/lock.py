"""The lock that lets one process at a time write to a store.

The kernel holds the lock, so a process that has died never blocks another.
"""

import errno
import fcntl
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from grokops.errors import GrokopsError
from grokops.storage.location import Location

# The errors of `flock` on Lustre mounted without locks, or on NFS without its lock service.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class Busy(GrokopsError):
    """Another command is writing the store."""


def _lock(location: Location) -> FileLock:
    """Return the lock, without filelock's fallback: a marker file would not protect SQLite."""
    return FileLock(location.folder / "writer.lock", fallback_to_soft=False)


def is_supported(location: Location) -> bool:
    """Return whether the store's file system has locks, without writing or blocking anyone."""
    try:
        with (location.folder / "store.json").open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in _NO_LOCKS
    return True


@contextmanager
def writing(location: Location, purpose: str) -> Iterator[None]:
    """Hold the store's lock, or raise `Busy`. Other commands are shown `purpose` meanwhile."""
    location.folder.mkdir(parents=True, exist_ok=True)
    lock, note = _lock(location), location.folder / "writer.txt"
    try:
        lock.acquire(timeout=1)  # a reader that calls `writer` holds the lock for an instant
    except Timeout:
        raise Busy(
            f"the store {location.folder} is being written by {writer(location)}. Wait for it, or "
            "use another --store; status, report and ui work meanwhile"
        ) from None
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        raise GrokopsError(
            f"the file system of {location.folder} has no working locks ({error.strerror}), so "
            "writing there could corrupt the store. Use a --store on a local disk, or on a mount "
            "with `flock`; status, report and export still work here"
        ) from None
    try:
        since = time.strftime("%Y-%m-%d %H:%M:%S")
        holder = f"`{purpose}` (pid {os.getpid()} on {socket.gethostname()}, since {since})"
        note.write_text(holder, encoding="utf-8")
        yield
    finally:
        with suppress(OSError):
            note.unlink()
        lock.release()


def writer(location: Location) -> str | None:
    """Return a description of the command that is writing to the store, if there is one."""
    note = location.folder / "writer.txt"
    try:
        if note.exists():
            with _lock(location).acquire(timeout=0):
                return None
    except Timeout:
        with suppress(FileNotFoundError):
            return note.read_text(encoding="utf-8")
    except OSError:  # a read-only store
        return None
    return None
