import json
import runpy

import mlflow.models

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


def test_own_table(store):
    easy = {"grok": {"threshold": 0.05, "tail": 0}}
    result = lab.run(EXAMPLES / "own_table.toml", store, overrides=easy)
    (folder,) = store.glob(f"artifacts/transformer-table/{result.run_id}/artifacts")
    table = json.loads((folder / "table.json").read_text())
    r, s, rs = map(table["symbols"].index, ("r", "s", "rs"))
    assert table["results"][r][s] == rs
    model = mlflow.models.Model.load(folder / f"models/step-{result.grok_step}")
    assert model.metadata["symbols"] == table["symbols"]
