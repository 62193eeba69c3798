import pytest

import grokops
from grokops.api.removing import remove
from grokops.storage.location import Location
from tests import lab
from tests.faults import processes as p

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("through", ["the server", "its database"])
def test_a_study_is_removed_from_a_team(store, tmp_path, through):
    (home := tmp_path / "server").mkdir()
    database, port = f"sqlite:///{home}/mlflow.db", p.free_port()
    run = {key: value for key, value in lab.TINY.items() if key != "seed"} | {"steps": 10}
    stages = [{"name": "rate", "set": {"optimizer.lr": 0.02}}]

    def train_and_remove(uri):
        lab.study({"seeds": [1], "run": run, "stages": stages}, store, tracking_uri=uri)
        lone = lab.run(lab.tiny(steps=10, seed=2), store, tracking_uri=uri)
        assert remove(Location.of(store, uri), "study", {}, yes=True)["bytes"] > 0
        assert grokops.runs(store, tracking_uri=uri).run_id.tolist() == [lone.run_id]
        files = [file for file in tmp_path.glob("*/artifacts/**/*") if file.is_file()]
        assert files and all(lone.run_id in file.parts for file in files)
        assert not lab.optuna_trials(store)

    if through == "the server":
        with p.mlflow_server(home, database, port):
            train_and_remove(f"http://127.0.0.1:{port}")
    else:
        train_and_remove(database)
