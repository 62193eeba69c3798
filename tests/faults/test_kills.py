import os
import random
import signal
import time

import pytest

from grokops.api import chores
from grokops.tracking.location import Location
from tests import lab
from tests.faults import processes as p

pytestmark = pytest.mark.slow


def assert_as_if_undisturbed(store, document, undisturbed):
    contents, result = undisturbed
    assert lab.contents(store) == contents
    assert lab.without_ids(document) == lab.without_ids(result.to_dict())
    lab.assert_tidy(store)
    assert len(chores.list_models(Location.of(store))["models"]) == result.runs["grok_step"].count()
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
    moments = []

    def exports():
        return len(list(store.glob("artifacts/*/*/artifacts/models/*")))

    def wait_for_a_moment(process):
        """A database being created, a model being registered, or a segment or two being stored."""
        if len(moments) < 3:
            name = "optuna" if len(moments) == 2 else "mlflow"
            began = time.time()
            partial = store / f".{name}.db.partial"
            lab.wait_for(lambda: any(f.stat().st_mtime > began for f in store.glob(partial.name)))
            time.sleep(chance.uniform(0, 0.5) * (name == "mlflow"))
            return "creation"
        models, before, count = exports(), p.saves(store), chance.randint(1, 2)
        lab.wait_for(lambda: exports() > models or len(p.saves(store) - before) >= 1)
        if exports() > models:
            return "registration"
        time.sleep(chance.uniform(0, 0.1 * count))
        assert process.poll() is None, log.read_text()
        return "training"

    while len(moments) < 50:
        with p.running([*p.SHORT_SEGMENTS, *words], log) as process:
            spared = chance.randint(0, 3)  # times that the workers die before the coordinator does
            while (
                (moment := wait_for_a_moment(process)) == "training"
                and spared
                and len(moments) < 49
            ):
                for worker in p.workers(process):
                    worker.kill()
                moments.append("worker")
                spared -= 1
            children = p.descendants(process)
            process.kill()
            moments.append(moment)
            lab.wait_for(lambda children=children: p.gone(children), seconds=60)
        if len(moments) == 25:  # bring on the first run's end, and so its registration
            with p.running([*p.SHORT_SEGMENTS, *words], log) as process:
                models = exports()
                lab.wait_for(lambda models=models: exports() > models)
            moments.append("registration")
    assert set(moments) == {"creation", "registration", "training", "worker"}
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
        port = p.free_port()
        with p.running(
            [*lab.GROKOPS, "ui", "--store", store, "--port", port], tmp_path / "ui", port
        ):
            uri = f"http://127.0.0.1:{port}"
            assert lab.command_json("models", "--store", tmp_path / "x", "--tracking-uri", uri) == {
                "models": []
            }
        p.wait_for_saves(store, 1)


def test_a_method_that_kills_its_worker_fails_its_run(store, tmp_path):
    (tmp_path / "fatal.py").write_text(
        "import os, grokops\nclass Fatal(grokops.GradientTransform):\n"
        "    def transform(self, weight, grad, state):\n        os._exit(9)\n"
    )
    words = ["run", "task.modulus=5", "regularizer.kind=fatal.py:Fatal", "--store", store]
    assert lab.command_json(*words, cwd=tmp_path, code=1)["status"] == "failed"
