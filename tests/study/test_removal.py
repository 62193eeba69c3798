import shutil

import optuna
import pytest
from mlflow import MlflowClient
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

import grokops
from grokops.api.removing import remove
from grokops.storage.location import Location, sqlite_uri
from grokops.tracking import deleting
from tests import lab


def removed(store, subject, yes=True, **overrides):
    return remove(Location.of(store), subject, overrides, yes)


def files(store):
    return {path for path in (store / "artifacts").rglob("*") if path.is_file()}


def test_a_study_goes_whole_however_often_the_command_is_killed(finished, reference, monkeypatch):
    before, original = files(finished), files(reference[0])
    plan = removed(finished, "tiny", yes=False)
    assert files(finished) == before and len(plan["runs"]) == lab.DISTINCT_RUNS
    assert plan["bytes"] == sum(path.stat().st_size for path in before)
    size = (finished / "mlflow.db").stat().st_size
    for owner, name in [
        (MlflowClient, "delete_model_version"),
        (optuna, "delete_study"),
        (MlflowClient, "delete_run"),
        (shutil, "rmtree"),
        (SqlAlchemyStore, "_hard_delete_run"),
        (deleting, "shrink"),
    ]:

        def then_die(*arguments, step=getattr(owner, name), **options):  # noqa: B008
            step(*arguments, **options)
            raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(owner, name, then_die)
            removed(finished, "tiny")
        assert all(weights for weights, _ in lab.contents(finished).values())
    removed(finished, "tiny")
    for table in ("runs", "metrics", "params", "tags", "model_versions", "registered_models"):
        assert not lab.sql(finished / "mlflow.db", f"SELECT 1 FROM {table}"), table
    assert not lab.sql(finished / "mlflow.db", "SELECT 1 FROM experiments WHERE name LIKE 'tiny%'")
    assert not files(finished) and not lab.optuna_trials(finished)
    assert (finished / "mlflow.db").stat().st_size < size
    assert files(reference[0]) == original, "this store is a copy of that one"


def test_what_others_use_or_made_stays(finished, reference):
    # This study shares the baseline of seed 1, and its budget is too small to register a model.
    other = {"name": "tiny-too", "seeds": [1], "run": lab.TINY | {"steps": 10}}
    del other["run"]["seed"]
    lab.study(other | {"stages": [{"name": "rate", "set": {"optimizer.lr": 0.02}}]}, finished)
    runs, client = reference[1].runs, lab.client_of(finished)
    shared = runs[(runs.arm == "baseline") & (runs.seed == 1)].run_id.item()
    champion = client.get_model_version_by_alias("tiny", "champion")
    client.create_registered_model("mine")
    client.create_model_version("mine", champion.source, champion.run_id)
    note = client.create_run(client.get_experiment_by_name("tiny-summary").experiment_id)
    optuna.create_study(storage=sqlite_uri(finished / "optuna.db"), study_name="tiny/mine")
    fork = grokops.load_run(champion.run_id, finished)
    early = fork.model(3)

    with pytest.raises(grokops.InputError, match="used by tiny, tiny-too"):
        removed(finished, shared[:8])
    done = removed(finished, "tiny")
    assert {run["run_id"] for run in done["kept"]} == {shared, champion.run_id}
    assert (
        len(grokops.runs(finished)) == 3
        and grokops.load_study("tiny-too", finished).runs.run_id.notna().all()
    )
    assert [(v.name, v.run_id) for v in client.search_model_versions()] == [
        ("mine", champion.run_id)
    ]
    assert client.get_run(note.info.run_id).info.lifecycle_stage == "active"
    assert {name.split("/")[1] for name in lab.optuna_trials(finished)} == {"mine", "rate"}
    assert lab.same_weights(grokops.load_run(champion.run_id, finished).model(3), early)


def test_a_fork_outlives_its_parent_and_a_lone_run_its_study(store):
    short = {"steps": 20, "grok.threshold": 1, "trace.every": 5}
    parent = lab.run(lab.tiny(**short | {"steps": 15}), store)
    fork = lab.run(parent.run_id[:8], store, overrides=short | {"regularizer": lab.GEOMDR})
    assert lab.client_of(store).get_run(fork.run_id).data.tags["forked_from"] == parent.run_id
    earlier = {step: parent.model(step) for step in (0, 7, 10, 15)}
    run = {key: value for key, value in lab.TINY.items() if key != "seed"} | {"steps": 10}
    stages = [{"name": "rate", "set": {"optimizer.lr": 0.02}}]
    lab.study({"name": "add", "seeds": [1], "run": run, "stages": stages}, store)
    assert [kept["run_id"] for kept in removed(store, "add")["kept"]] == [parent.run_id]

    with pytest.raises(grokops.InputError, match="6 or more"):
        removed(store, parent.run_id[:5])
    removed(store, parent.run_id[:6])
    assert grokops.runs(store).run_id.tolist() == [fork.run_id]
    fork = grokops.load_run(fork.run_id, store)
    assert all(lab.same_weights(fork.model(step), model) for step, model in earlier.items())
    with pytest.raises(grokops.InputError, match="no study or run"):
        removed(store, parent.run_id)


def test_nothing_goes_while_a_record_is_unreadable(finished):
    (record,) = finished.glob("artifacts/*/*/artifacts/study.json")
    run_id = grokops.runs(finished).run_id[0]
    record.write_text("{")
    with pytest.raises(grokops.GrokopsError, match="record of tiny is damaged"):
        removed(finished, run_id)
