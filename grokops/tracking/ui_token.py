"""The token that lets a browser or a client into `grokops ui`.

Each account has its own token for each store, and keeps it outside the store. So a store may be
read-only, and copying or sharing a store does not give the token away.
"""

import os
import secrets
import tempfile
from contextlib import suppress
from html import escape
from pathlib import Path

from filelock import FileLock

from grokops.errors import GrokopsError
from grokops.specs.overrides import digest
from grokops.storage.location import Location

# The server learns the file's name from this variable, and reads the token from the file.
FILE_VARIABLE = "GROKOPS_UI_TOKEN_FILE"


def private_folder(location: Location) -> Path:
    """Return the folder in which this account keeps its UI's files for this store."""
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    return Path(state, "grokops", "ui", digest(str(location.folder), 16)).absolute()


def token_file(location: Location) -> Path:
    return private_folder(location) / "token"


def read_token(path: Path) -> str | None:
    """Return the token in this file, unless another account could have read or written it."""
    with suppress(OSError, ValueError), path.open(encoding="ascii") as file:
        status = os.fstat(file.fileno())
        if status.st_uid == os.geteuid() and not status.st_mode & 0o077:
            return file.read().strip() or None
    return None


def ensure_token(location: Location) -> str:
    """Return this account's token for the store, making one if there is none to trust."""
    try:
        path = token_file(location)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not read_token(path):
                _write_privately(path, secrets.token_hex(24))
            if token := read_token(path):
                return token
        reason = f"the file system lets other accounts read {path}"
    except (OSError, RuntimeError) as error:  # RuntimeError: the account has no home folder
        reason = str(error)
    raise GrokopsError(
        f"could not keep the UI's token: {reason}. Set XDG_STATE_HOME to a folder of your own."
    )


def forwarding_page(location: Location, link: str) -> str:
    """Return the address of a private file that sends a browser on to this link.

    A browser is given its address on its command line, which every account can read.
    """
    path = private_folder(location) / "open.html"
    _write_privately(path, f'<meta http-equiv="refresh" content="0; url={escape(link)}">\n')
    return path.as_uri()


def _write_privately(path: Path, text: str) -> None:
    descriptor, partial = tempfile.mkstemp(dir=path.parent)  # mkstemp gives the file mode 0600
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        file.write(text)
    Path(partial).replace(path)
