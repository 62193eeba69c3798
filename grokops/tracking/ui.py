"""Serving MLflow's own UI on a store, and finding the address at which it is served."""

import fcntl
import os
import socket
import sys
import time
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from grokops.errors import InputError
from grokops.storage.location import Location, write_atomically
from grokops.tracking.ui_token import FILE_VARIABLE, private_folder, token_file

_USUAL_PORT = 5000
_PORT, _LATEST = "ui-port.txt", "latest-study.txt"
_START_SECONDS = 120


def port_in_use(location: Location) -> int | None:
    """Return the port on which this account is serving the store's UI, if it is."""
    with suppress(RuntimeError):  # the account has no home folder
        return port_named_in(private_folder(location))
    return None


def port_named_in(folder: Path) -> int | None:
    """Return the port in the folder's port file, if a running UI holds the lock on that file."""
    with suppress(OSError, ValueError), (folder / _PORT).open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(file.read())
    return None


def address(location: Location, port: int | None = None) -> str:
    return (
        location.web_address or f"http://127.0.0.1:{port or port_in_use(location) or _USUAL_PORT}"
    )


def free_port(wanted: int | None) -> int:
    """Return the wanted port if it is free, or by default the first free port from 5000 up."""
    for port in [wanted] if wanted else range(_USUAL_PORT, _USUAL_PORT + 100):
        try:
            socket.create_server(("127.0.0.1", port)).close()
            return port
        except OSError as error:
            reason = f"port = {port}: {os.strerror(error.errno or 0)}"
    raise InputError(f"{reason}; choose another with --port")


def note_latest(location: Location, label: str) -> None:
    """Record which study was last run or imported."""
    write_atomically(location.folder / _LATEST, label.encode())


def latest_study(location: Location) -> str | None:
    path = location.folder / _LATEST
    return path.read_text(encoding="utf-8") if path.exists() else None


def has_display() -> bool:
    return sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def _open_when_served(url: str, port: int) -> None:
    """Open the URL once the port answers, in a child process, as this one will serve."""
    if os.fork():
        return
    try:
        for _ in range(5 * _START_SECONDS):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                webbrowser.open(url)
                break
            time.sleep(0.2)
    finally:
        os._exit(0)


def serve(location: Location, port: int, then_open: str | None) -> NoReturn:
    """Replace this process with MLflow's server on the store.

    A bare `mlflow ui` would ignore the store and make an empty one.
    """
    sys.stdout.flush()
    os.dup2(2, 1)
    if then_open:
        _open_when_served(then_open, port)
    with suppress(OSError):  # the store may already have a UI on another port
        note = os.open(private_folder(location) / _PORT, os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(note, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.ftruncate(note, os.pwrite(note, b"%d" % port, 0))
        os.set_inheritable(note, True)
    # Turn off the model catalogue and the gateway, which use the network, and background jobs.
    # The server then has two processes instead of fifteen.
    quiet = {
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    environment = quiet | dict(os.environ) | {"MLFLOW_BACKEND_STORE_URI": location.uri}
    environment[FILE_VARIABLE] = str(token_file(location))
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    options += ["--default-artifact-root", location.artifacts.as_uri(), "--app-name", "grokops"]
    options += ["--uvicorn-opts", "--log-level warning"]  # request logs would bury the link
    os.execve(sys.executable, [sys.executable, "-m", "mlflow", "server", *options], environment)
