import subprocess
import sys

import pytest

from tests import lab

TINY_RUN = ["task.name=squares", "task.modulus=11", "task.train_fraction=0.8", "steps=25"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "task.modulus=91"], "task.modulus = 91"),
        (["run", "missing.toml"], "missing.toml: No such file"),
        (["run", "model.width=256", "--engine", "native"], "it goes up to 192"),
        (["run", "--device", "cuda:99"], "device = 'cuda:99'"),
        (["study", "transformer-dvi"], "transformer-div"),
        (["study", "demo", "--stage", "end"], "dimension, strength, start"),
        (["study", "demo", "--workers", "0"], "--workers"),
        (["report", "demo"], "no store"),
        (["run", "--lr", "1e-3"], "as in optimizer.lr=1e-3"),
        (["study", "demo", "--epochs=5"], "as in run.steps=5"),
        (["study", "demo", "--worker", "2"], "--workers"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(tmp_path, words, message):
    done = lab.command(*words, "--json", code=2, cwd=tmp_path)
    assert message in done.stderr
    assert (done.stdout, list(tmp_path.iterdir())) == ("", [])


def test_help_loads_nothing_heavy():
    script = "import sys, grokops.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "mlflow", "optuna", "numpy", "pydantic"} & set(loaded)


def test_a_run_prints_only_json_even_if_its_method_prints(tmp_path):
    (tmp_path / "chatty.py").write_text(
        "import grokops\nprint('loading')\n"
        "class Chatty(grokops.GradientTransform):\n"
        "    def transform(self, weight, grad, state):\n"
        "        print('stepping')\n        return grad\n"
    )
    found = lab.command_json("run", *TINY_RUN, "regularizer.kind=chatty:Chatty", cwd=tmp_path)
    expected = {
        "status": "censored",
        "steps": 25,
        "engine": "native",
        "grok_step": None,
        "model_uri": None,
    }
    assert expected.items() <= found.items()
    assert {"run_id", "spec_hash", "collapse_step"} <= found.keys()
    assert found["train_seconds"] > 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["chatty.py", "mlruns"]


@pytest.mark.slow
def test_plan_study_and_status(store, study_file, reference):
    where = (study_file, "--store", store)
    planned = lab.command_json("plan", *where)
    assert (planned["runs"], planned["finished"]) == (lab.DISTINCT_RUNS, 0)
    assert 0 < planned["hours"][0] < planned["hours"][1]
    assert not lab.sql(store / "mlflow.db", "SELECT 1 FROM runs")

    printed = lab.command("study", *where).stdout
    for part in ("Stage: dimension", "On the study's seeds", "12,345", "viewStateShareKey="):
        assert part in printed
    assert list(store.glob("artifacts/tiny-summary/*/artifacts/report/report.html"))
    status = lab.command_json("status", *where)
    assert lab.without_ids(status["stages"]) == lab.without_ids(reference[1].to_dict()["stages"])
    assert (status["finished"], status["writer"], status["runs"]["unfinished"]) == (True, None, 0)
    assert lab.command_json("plan", *where)["steps"] == [0, 0]
    assert "@champion" in lab.command("models", "--store", store).stdout
