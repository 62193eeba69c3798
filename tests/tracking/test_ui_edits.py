"""Whatever can be edited in MLflow's UI, which hides the tags that begin with `mlflow.`."""

import re

import pytest

import grokops
from grokops.api.archives import export_study
from grokops.api.status import list_models, store_status
from grokops.storage.location import Location
from tests import lab
from tests.lab import aliases, client_of

TYPED = "it's {mine} | 100% ünïcode"


def every_run(client):
    return client.search_runs([e.experiment_id for e in client.search_experiments()])


def tag_edits(client):
    """Of each tag: a way to set it, a way to delete it, and their leading arguments."""

    def shown(tags):
        return [key for key in tags if not key.startswith("mlflow.")]

    for run in every_run(client):
        for key in shown(run.data.tags):
            yield client.set_tag, client.delete_tag, (run.info.run_id, key)
    for e in client.search_experiments():
        for key in shown(e.tags):
            yield client.set_experiment_tag, client.delete_experiment_tag, (e.experiment_id, key)
    for model in client.search_registered_models():
        for key in model.tags:
            where = (model.name, key)
            yield client.set_registered_model_tag, client.delete_registered_model_tag, where
    for v in client.search_model_versions():
        for key in v.tags:
            where = (v.name, str(v.version), key)
            yield client.set_model_version_tag, client.delete_model_version_tag, where


def delete_tags(client):
    for _, delete, where in list(tag_edits(client)):
        delete(*where)


def overwrite_tags(client):
    for overwrite, _, where in list(tag_edits(client)):
        overwrite(*where, TYPED)


def rename(client):
    for run in every_run(client):
        client.update_run(run.info.run_id, name=TYPED)
    for experiment in client.search_experiments():
        client.rename_experiment(experiment.experiment_id, f"{TYPED} {experiment.experiment_id}")


def describe(client):
    for run in every_run(client):
        client.set_tag(run.info.run_id, "mlflow.note.content", TYPED)
    for experiment in client.search_experiments():
        client.set_experiment_tag(experiment.experiment_id, "mlflow.note.content", TYPED)
    for model in client.search_registered_models():
        client.update_registered_model(model.name, TYPED)
    for version in client.search_model_versions():
        client.update_model_version(version.name, version.version, TYPED)


def move_aliases(client):
    for model in client.search_registered_models():
        client.delete_registered_model_alias(model.name, "baseline")
        for alias in ("champion", "mine"):
            client.set_registered_model_alias(model.name, alias, "1")


def delete_versions(client):
    for version in client.search_model_versions():
        client.delete_model_version(version.name, version.version)


def held(store, name):
    keys = ("run_id", "configuration", "seed", "grok_step", "test_accuracy")
    return [[aliases(store)[name, a][key] for key in keys] for a in ("champion", "baseline")]


@pytest.mark.parametrize("released", [False, True], ids=["new store", "format 1"])
@pytest.mark.parametrize(
    "edit", [delete_tags, overwrite_tags, rename, describe, move_aliases, delete_versions]
)
def test_no_edit_breaks_a_command_or_retrains(request, study_file, tmp_path, edit, released):
    store = request.getfixturevalue("old_store" if released else "finished")
    name = "finished" if released else "tiny"
    file = lab.FIXTURES / "store-1-finished.toml" if released else study_file
    location, before = Location.of(store), grokops.load_study(name, store).to_dict()
    models = held(store, name)
    edit(client_of(store))

    list_models(location)
    assert name in [study["model_name"] for study in store_status(location)["studies"]]
    assert grokops.load_study(name, store).to_dict() == before
    exported = export_study(location, name, {}, tmp_path / "a.zip", slim=True)
    assert exported["runs"] == grokops.load_study(name, store).runs["run_id"].count()
    again = lab.study(file, store, idle := lab.Inline())
    assert idle.jobs == 0
    assert again.to_dict()["stages"] == before["stages"]
    assert held(store, name) == models


def test_what_a_user_wrote_stays(finished, study_file):
    describe(client := client_of(finished))
    client.set_registered_model_alias("tiny", "mine", "1")
    baseline = aliases(finished)["tiny", "baseline"]
    client.set_tag(baseline["run_id"], "mlflow.runColor", "#123456")
    client.update_run(baseline["run_id"], name="mine")
    client.set_tag(baseline["run_id"], "arm", "mine")
    lab.study(study_file, finished, confirm=True)
    assert client.get_registered_model("tiny").description.startswith(f"{TYPED}\n\nA Transformer")
    assert client.get_model_version_by_alias("tiny", "mine").description.startswith(TYPED)
    summary = client.get_experiment_by_name("tiny-summary")
    assert summary.tags["mlflow.note.content"].startswith(f"{TYPED}\n\ntiny: ")
    tags = client.get_run(baseline["run_id"]).data.tags
    assert tags["mlflow.note.content"].startswith(f"{TYPED}\n\nThis run grokked")
    shown = [tags[key] for key in ("mlflow.runColor", "mlflow.runName", "arm")]
    assert shown == ["#123456", "mine", "mine"]


def test_a_models_description_follows_its_champion_beside_a_note(finished, study_file):
    client = client_of(finished)
    aliases(finished)
    client.update_registered_model(
        "tiny", f"{client.get_registered_model('tiny').description}\n{TYPED}"
    )
    client.delete_model_version(
        "tiny", old := str(aliases(finished)["tiny", "champion"]["version"])
    )
    lab.study(study_file, finished)
    new, text = (
        aliases(finished)["tiny", "champion"],
        client.get_registered_model("tiny").description,
    )
    assert str(new["version"]) != old
    assert re.findall(r"`@champion` is version (\d+)", text) == [str(new["version"])]
    assert text.endswith(f"```\n\n{TYPED}")
    assert text.count("load_model") == 1
