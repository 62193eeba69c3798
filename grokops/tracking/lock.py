"""One writer a store. The kernel holds the lock, so that of a dead process never blocks."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from grokops.errors import GrokopsError
from grokops.tracking.location import Location


class Busy(GrokopsError):
    """Another command is writing the store."""


@contextmanager
def writing(location: Location, purpose: str) -> Iterator[None]:
    location.folder.mkdir(parents=True, exist_ok=True)
    lock, note = FileLock(location.folder / "writer.lock"), location.folder / "writer.txt"
    try:
        lock.acquire(timeout=1)  # a reader asking `writer` holds it for an instant
    except Timeout:
        raise Busy(
            f"the store {location.folder} is being written by {writer(location)}. Wait for it, or "
            "use another --store; status, report and ui work meanwhile"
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
            with FileLock(location.folder / "writer.lock", timeout=0):
                return None
    except Timeout:
        with suppress(FileNotFoundError):
            return note.read_text(encoding="utf-8")
    except OSError:  # a read-only store
        return None
    return None
