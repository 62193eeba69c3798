"""Real commands and servers in processes of their own, on loopback only."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil

from tests import lab

# The real command, but with segments of ten steps, so that a tiny study has hundreds of them.
SHORT_SEGMENTS = [
    sys.executable,
    "-c",
    "from grokops.execution import scheduler; scheduler.SEGMENT_SECONDS = 0\n"
    "from grokops.cli import main; main()",
]
LONG = {"run.steps": 500, "run.grok.tail": 400}
LONG_WORDS = [f"{key}={value}" for key, value in LONG.items()]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True
    return False


@contextmanager
def running(line, log, port=None, **options):
    """Kills the process and all that it started on the way out."""
    with log.open("a") as file:
        line = list(map(str, line))
        process = subprocess.Popen(
            line, stdout=file, stderr=file, start_new_session=True, **options
        )
    try:
        if port:
            lab.wait_for(lambda: listening(port) or process.poll() is not None)
            assert process.poll() is None, log.read_text()
        yield process
    finally:
        kill_all(process)


def mlflow_server(home, database, port):
    line = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", port]
    line += ["--workers", 1, "--backend-store-uri", database]
    line += ["--artifacts-destination", home / "artifacts"]
    quiet = lab.environment(MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false", MLFLOW_MODEL_CATALOG_URI="")
    return running(line, home.parent / "served", port, env=quiet, cwd=home)


def kill_all(process):
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def workers(process):
    found = []
    for child in descendants(process):
        with suppress(psutil.Error):
            found += [child] * ("popen_loky" in " ".join(child.cmdline()))
    return found


def gone(children):
    def alive(child):
        with suppress(psutil.Error):
            return child.status() != psutil.STATUS_ZOMBIE
        return False

    return not any(map(alive, children))


def saves(folder):
    """Changes whenever a segment is stored."""
    return {(path, path.stat().st_mtime_ns) for path in folder.glob("**/state/[01].safetensors")}


def wait_for_saves(folder, count):
    for _ in range(count):
        before = saves(folder)
        lab.wait_for(lambda before=before: saves(folder) != before)
