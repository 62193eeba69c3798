"""Passwords, logins, file systems and artifact stores that are not as at home."""

import errno
import fcntl
import os
import traceback

import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import PERMISSION_DENIED
from mlflow.utils.validation import _validate_param

import grokops
from grokops.storage.location import Location, sqlite_uri
from grokops.tracking import store as stores
from grokops.tracking.faults import explained
from grokops.tracking.opening import writing
from grokops.tracking.tags import mlflow_key
from tests import lab

PUBLIC = "postgresql://db:5432/lab"
WITH_PASSWORDS = [
    "postgresql://ada:top/secret@db:5432/lab",
    "postgresql://ada:top secret@db:5432/lab",
    "postgresql://ada@db:5432/lab?password=top/secret/",
]


@pytest.fixture
def team(store):
    """The URI of a database that is no store's own."""
    return sqlite_uri((store / "mlflow.db").rename(store.parent / "team.db"))


@pytest.mark.parametrize("uri", WITH_PASSWORDS)
def test_a_databases_password_is_used_and_never_shown(uri, tmp_path):
    location = Location.of(tmp_path, uri)
    assert (location.uri, str(location)) == (uri, PUBLIC)
    with pytest.raises(grokops.GrokopsError) as caught, explained(location):
        raise MlflowException(f"unsupported URI '{uri}'")
    assert "secret" not in "".join(traceback.format_exception(caught.value)) + repr(location)


@pytest.mark.parametrize("uri", ["postgresql://ada:top@secret@db/lab", "ada:secret@db:5000"])
def test_a_uri_that_cannot_be_read_is_not_quoted(uri, tmp_path):
    with pytest.raises(grokops.InputError, match="%40") as caught:
        Location.of(tmp_path, uri)
    assert "secret" not in "".join(traceback.format_exception(caught.value))


def test_stored_passwords_are_removed_from_a_teams_database(team, store, caplog):
    def text(uri):
        return f"My notes.\n\nimport mlflow, numpy as np\nmlflow.set_tracking_uri({uri!r})\nmodel"

    client = MlflowClient(team, team)
    client.create_registered_model("old", description=text(WITH_PASSWORDS[0]))
    for uri in WITH_PASSWORDS:
        client.create_model_version("old", "anywhere", description=text(uri))
    with writing(Location.of(store, team), "tests"):
        entities = [client.get_registered_model("old"), *client.search_model_versions()]
    assert [entity.description for entity in entities] == [text(PUBLIC)] * 4
    assert "change that password" in caplog.text


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_a_store_without_locks_is_read_and_not_written(number, store, monkeypatch):
    def no_locks(*_):
        raise OSError(number, os.strerror(number))

    first = lab.run(lab.tiny(steps=2), store)
    before = (store / "mlflow.db").read_bytes()
    monkeypatch.setattr(fcntl, "flock", no_locks)
    with pytest.raises(grokops.GrokopsError, match="no working locks"):
        lab.run(lab.tiny(steps=4), store)
    assert grokops.load_run(first.run_id, store).steps == 2
    assert (store / "mlflow.db").read_bytes() == before


def test_every_name_gets_a_key_of_its_own_that_mlflow_takes():
    names = ["a.d*", "a.d?", "a.d_", "a.b//c", "a./../c", "a.b/", "a.λ", "a" * 300, "a" * 301]
    keys = [_validate_param(mlflow_key(name), "1").key for name in names]
    assert len(set(keys)) == len(names)
    assert {"a.d_", "a.λ"} == {*keys} & {*names}


def test_a_study_with_a_parameter_that_mlflow_refuses_finishes(store, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import grokops\n"
        "class Weighted(grokops.Regularizer):\n"
        "    weights: dict[str, float] = {'d*': 0.25}\n"
        "    def penalty(self, hidden, state):\n"
        "        return self.weights['d*'] * hidden[0].square().mean()\n"
    )
    stage = {"name": "own", "set": {"regularizer": {"kind": f"{tmp_path}/mine.py:Weighted"}}}
    run = {key: lab.TINY[key] for key in ("task", "model")} | {"steps": 2}
    done = lab.study({"name": "odd", "seeds": [1], "run": run, "stages": [stage]}, store)
    assert done.to_dict()["finished"]
    logged = lab.sql(store / "mlflow.db", "SELECT value FROM params WHERE key LIKE '%weights.d%'")
    assert logged == [("0.25",)] * 2  # on the run, and on its trial


def test_a_colleague_learns_before_training_what_to_ask_for(team, store, study_file, monkeypatch):
    def deny(*_):
        raise MlflowException("Permission denied", PERMISSION_DENIED)

    lab.study(study_file, store, tracking_uri=team, paper=True, overrides={"seeds": [1]})
    (model,) = MlflowClient(team, team).search_registered_models()
    monkeypatch.setattr(Location, "web_address", "http://team")
    for method in ("set_experiment_tag", "set_registered_model_tag", "create_run"):
        monkeypatch.setattr(MlflowClient, method, deny)
    idle = lab.Inline()
    needs = rf"EDIT on .*'{model.name}-summary'.*'transformer-squares' \(id \d+\).*'{model.name}'"
    with pytest.raises(grokops.GrokopsError, match=needs):
        lab.study(study_file, store, idle, tracking_uri=team, overrides={"seeds": [1]})
    with pytest.raises(grokops.GrokopsError, match="EDIT on the experiment 'transformer-squares'"):
        lab.run(lab.tiny(seed=7), store, idle, tracking_uri=team)
    assert idle.jobs == 0


def test_an_artifact_stores_own_error_ends_in_a_message(team, store, monkeypatch):
    class NoCredentialsError(Exception):
        pass

    def fail(*_):
        raise NoCredentialsError("Unable to locate credentials")

    monkeypatch.setattr(stores, "local_path", lambda uri: None)  # as for s3://
    monkeypatch.setattr(MlflowClient, "log_artifact", fail)
    with pytest.raises(grokops.GrokopsError, match=r"artifact store .* locate credentials"):
        lab.run(lab.tiny(steps=2), store, tracking_uri=team)
