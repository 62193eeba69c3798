import json
import runpy
import subprocess
import sys

import mlflow.models
import pytest

from grokops.api.reporting import write_report
from grokops.storage.location import Location
from grokops.tasks import splits
from tests import lab

EXAMPLES = lab.ROOT / "examples"


def test_own_loop(capsys):
    runpy.run_path(str(EXAMPLES / "own_loop.py"))
    tails = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert tails[-1] < tails[1] / 100


def test_own_regularizer(store):
    small = {"seeds": [0], "run.steps": 400, "run.task.modulus": 7}
    curves = lab.study(
        EXAMPLES / "own_regularizer.toml", store, overrides=small, stage="decorrelate"
    ).curves
    assert curves.query("step == 400")["reg/penalty"].count() == 2


def test_own_constraint_from_its_class_to_the_papers_table(store, tmp_path):
    small = {"seeds": [0], "confirm.seeds": [1], "run.steps": 60, "run.eval_every": 10}
    small |= {"run.task.modulus": 5, "run.grok.threshold": 0.05, "run.grok.tail": 0}
    file = EXAMPLES / "own_constraint.toml"
    result = lab.study(file, store, overrides=small, confirm=True)
    assert {entry["stage"] for entry in result.to_dict()["ranking"]} == {"decay", "leash"}
    write_report(Location.of(store), str(file), small, tmp_path / "paper")
    table = (tmp_path / "paper/tables.tex").read_text()
    (row, *_) = (line for line in table.splitlines() if line.startswith("Leash &"))
    confirmed = (setting["confirm"]["stages"][1] for setting in result.to_dict()["across"].values())
    for cell, trial in zip(row.split("&")[1:3], confirmed, strict=True):
        assert f"{trial['mean_steps']:.0f}" in cell


def test_own_table(store):
    easy = {"grok": {"threshold": 0.05, "tail": 0}}
    result = lab.run(EXAMPLES / "own_table.toml", store, overrides=easy)
    (folder,) = store.glob(f"artifacts/transformer-table/{result.run_id}/artifacts")
    table = json.loads((folder / "table.json").read_text())
    r, s, rs = map(table["symbols"].index, ("r", "s", "rs"))
    assert table["results"][r][s] == rs
    model = mlflow.models.Model.load(folder / f"models/step-{result.grok_step}")
    assert model.metadata["symbols"] == table["symbols"]


def test_own_model(store):
    small = {"seeds": [0], "run.steps": 150, "run.task.modulus": 7}
    result = lab.study(EXAMPLES / "own_model.toml", store, overrides=small)
    assert result.curves.query("step == 150")["reg/penalty"].count() == 2


def test_own_task(store):
    result = lab.run(EXAMPLES / "own_task.toml", store, overrides={"steps": 20})
    assert result.spec.task.sizes == (31**2 - 11**2, 0, 11**2)
    assert splits(result.spec.task)["test"].inputs.min() == 20


RUN_CELLS = """
import json, sys
from IPython import InteractiveShell
for cell in json.load(open(sys.argv[1], encoding="utf-8"))["cells"]:
    if cell["cell_type"] == "code":
        text = "".join(cell["source"]).replace("STEPS = 2000", "STEPS = 140")
        InteractiveShell.instance().run_cell(text, store_history=True).raise_error()
"""


@pytest.mark.slow
def test_the_notebook(store, tmp_path):
    store.rename(tmp_path / "mlruns")
    line = [sys.executable, "-c", RUN_CELLS, EXAMPLES / "notebook.ipynb"]
    own = lab.environment(IPYTHONDIR=str(tmp_path))
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, env=own)
    assert (tmp_path / "accuracy.png").exists(), done.stdout + done.stderr
    assert len(lab.contents(tmp_path / "mlruns")) == 2
