import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from grokops.version import VERSION
from tests import lab
from tests.faults import processes as p

pytestmark = pytest.mark.slow
DASK = Path(sys.executable).with_name("dask")


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """A scheduler's address, and a function that adds a worker with a folder of its own. The
    cluster is closed to strangers in the way that the manual shows."""
    setup = re.search(r"```sh\n(.*?)```", (lab.ROOT / "docs/clusters.md").read_text(), re.DOTALL)[1]
    home = lab.environment(HOME=str(tmp_path))
    for line in subprocess.check_output(["sh", "-c", f"{setup}env"], env=home, text=True).split():
        if line.startswith("DASK_"):
            monkeypatch.setenv(*line.split("=", 1))
    port = p.free_port()
    address, local = f"tls://127.0.0.1:{port}", ["--host", "127.0.0.1", "--no-dashboard"]
    local += ["--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:
        stack.enter_context(
            p.running([DASK, "scheduler", "--port", port, *local], tmp_path / "dask", port)
        )

        def join(name, **variables):
            (tmp_path / name).mkdir()
            line = [DASK, "worker", address, "--name", name, "--nthreads", 1, "--no-nanny", *local]
            log = tmp_path / f"{name}.log"
            worker = stack.enter_context(
                p.running(line, log, cwd=tmp_path / name, env=lab.environment(**variables))
            )
            lab.wait_for(lambda: "Registered to" in log.read_text())
            return worker

        yield address, join


def test_workers_may_die_or_join_late(cluster, store, study_file, tmp_path, undisturbed):
    address, join = cluster
    words = ["study", study_file, *p.LONG_WORDS, "--store", store, "--scheduler", address]
    with p.running([*p.SHORT_SEGMENTS, *words], log := tmp_path / "log") as study:
        lab.wait_for(lambda: "Waiting for workers" in log.read_text())
        first = join("first")
        p.wait_for_saves(store, 5)
        p.kill_all(first)
        assert study.poll() is None
        join("second")
        join("third")
        assert study.wait(400) == 0, log.read_text()
    assert lab.contents(store) == undisturbed[0]
    lab.assert_tidy(store)


@pytest.mark.parametrize(
    ("file", "line", "named"),
    [
        ("version.py", 'VERSION = "0.0.1"\nbuild = lambda: VERSION', "0.0.1"),
        ("losses.py", "SCALE = 2", f"{VERSION} (code"),
    ],
    ids=["another version", "another commit"],
)
def test_a_worker_with_other_code_is_refused_by_name(
    cluster, store, study_file, tmp_path, file, line, named
):
    address, join = cluster
    other = shutil.copytree(lab.ROOT / "grokops", tmp_path / "other/grokops")
    (other / file).write_text(line)
    join("straggler", PYTHONPATH=str(other.parent))
    refusal = lab.command(
        "study", study_file, "--store", store, "--scheduler", address, code=2
    ).stderr
    assert "worker straggler" in refusal
    assert f"has grokops {named}" in refusal


def test_a_worker_on_another_python_is_refused_by_name(cluster, store, study_file, tmp_path):
    address, join = cluster
    (tmp_path / "sitecustomize.py").write_text(
        "import platform\nplatform.python_version = lambda: '3.11.9'"
    )
    join("straggler", PYTHONPATH=str(tmp_path))
    words = ["study", study_file, "--store", store, "--scheduler", address]
    assert re.search(r"worker straggler .* has Python 3\.11\.9", lab.command(*words, code=2).stderr)


def test_the_manuals_cluster_takes_no_work_without_its_key(cluster, store, study_file):
    address, join = cluster
    join("mine")
    keyless = {name: value for name, value in os.environ.items() if not name.startswith("DASK_")}
    words = ["study", study_file, "--store", store, "--scheduler", address.replace("tls:", "tcp:")]
    assert "scheduler = " in lab.command(*words, code=2, env=keyless).stderr


def test_a_paused_worker_is_named(cluster, store, study_file, tmp_path):
    address, join = cluster
    join("cramped", DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE="0.0001")
    words = ["study", study_file, "--store", store, "--scheduler", address]
    with p.running([*lab.GROKOPS, *words], log := tmp_path / "log"):
        lab.wait_for(lambda: "has paused" in log.read_text())
    assert "worker cramped" in log.read_text()


def test_a_users_model_task_and_probe_reach_workers_that_lack_their_files(cluster, store, tmp_path):
    address, join = cluster
    here = shutil.copytree(store, tmp_path / "here")
    study = p.own_study(tmp_path / "mine")
    lab.study(study, here)
    words = ["study", study, "--store", store, "--scheduler", address]
    with p.running([*p.SHORT_SEGMENTS, *words], log := tmp_path / "log") as process:
        lab.wait_for(lambda: "Waiting for workers" in log.read_text())
        shutil.rmtree(study.parent)
        join("far")
        assert process.wait(400) == 0, log.read_text()
    assert lab.contents(store) == lab.contents(here)
    assert p.watched(store) == p.watched(here)
