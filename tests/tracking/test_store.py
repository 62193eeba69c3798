import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from mlflow import MlflowClient
from mlflow.entities import Metric
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

import grokops
from grokops.api.status import list_models, store_status
from grokops.execution import scheduler
from grokops.storage.location import Location
from grokops.tasks import splits
from grokops.tracking.database import append_metrics
from grokops.tracking.opening import writing
from tests import lab
from tests.lab import aliases, client_of

LOAD = """
import json, sys
sys.modules["grokops"] = None  # any import of it now fails
import mlflow, numpy
mlflow.set_tracking_uri(sys.argv[1])
model, pairs = mlflow.pyfunc.load_model(sys.argv[2]), numpy.array(json.load(sys.stdin))
assert model.predict(pairs[:1]).shape == (1, 11)
print(json.dumps([model.predict(pairs).argmax(1).tolist(), model.metadata.metadata["symbols"]]))
"""


def folder_of(store, run_id):
    (folder,) = store.glob(f"artifacts/*/{run_id}/artifacts")
    return folder


@pytest.mark.parametrize("batch", [900, 5], ids=["through the client", "in bulk"])
def test_mlflow_has_the_params_curve_and_outcomes(store, batch, monkeypatch):
    monkeypatch.setattr("grokops.tracking.mirror._BATCH", batch)
    result = lab.run(lab.tiny(regularizer=lab.GEOMDR), store)
    client = client_of(store)
    run = client.get_run(result.run_id)
    assert client.get_experiment(run.info.experiment_id).name == "transformer-squares"
    assert {"regularizer.d_star": "4", "optimizer.lr": "0.01"}.items() <= run.data.params.items()
    assert {
        "arm": "geomdr",
        "engine": "native",
        "status": "grokked",
    }.items() <= run.data.tags.items()
    assert run.data.metrics["grok_step"] == result.grok_step
    for key in ("test/acc", "effective_dim/layer1", "reg/penalty"):
        logged = {(m.step, m.value) for m in client.get_metric_history(run.info.run_id, key)}
        assert logged == set(result.curve[["step", key]].dropna().itertuples(index=False))
    censored = client.get_run(lab.run(lab.tiny(seed=5, steps=10), store).run_id)
    assert not {"grok_step", "lag", "relapses"} & censored.data.metrics.keys()


def test_metrics_written_in_bulk_are_those_that_mlflow_would_write(store):
    client = client_of(store)
    values = [("a", 1.0), ("a", float("inf")), ("b", -float("inf")), ("a", 0.25), ("b", 3)]
    first, *rest = [Metric(key, value, 1000, step) for step, (key, value) in enumerate(values)]
    ours, theirs = (client.create_run("0").info.run_id for _ in range(2))
    client.log_batch(theirs, [first, *rest])
    client.log_batch(ours, [first])
    append_metrics(Location.of(store), ours, rest)
    for table, count in (("metrics", 5), ("latest_metrics", 2)):
        rows = lab.sql(store / "mlflow.db", f"SELECT * FROM {table} ORDER BY step")
        found, expected = (
            [[cell for cell in row if cell != run] for row in rows if run in row]
            for run in (ours, theirs)
        )
        assert found == expected
        assert len(found) == count


def test_any_checkpoint_comes_back_as_a_module(reference):
    store, study = reference
    result = grokops.load_run(study.runs.query("arm == 'geomdr'")["run_id"].iloc[0], store)
    pairs, labels = map(torch.tensor, splits(result.spec.task)["train"])
    for name in ("init", "grok"):
        model, row = (
            result.model(name),
            result.curve.set_index("step").loc[result.checkpoints[name]],
        )
        loss = torch.nn.functional.cross_entropy(model(pairs), labels)
        assert loss.item() == pytest.approx(row["train/loss"], rel=1e-4)
        variance = model.hidden(pairs)[1].var(dim=0).sum().item()
        assert variance == pytest.approx(row["total_variance/layer1"], rel=1e-4)
    with pytest.raises(grokops.InputError, match="this run has"):
        result.model("best")


def test_the_champion_loads_without_grokops_from_a_store_that_has_moved(
    finished, tmp_path, reference
):
    aliases(finished)
    moved = finished.rename(tmp_path / "études de l'été 100% #1")
    champion, baseline = (aliases(moved)["tiny", alias] for alias in ("champion", "baseline"))
    runs = reference[1].runs.set_index("run_id")
    assert baseline["grok_step"] == runs.query("arm == 'baseline'")["grok_step"].min()
    last = reference[1].to_dict()["stages"][-1]
    (winner,) = (trial for trial in last["trials"] if trial["params"] == last["winner"])
    assert champion["run_id"] == runs.loc[winner["run_ids"], "grok_step"].idxmin()

    pairs, labels = splits(lab.tiny().task)["test"]
    line = [sys.executable, "-c", LOAD, Location.of(moved).uri, "models:/tiny@champion"]
    printed = subprocess.check_output(
        line, input=json.dumps(pairs.tolist()), text=True, cwd=tmp_path
    )
    predictions, symbols = json.loads(printed)
    logged = client_of(moved).get_metric_history(champion["run_id"], "test/acc")
    assert np.mean(predictions == labels) == next(
        m.value for m in logged if m.step == champion["grok_step"]
    )
    assert symbols == [str(k) for k in range(11)]
    assert client_of(moved).list_artifacts(champion["run_id"], "checkpoints")
    lab.run(lab.tiny(seed=9), moved)
    assert not finished.exists()


def test_a_copy_never_writes_to_its_original(reference, finished, study_file):
    before = {path: path.stat().st_mtime_ns for path in reference[0].rglob("artifacts/**/*")}
    lab.study(study_file, finished, confirm=True, overrides={"run.grok.tail": 60})
    assert {
        path: path.stat().st_mtime_ns for path in reference[0].rglob("artifacts/**/*")
    } == before
    assert not lab.sql(
        finished / "mlflow.db", f"SELECT 1 FROM runs WHERE artifact_uri NOT LIKE '%{finished}%'"
    )


def test_a_quick_trial_leaves_the_champion_alone(finished, study_file):
    before = aliases(finished)
    quick = lab.study(study_file, finished, overrides={"seeds": [2]})
    after = aliases(finished)
    assert before.items() <= after.items()
    assert after[quick.model_name, "champion"]["seed"] == 2


def test_another_threshold_replays_to_the_new_grok_step(store):
    first = lab.run(lab.tiny(eval_every=2), store)
    second = lab.run(lab.tiny(eval_every=2, grok={"threshold": 0.3}), store)
    assert second.run_id == first.run_id
    assert second.grok_step < first.grok_step
    assert (first.model_uri, second.model_uri) == tuple(
        f"models:/transformer-squares-runs/{n}" for n in (1, 2)
    )
    assert client_of(store).get_run(first.run_id).data.metrics["grok_step"] == first.grok_step


@pytest.mark.parametrize("what", ["run", "experiment", "summary", "model"])
def test_what_was_deleted_in_the_ui_comes_back(finished, study_file, reference, what):
    client, victim = client_of(finished), aliases(finished)["tiny", "champion"]["run_id"]
    if what == "run":
        client.delete_run(victim)
    elif what == "model":
        client.delete_registered_model("tiny")
    else:
        name = "transformer-squares" if what == "experiment" else "tiny-summary"
        client.delete_experiment(client.get_experiment_by_name(name).experiment_id)
    again = lab.study(study_file, finished, executor := lab.Inline())
    retrained = set(again.runs["run_id"]) - set(reference[1].runs["run_id"])
    assert len(retrained) == {"run": 1, "experiment": lab.DISTINCT_RUNS}.get(what, 0)
    assert bool(executor.jobs) == bool(retrained)
    assert lab.contents(finished) == lab.contents(reference[0])
    assert aliases(finished)["tiny", "champion"]["run_id"] in set(again.runs["run_id"])
    assert grokops.load_study("tiny", finished).to_dict() == again.to_dict()
    lab.assert_tidy(finished)


@pytest.mark.parametrize("whole_experiment", [False, True])
def test_a_deletion_in_the_middle_of_a_study(
    store, study_file, reference, whole_experiment, monkeypatch
):
    class Deleting(lab.Inline):
        def submit(self, function, job):
            if self.jobs == 3:
                ((run, experiment), *_) = lab.sql(
                    store / "mlflow.db",
                    "SELECT run_uuid, experiment_id FROM runs WHERE status = 'RUNNING'",
                )
                client = client_of(store)
                client.delete_experiment(experiment) if whole_experiment else client.delete_run(run)
            return super().submit(function, job)

    monkeypatch.setattr(scheduler, "SEGMENT_SECONDS", 0)
    lab.study(study_file, store, Deleting())
    assert lab.contents(store) == lab.contents(reference[0])


@pytest.mark.parametrize("pattern", ["state/0*", "state/1*", "state/*", "**/*.safetensors"])
def test_a_truncated_state_falls_back_and_says_so(store, tmp_path, pattern, caplog, monkeypatch):
    monkeypatch.setattr(scheduler, "SEGMENT_SECONDS", 0)
    other = shutil.copytree(store, tmp_path / "other")
    lab.run(lab.tiny(regularizer=lab.GEOMDR), other)
    first = lab.run(lab.tiny(regularizer=lab.GEOMDR, steps=25), store)
    for path in folder_of(store, first.run_id).glob(pattern):
        path.write_bytes(path.read_bytes()[:-100])
    assert lab.run(lab.tiny(regularizer=lab.GEOMDR), store).run_id == first.run_id
    assert "is damaged; falling back to an earlier one" in caplog.text
    assert lab.contents(store) == lab.contents(other)
    lab.assert_tidy(store)


def test_a_second_writer_is_told_who_the_first_is(store):
    with writing(Location.of(store), "grokops study first"):
        with pytest.raises(grokops.GrokopsError, match=r"`grokops study first` \(pid \d+"):
            lab.run(lab.tiny(), store)
        assert "first" in store_status(Location.of(store))["writer"]
    assert store_status(Location.of(store))["writer"] is None


def test_searches_go_past_the_first_page(finished, monkeypatch):
    search = SqlAlchemyStore._search_runs
    monkeypatch.setattr(
        SqlAlchemyStore, "_search_runs", lambda s, e, f, v, _, o, t: search(s, e, f, v, 3, o, t)
    )
    assert grokops.load_study("tiny", finished).runs["run_id"].count() == lab.DISTINCT_RUNS


def test_the_variable_does_not_turn_one_store_into_another(store, tmp_path, monkeypatch):
    uri, other = f"sqlite:///{store}/mlflow.db", tmp_path / "other"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert Location.of(other).database == other / "mlflow.db"
    assert Location.of(other).server is None
    with pytest.raises(grokops.InputError, match="use --store"):
        Location.of(other, uri)


def test_a_plain_mlflow_database_is_refused_and_left_as_it_was(store, study_file):
    (store / "store.json").unlink()
    before = {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}
    location = Location.of(store)
    for attempt in (
        lambda: store_status(location),
        lambda: list_models(location),
        lambda: lab.study(study_file, store),
    ):
        with pytest.raises(grokops.InputError, match=r"did not create it.*--tracking-uri sqlite:"):
            attempt()
    assert {path: path.read_bytes() for path in store.rglob("*") if path.is_file()} == before


def test_logging_to_a_plain_database_leaves_its_own_runs_alone(store):
    (store / "store.json").unlink()
    uri = f"sqlite:///{store}/mlflow.db"
    client = MlflowClient(uri, uri)
    experiment = client.create_experiment("transformer-squares", (store / "theirs").as_uri())
    theirs = client.create_run(experiment).info.run_id
    client.log_text(theirs, "kept", "notes.txt")
    before = client.get_run(theirs).to_dictionary(), client.get_experiment(experiment).tags
    ours = lab.run(lab.tiny(steps=20), store, tracking_uri=uri)
    assert (
        client.get_run(theirs).to_dictionary(),
        client.get_experiment(experiment).tags,
    ) == before
    assert [file.path for file in client.list_artifacts(theirs)] == ["notes.txt"]
    assert client.get_run(ours.run_id).info.experiment_id != experiment
    assert not (store / "store.json").exists()


def test_a_password_is_in_the_environment_only_while_its_server_is_in_use(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "mine")
    before = dict(os.environ)
    location = Location.of(tmp_path, "http://user:se%40cret@127.0.0.1:9")
    assert dict(os.environ) == before
    with location.signed_in():
        assert os.environ["MLFLOW_TRACKING_PASSWORD"] == "se@cret"
    assert dict(os.environ) == before
    assert "cret" not in f"{location} {location!r} {location.uri}"
