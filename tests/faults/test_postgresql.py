"""A team's set-ups on a real PostgreSQL, with two people who share no folder."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import mlflow
import numpy as np
import pytest

import grokops
from tests import lab
from tests.faults import processes as p

pytestmark = pytest.mark.slow


@pytest.fixture
def database(tmp_path):
    """The URI of an empty one."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=""
    )
    assert found, "these tests need PostgreSQL's server"
    programs, port = Path(found).resolve().parent, p.free_port()
    user = "nobody" if os.getuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder}
        create = [programs / "initdb", "-D", "data", "-U", "lab", "-A", "trust", "-E", "UTF8", "-N"]
        subprocess.run(create, check=True, capture_output=True, **options)
        line = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
        with p.running(line, log := tmp_path / "postgres.log", port, **options) as server:
            lab.wait_for(lambda: "ready to accept connections" in log.read_text())
            yield f"postgresql+psycopg2://lab@127.0.0.1:{port}/postgres"
            server.send_signal(signal.SIGQUIT)
            server.wait(60)


def test_a_colleague_goes_on_through_a_server(database, study_file, tmp_path, reference):
    (home := tmp_path / "server").mkdir()
    uri = f"http://127.0.0.1:{(port := p.free_port())}"
    with p.mlflow_server(home, database, port):
        first, second, idle = lab.Inline(interrupt_after=5), lab.Inline(), lab.Inline()
        with pytest.raises(KeyboardInterrupt):
            lab.study(study_file, tmp_path / "first", first, tracking_uri=uri)
        shutil.rmtree(tmp_path / "first")
        done = lab.study(study_file, tmp_path / "second", second, tracking_uri=uri)
        assert lab.without_ids(done.to_dict()) == lab.without_ids(reference[1].to_dict())
        assert lab.contents(tmp_path / "third", uri) == lab.contents(reference[0])
        lab.study(study_file, tmp_path / "alone", whole := lab.Inline())
        assert first.steps + second.steps == whole.steps

        shutil.rmtree(tmp_path / "second")
        lab.study(study_file, tmp_path / "third", idle, tracking_uri=uri)
        assert idle.jobs == 0
        source = mlflow.MlflowClient(uri, uri).get_model_version_by_alias("tiny", "champion")
        folder = mlflow.artifacts.download_artifacts(
            source.source, dst_path=tmp_path, tracking_uri=uri
        )
        assert mlflow.pyfunc.load_model(folder).predict(np.array([[1, 2]])).argmax() == 5


def test_a_bare_database_says_where_its_files_are(database, study_file, tmp_path, caplog):
    done = lab.study(study_file, tmp_path / "first", paper=True, tracking_uri=database)
    assert f"stay in {tmp_path}/first" in caplog.text
    (tmp_path / "first").rename(tmp_path / "unmounted")
    with pytest.raises(grokops.GrokopsError, match=r"whoever trained it.*--artifacts-destination"):
        lab.study(study_file, tmp_path / "second", idle := lab.Inline(), tracking_uri=database)
    assert idle.jobs == 0
    assert not (tmp_path / "first").exists()
    (tmp_path / "unmounted").rename(tmp_path / "first")
    again = lab.study(study_file, tmp_path / "second", idle, paper=True, tracking_uri=database)
    assert (idle.jobs, again.to_dict()) == (0, done.to_dict())
