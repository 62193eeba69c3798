"""One writer a store. The kernel holds the lock, so that of a dead process never blocks."""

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

# What `flock` answers on Lustre mounted without it, or on NFS without its lock service.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class Busy(GrokopsError):
    """Another command is writing the store."""


def _lock(location: Location) -> FileLock:
    """Left to itself, filelock falls back to a marker file, which does not protect SQLite."""
    return FileLock(location.folder / "writer.lock", fallback_to_soft=False)


def is_supported(location: Location) -> bool:
    """Whether the store's file system has locks. This writes nothing, and blocks no one."""
    try:
        with (location.folder / "store.json").open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in _NO_LOCKS
    return True


@contextmanager
def writing(location: Location, purpose: str) -> Iterator[None]:
    location.folder.mkdir(parents=True, exist_ok=True)
    lock, note = _lock(location), location.folder / "writer.txt"
    try:
        lock.acquire(timeout=1)  # a reader asking `writer` holds it for an instant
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
    """Who is writing the store now, if anyone."""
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
