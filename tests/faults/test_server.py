import re

import pytest

import grokops
from tests import lab
from tests.faults import processes as p

pytestmark = pytest.mark.slow
SECRET = "hunter2secret"


def test_a_server_that_goes_away_and_comes_back(study_file, tmp_path, undisturbed):
    home, store, log, port = (
        tmp_path / "server",
        tmp_path / "local",
        tmp_path / "log",
        p.free_port(),
    )
    home.mkdir()
    database = f"sqlite:///{home}/mlflow.db"
    uri = f"http://ada:{SECRET}@127.0.0.1:{port}"
    words = ["study", study_file, *p.LONG_WORDS, "--store", store]

    with (
        p.mlflow_server(home, database, port) as server,
        p.running([*p.SHORT_SEGMENTS, *words, "--tracking-uri", uri], log) as study,
    ):
        p.wait_for_saves(home, 8)
        p.kill_all(server)
        assert study.wait(180) == 1
    assert re.search(
        rf"error: the tracking server http://127.0.0.1:{port} .* same command", log.read_text()
    )
    assert "Traceback" not in log.read_text()
    begun = lab.sql(home / "mlflow.db", "SELECT run_uuid FROM runs")

    with p.mlflow_server(home, database, port):
        done = lab.command(*words, env=lab.environment(MLFLOW_TRACKING_URI=uri))
        assert lab.contents(store, f"http://127.0.0.1:{port}") == undisturbed[0]
    assert f"http://127.0.0.1:{port}/#/experiments/" in done.stdout
    assert set(begun) < set(lab.sql(home / "mlflow.db", "SELECT run_uuid FROM runs"))
    assert len(lab.sql(home / "mlflow.db", "SELECT alias FROM registered_model_aliases")) == 3
    lab.assert_tidy(store, home / "mlflow.db")
    assert not (store / "mlflow.db").exists()
    assert list(home.glob("artifacts/**/report/report.html"))
    assert SECRET not in done.stdout + done.stderr
    assert not [f for f in tmp_path.rglob("*") if f.is_file() and SECRET.encode() in f.read_bytes()]


def test_runs_logged_through_the_uis_address_go_on_when_the_store_is_opened(
    store, study_file, tmp_path, reference, monkeypatch
):
    with p.grokops_ui(store, tmp_path / "log") as links:
        address, token = p.address_and_token(links)
        monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", token)
        first = lab.Inline(interrupt_after=5)
        with pytest.raises(KeyboardInterrupt):
            lab.study(study_file, tmp_path / "elsewhere", first, tracking_uri=address)
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert [file.name for file in files if token.encode() in file.read_bytes()] == ["log"]
    begun = grokops.load_study("tiny", store).runs.dropna(subset="run_id")
    assert begun["steps"].sum() >= first.steps > 0
    lab.study(study_file, store, second := lab.Inline())
    lab.study(study_file, tmp_path / "fresh", whole := lab.Inline())
    assert first.steps + second.steps == whole.steps
    assert lab.contents(store) == lab.contents(reference[0])
    lab.assert_tidy(store)


def test_by_default_nothing_opens_a_network_connection(store, study_file, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "def refuse(event, arguments):\n"
        "    if event in ('socket.connect', 'socket.getaddrinfo', 'socket.sendto'):\n"
        f"        open({str(tmp_path / 'attempts')!r}, 'a').write(repr(arguments))\n"
        "        raise OSError('refused by the test')\n"
        "sys.addaudithook(refuse)\n"
        f"open({str(tmp_path / 'attempts')!r}, 'a').close()\n"
    )
    # MLflow sends no telemetry from tests or CI in any case, so those marks have to go.
    bare = {key: value for key, value in lab.environment().items() if key in ("PATH", "HOME")}
    lab.command(
        "study", study_file, "--paper", "--store", store, env=bare | {"PYTHONPATH": str(tmp_path)}
    )
    assert (tmp_path / "attempts").read_text() == ""


def test_a_server_keeps_traces_and_probes(store, tmp_path):
    (home := tmp_path / "server").mkdir()
    study, port = p.own_study(tmp_path / "mine"), p.free_port()
    lab.study(study, store)
    with p.mlflow_server(home, f"sqlite:///{home}/mlflow.db", port):
        uri, local = f"http://127.0.0.1:{port}", tmp_path / "local"
        lab.study(study, local, tracking_uri=uri)
        assert p.watched(local, uri) == p.watched(store)
    lab.assert_tidy(local, home / "mlflow.db")
