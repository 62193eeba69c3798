"""What a released version wrote. The fixtures are never regenerated: only added to."""

import json

import mlflow
import numpy as np
import pytest
import torch

import grokops
from grokops.api.archives import import_studies
from grokops.api.status import list_models
from grokops.specs.files import resolve_run
from grokops.storage import files, snapshot
from grokops.storage.location import Location
from grokops.tracking.opening import reading
from grokops.tracking.runs import Runs
from tests import lab, pinned
from tests.lab import FIXTURES

PINNED = json.loads((FIXTURES / "pinned.json").read_text())
STORE_1 = json.loads((FIXTURES / "store-1.json").read_text())


def stored_runs(store):
    with reading(Location.of(store)) as opened:
        return Runs(opened).by_id


@pytest.mark.parametrize("known", json.loads((FIXTURES / "hashes.json").read_text()))
def test_a_specs_hash_never_changes(known, monkeypatch):
    monkeypatch.chdir(FIXTURES)
    assert resolve_run(known["spec"], {}).spec_hash == known["hash"]


@pytest.mark.parametrize("known", PINNED["weights"], ids=lambda known: str(known["spec"]))
def test_initial_weights_never_change(known):
    found = pinned.initial_weights(resolve_run(known["spec"], {}))
    assert [row[:2] for row in found] == [row[:2] for row in known["expected"]]
    # Processors may round a normal draw differently.
    expected = [row[2:] for row in known["expected"]]
    np.testing.assert_allclose([row[2:] for row in found], expected, atol=1e-4)


@pytest.mark.parametrize("known", PINNED["splits"], ids=lambda known: str(known["spec"]))
def test_splits_never_change(known):
    assert pinned.split_digests(resolve_run(known["spec"], {})) == known["expected"]


@pytest.mark.parametrize("engine", ["auto", "torch"])
@pytest.mark.parametrize("known", PINNED["curves"])
def test_the_first_steps_never_change(known, engine):
    for key, found in pinned.curve(resolve_run(known["spec"], {}), engine).items():
        assert found == pytest.approx(known["expected"][key], rel=2e-4), key


def test_a_store_of_format_1_opens_whole(old_store):
    for name, expected in STORE_1["studies"].items():
        study = grokops.load_study(name, old_store)
        runs = study.runs[list(expected["runs"][0])]
        assert json.loads(runs.to_json(orient="records")) == expected["runs"]
        assert study.winner == expected["winner"]
        assert study.to_dict()["finished"] == expected["finished"]
    listed = json.loads(json.dumps(list_models(Location.of(old_store))["models"]))
    for version in listed:  # a label names what is not the default
        version["configuration"] = version["configuration"].replace(" ramp_shape=linear", "")
    keys = STORE_1["models"][0]
    assert [{key: version[key] for key in keys} for version in listed] == STORE_1["models"]
    mlp = grokops.load_run(STORE_1["mlp"], old_store)
    inputs, labels = mlp.data["test"]
    loss = torch.nn.functional.cross_entropy(mlp.model("last")(inputs), labels)
    assert loss.item() == pytest.approx(mlp.curve["test/loss"].iloc[-1], rel=1e-5)
    client = mlflow.MlflowClient(Location.of(old_store).uri, Location.of(old_store).uri)
    source = client.get_model_version_by_alias("finished", "champion").source
    answer = mlflow.pyfunc.load_model(source).predict(np.array([[1, 2], [3, 1]]))
    assert answer.argmax(1).tolist() == [5, 10]  # x² + y²


def test_a_store_of_format_1_goes_on(old_store):
    lab.study(FIXTURES / "store-1-finished.toml", old_store, idle := lab.Inline())
    assert idle.jobs == 0
    resumed = lab.study(FIXTURES / "store-1-halfway.toml", old_store)
    assert resumed.to_dict()["finished"]
    begun = {run["run_id"] for run in STORE_1["studies"]["halfway"]["runs"]} - {None}
    assert begun < set(resumed.runs["run_id"])
    assert lab.optuna_trials(old_store).keys() == STORE_1["optuna"].keys()
    lab.assert_tidy(old_store)
    stored = stored_runs(old_store)
    for run_id in resumed.runs["run_id"]:
        history = stored[run_id].history
        # A run of revision 1 goes on as that rounded the loss, and no new run forks from it.
        assert {s.float64_loss for s in history.stretches} == {run_id in begun}
        assert history.stretches[0].revision == (1 if run_id in begun else 3)
        assert run_id in begun or history.forked_from is None
    mlp = grokops.load_run(STORE_1["mlp"], old_store).spec
    assert lab.run(mlp, old_store, overrides={"steps": 30}).to_dict()["engine"] == "torch"


def test_a_run_of_revision_1_keeps_its_checkpoints_and_is_not_replayed(old_store):
    run = grokops.load_run(STORE_1["studies"]["finished"]["runs"][0]["run_id"], old_store)
    inputs, labels = run.data["test"]
    accuracy = (run.model("grok")(inputs).argmax(1) == labels).float().mean().item()
    assert accuracy == pytest.approx(run.curve.set_index("step")["test/acc"][run.grok_step])
    with pytest.raises(grokops.InputError, match=r"revision 1.* no longer trains"):
        run.model(1)


def test_an_archive_of_format_1_opens_and_goes_on(store, study_file):
    import_studies(Location.of(store), [FIXTURES / "archive-1.zip"], adopt=True)
    imported = grokops.load_study("imported-tiny", store).runs
    expected = json.loads((FIXTURES / "archive-1.json").read_text())
    assert json.loads(imported[list(expected[0])].to_json(orient="records")) == expected
    # A version is registered only if its weights still give the accuracy that was logged.
    assert (
        len(list_models(Location.of(store))["models"])
        == (imported["status"] == "grokked").sum()
        > 0
    )
    study_file.write_text(
        study_file.read_text().replace("ramp = 10", 'ramp = 10, ramp_shape = "linear"')
    )
    resumed = lab.study(study_file, store, paper=True)
    assert resumed.to_dict()["finished"]
    assert set(imported["run_id"].dropna()) <= set(resumed.runs["run_id"])


def test_a_newer_store_is_refused_by_name(store):
    (store / "store.json").write_text('{"format": 3}')
    for attempt in (lambda: lab.run(lab.tiny(), store), lambda: grokops.load_study("tiny", store)):
        with pytest.raises(grokops.InputError, match=r"has format 3, .* up to format 2"):
            attempt()


def test_a_newer_state_is_refused_and_not_taken_for_damage(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(files, "STORE_FORMAT", 3)
        data = snapshot.Snapshot().encode()
    with pytest.raises(grokops.InputError, match="has format 3"):
        snapshot.Snapshot.decode(data)
