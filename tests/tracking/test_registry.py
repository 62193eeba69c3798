"""What a user finds in the model registry."""

import re
import subprocess
import sys
from types import SimpleNamespace

import mlflow
import numpy as np
import pytest
import torch

import grokops
from grokops.outcomes.curve import Curve
from grokops.storage.location import Location
from grokops.tasks import splits
from grokops.tracking.descriptions import describe_version
from tests import lab
from tests.lab import aliases, client_of


def load(store, name, alias):
    return mlflow.pyfunc.load_model(client_of(store).get_model_version_by_alias(name, alias).source)


def test_the_snippets_run_as_shown_after_a_move(finished, tmp_path):
    aliases(finished)
    moved = finished.rename(tmp_path / "l'été")
    version, client = aliases(moved)["tiny", "baseline"], client_of(moved)
    texts = [
        client.get_registered_model("tiny").description,
        client.get_model_version("tiny", str(version["version"])).description,
    ]
    assert all("A Transformer trained on `squares` mod 11" in text for text in texts)
    assert f"{version['test_accuracy']:.3f} at the grok step, {version['grok_step']}," in texts[1]
    script = "".join(re.search(r"```python\n(.*)```", text, re.DOTALL)[1] for text in texts)
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=tmp_path)
    models = (
        grokops.load_run(aliases(moved)["tiny", alias]["run_id"], moved).model("grok")
        for alias in ("champion", "baseline")
    )
    answers = [model(torch.tensor([[6, 3]])).argmax().item() for model in models]
    assert printed.splitlines() == [f"6^2 + 3^2 = {answer} (mod 11)" for answer in answers]


@pytest.mark.parametrize(("last", "explained"), [(0.887, True), (0.995, False)])
def test_a_crash_after_the_grok_step_is_explained(tmp_path, last, explained):
    curve = Curve({"step": np.array([100.0, 200.0]), "test/acc": np.array([0.991, last])})
    store = SimpleNamespace(location=Location.of(tmp_path))
    run = SimpleNamespace(spec=lab.tiny(), curve=curve, store=store, tags={})
    text = describe_version(run, 100, 100, 0.991, "models:/m/1")
    assert text.startswith("Test accuracy 0.991 at the grok step, 100,")
    assert ("0.887, which is from later weights, at step 200" in text) == explained


def test_stable_is_the_most_accurate_of_the_winners_kept_weights(store, study_file):
    study = lab.study(study_file, store, paper=True, overrides={"run.grok.threshold": 0.5})
    results = [grokops.load_run(i, store) for i in study.runs.query("arm == 'geomdr'")["run_id"]]
    best = max(
        result.curve.set_index("step")["test/acc"].get(step, 0)
        for result in results
        for step in result.checkpoints.values()
    )
    champion, stable = (aliases(store)[study.model_name, a] for a in ("champion", "stable"))
    assert champion["step"] == min(result.grok_step for result in results)
    assert stable["test_accuracy"] == pytest.approx(best)
    assert stable["test_accuracy"] > champion["test_accuracy"]
    pairs, labels = splits(lab.tiny().task)["test"]
    answers = load(store, study.model_name, "stable").predict(pairs).argmax(1)
    assert np.mean(answers == labels) == pytest.approx(best)


def test_versions_load_where_there_is_a_gpu_and_old_ones_are_mended(old_store, monkeypatch):
    def answers(name):
        with monkeypatch.context() as patch:
            patch.setattr(torch.cuda, "is_available", lambda: True)
            return load(old_store, name, "champion").predict(np.array([[1, 2]])).argmax(1).tolist()

    assert not any("device: cpu" in file.read_text() for file in old_store.rglob("MLmodel"))
    before = aliases(old_store)
    lab.study(lab.FIXTURES / "store-1-halfway.toml", old_store)
    assert answers("finished") == answers("halfway") == [5]
    assert before.items() <= aliases(old_store).items()
    client = client_of(old_store)
    assert "@champion" in client.get_registered_model("finished").description
    assert all("load_model" in version.description for version in client.search_model_versions())


def test_someone_elses_model_of_the_same_name_is_left_alone(store, study_file):
    client = client_of(store)
    client.create_registered_model("tiny", description="theirs")
    with pytest.raises(grokops.InputError, match="'tiny' that grokops did not create"):
        lab.study(study_file, store, idle := lab.Inline())
    assert (idle.jobs, client.get_registered_model("tiny").description) == (0, "theirs")
