"""MLflow's own UI on a store."""

import os
import socket
import sys
from typing import NoReturn

from grokops.errors import InputError
from grokops.tracking import database
from grokops.tracking.faults import explained
from grokops.tracking.location import Location


def check_port(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise InputError(f"port = {port}: {error.strerror}; choose another with --port") from None


def serve(location: Location, port: int) -> NoReturn:
    """Become the server. A bare `mlflow ui` would ignore the store and make an empty one."""
    with explained(location):
        if location.server is None:
            database.prepare(location)
    # No catalogue or gateway to the network, and two processes where there would be fifteen.
    quiet = {
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    environment = quiet | dict(os.environ) | {"MLFLOW_BACKEND_STORE_URI": location.uri}
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    options += ["--default-artifact-root", location.artifacts.as_uri()]
    sys.stdout.flush()
    os.dup2(2, 1)
    os.execve(sys.executable, [sys.executable, "-m", "mlflow", "server", *options], environment)
