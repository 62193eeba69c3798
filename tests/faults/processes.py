"""Real commands and servers in processes of their own, on loopback only."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil

from grokops.storage.location import Location
from grokops.storage.traces import read_trace
from grokops.tracking.opening import reading
from grokops.tracking.runs import Runs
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


@contextmanager
def grokops_ui(store, log, *words, port=None, **variables):
    """Serve the store, and yield the links that `grokops ui` prints, by the words before them."""
    port = port or free_port()
    line = [*lab.GROKOPS, "ui", *words, "--store", store, "--port", port]
    without_docker = lab.environment(PATH=str(log.parent), DISPLAY="", WAYLAND_DISPLAY="")
    with running(line, log, port, env=without_docker | variables):
        yield dict(re.findall(r"^(.*): (http://\S+)$", log.read_text(), re.MULTILINE))
    lab.wait_for(lambda: not listening(port))  # so that another server can take its place


def address_and_token(links):
    return re.match(r"(.*)/\?token=(\w+)#", links["All experiments"]).groups()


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


def own_study(folder):
    """A study file with a user's model, task and probe, and a trace."""
    shutil.copytree(lab.ROOT / "examples", folder)
    (folder / "norm.py").write_text(
        "import grokops\nclass Norm(grokops.Probe):\n    def measure(self, model, data):\n"
        "        return {'norm': model.embedding.weight.norm()}\n"
    )
    (folder / "own.toml").write_text("""
        seeds = [0]
        [run]
        steps = 300
        eval_every = 10
        task = { name = "own_task.py:UnseenCorner", params.large_from = 20 }
        model = { kind = "own_model.py:Tied", hidden = ["mix"], params.dropout = 0.1 }
        trace.every = 10
        probes = ["norm.py:Norm"]
        [[stages]]
        name = "geomdr"
        set.regularizer = { d_star = 2, start = 50, ramp = 10 }
    """)
    return folder / "own.toml"


def watched(store, tracking_uri=None):
    """Of `own_study`: each run's trace, and its probe's rows in MLflow."""
    with reading(Location.of(store, tracking_uri)) as opened:
        found = {}
        for run in Runs(opened).by_id.values():
            parts = read_trace(run, range(301))
            trace = {step: lab.as_bytes(w) for part in parts for step, w in part.items()}
            logged = opened.client.get_metric_history(run.id, "probe/norm")
            rows = sorted((metric.step, metric.value) for metric in logged)
            assert sorted(trace) == [step for step, _ in rows] == list(range(0, 301, 10))
            found[run.hash] = trace, rows
        assert len(found) == 2
        return found
