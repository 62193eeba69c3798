import os
import pty
import random
import shutil
import signal
import time
from contextlib import suppress
from functools import partial

import pytest

from grokops.api.status import list_models
from grokops.storage.location import Location
from tests import lab
from tests.faults import processes as p

pytestmark = pytest.mark.slow


def assert_as_if_undisturbed(store, document, undisturbed):
    contents, result = undisturbed
    assert lab.contents(store) == contents
    assert lab.without_ids(document) == lab.without_ids(result.to_dict())
    lab.assert_tidy(store)
    versions = list_models(Location.of(store))["models"]
    assert sum(v["step"] == v["grok_step"] for v in versions) == result.runs["grok_step"].count()
    assert all("stable" in v["aliases"] for v in versions if v["step"] != v["grok_step"])
    assert [len(trials) for trials in lab.optuna_trials(store).values()] == [2, 2]
    rows = lab.sql(store / "mlflow.db", "SELECT count(*) FROM metrics WHERE key = 'test/acc'")
    assert rows == [(len(result.curves),)]
    summaries = lab.sql(
        store / "mlflow.db", "SELECT count(*) FROM tags WHERE key = 'grokops.trial'"
    )
    assert summaries == [(5,)]


def test_fifty_kills_change_nothing(study_file, tmp_path, undisturbed):
    store, log, chance = tmp_path / "new", tmp_path / "log", random.Random(0)
    words = ["study", study_file, *p.LONG_WORDS, "--store", store, "--workers", 2]

    def creating(database):
        began, unfinished = time.time(), store / f".{database}.db.partial"

        def begun():
            with suppress(FileNotFoundError):
                return unfinished.stat().st_ctime > began
            return (store / f"{database}.db").exists()

        lab.wait_for(begun)
        time.sleep(chance.uniform(0, 0.3) * (database == "mlflow"))

    def training():
        p.wait_for_saves(store, 1)
        time.sleep(chance.uniform(0, 0.05))

    def registering():
        before = set(store.glob(pattern := "artifacts/*/*/artifacts/models/*"))
        lab.wait_for(lambda: set(store.glob(pattern)) != before, seconds=400)
        time.sleep(chance.uniform(0, 0.03))

    # Each life: how often its workers are killed, and the moment at which the coordinator is.
    lives = [(0, partial(creating, name)) for name in ("mlflow", "mlflow", "optuna")]
    lives += [
        (deaths, training) for deaths in chance.sample([1, 2, 3, 3, 3] * 2 + [3, 3, 0, 0], 14)
    ]
    lives += [(0, registering)] * 3
    assert sum(deaths + 1 for deaths, _ in lives) == 50
    for deaths, moment in lives:
        with p.running([*p.SHORT_SEGMENTS, *words], log) as process:
            for _ in range(deaths):
                training()
                for worker in p.workers(process):
                    worker.kill()
                time.sleep(0.5)  # what they had already sent back is stored meanwhile
            moment()
            assert process.poll() is None, log.read_text()
            children = p.descendants(process)
            process.kill()
            lab.wait_for(lambda children=children: p.gone(children), seconds=60)
    assert "A worker died" in log.read_text()
    assert_as_if_undisturbed(store, lab.command_json(*words), undisturbed)


def test_ctrl_c_and_sigterm_keep_what_was_done(store, study_file, tmp_path, undisturbed):
    words = ["study", study_file, *p.LONG_WORDS, "--store", store]
    for number in (signal.SIGINT, signal.SIGTERM):
        log = tmp_path / number.name
        with p.running([*p.SHORT_SEGMENTS, *words], log) as process:
            p.wait_for_saves(store, 3)
            children = p.descendants(process)
            # A terminal sends Ctrl-C to the whole group; a job manager signals the one process.
            (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
            assert process.wait(60) == 128 + number
            lab.wait_for(lambda children=children: p.gone(children), seconds=60)
        assert "run the same command again" in log.read_text()
        assert "Traceback" not in log.read_text()
        lab.assert_tidy(store)
    assert_as_if_undisturbed(store, lab.command_json(*words), undisturbed)


def test_closing_the_terminal_leaves_no_run_running(store, study_file):
    endless = [study_file, "run.steps=100000000", "run.grok.tail=100000000", "--store", store]
    pid, terminal = pty.fork()
    if not pid:
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        os.execv(p.SHORT_SEGMENTS[0], [*p.SHORT_SEGMENTS, "study", *map(str, endless)])
    os.set_blocking(terminal, False)

    def running():
        with suppress(BlockingIOError):
            os.read(terminal, 1 << 16)
        return lab.sql(store / "mlflow.db", "SELECT 1 FROM runs JOIN metrics USING (run_uuid)")

    try:
        lab.wait_for(running)
    finally:
        os.close(terminal)
    _, status = lab.wait_for(lambda: (ended := os.waitpid(pid, os.WNOHANG))[0] and ended)
    assert os.waitstatus_to_exitcode(status) == 128 + signal.SIGHUP
    assert ("KILLED",) in lab.sql(store / "mlflow.db", "SELECT status FROM runs")
    lab.assert_tidy(store)


def test_readers_are_welcome_beside_a_running_study_and_a_writer_is_not(
    store, study_file, tmp_path
):
    endless = [study_file, "run.steps=100000000", "run.grok.tail=100000000", "--store", store]
    with p.running(
        [*p.SHORT_SEGMENTS, "study", *endless, "--workers", 1], tmp_path / "log"
    ) as process:
        p.wait_for_saves(store, 3)
        status = lab.command_json("status", *endless)
        assert not status["finished"]
        assert f"pid {process.pid}" in status["writer"]
        lab.command("report", *endless, "--out", tmp_path / "report")
        assert "Unfinished" in (tmp_path / "report/report.md").read_text()
        assert f"pid {process.pid}" in lab.command("run", "--store", store, code=1).stderr
        with p.grokops_ui(store, tmp_path / "ui") as links:
            uri, token = p.address_and_token(links)
            words = ["models", "--store", tmp_path / "x", "--tracking-uri", uri]
            signed_in = lab.environment(MLFLOW_TRACKING_TOKEN=token)
            assert lab.command_json(*words, env=signed_in) == {"models": []}
        p.wait_for_saves(store, 1)


def test_a_method_that_kills_its_worker_fails_its_run(store, tmp_path):
    (tmp_path / "fatal.py").write_text(
        "import os, grokops\nclass Fatal(grokops.GradientTransform):\n"
        "    def transform(self, weight, grad, state):\n        os._exit(9)\n"
    )
    words = ["run", "task.modulus=5", "regularizer.kind=fatal.py:Fatal", "--store", store]
    assert lab.command_json(*words, cwd=tmp_path, code=1)["status"] == "failed"


def test_kills_leave_traces_and_probes_whole(store, tmp_path):
    here, study = shutil.copytree(store, tmp_path / "here"), p.own_study(tmp_path / "mine")
    lab.study(study, here)
    words, chance = ["study", study, "--store", store, "--workers", 1], random.Random(0)
    for _ in range(5):
        with p.running([*p.SHORT_SEGMENTS, *words], tmp_path / "log"):
            p.wait_for_saves(store, 2)
            time.sleep(chance.uniform(0, 0.05))
    lab.command(*words)
    assert lab.contents(store) == lab.contents(here)
    assert p.watched(store) == p.watched(here)
    lab.assert_tidy(store)
