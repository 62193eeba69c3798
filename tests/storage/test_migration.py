"""From format 1 and an earlier MLflow. The fixtures were written on Python 3.11 and torch 2.13."""

import contextlib
import json
import logging
import shutil
import sqlite3

import pytest
import torch

import grokops
from grokops.api.archives import import_studies
from grokops.api.status import list_models
from grokops.engines.native.engine import NativeEngine
from grokops.storage import lock
from grokops.storage.location import Location, sqlite_uri
from grokops.tracking.migration import schema, stores
from tests import lab
from tests.lab import FIXTURES

KNOWN = json.loads((FIXTURES / "store-1-mixed.json").read_text())
DIVISION = KNOWN["division"]
MIXED = FIXTURES / "store-1-mixed.toml"  # with its earlier defaults, as CHANGELOG.md gives them
SCHEMA = "SELECT version_num FROM alembic_version"


@pytest.fixture
def unmigrated(tmp_path):
    return lab.unpacked("store-1-mixed.tar.xz", tmp_path / "old")


@pytest.fixture(scope="module")
def migrated_once(tmp_path_factory):
    folder = lab.unpacked("store-1-mixed.tar.xz", tmp_path_factory.mktemp("migrated"))
    list_models(Location.of(folder))
    return folder


@pytest.fixture
def migrated(migrated_once, tmp_path):
    return shutil.copytree(migrated_once, tmp_path / "migrated")


def assert_runs_as_known(study, name):
    known = KNOWN["studies"][name]["runs"]
    keys = [key for key in known[0] if key != "run_id"]
    found = json.loads(study.runs[keys].to_json(orient="records"))
    assert found == [{key: run[key] for key in keys} for run in known]


def assert_whole(store):
    for name, known in KNOWN["studies"].items():
        study = grokops.load_study(name, store)
        assert_runs_as_known(study, name)
        assert study.winner == known["winner"]
    keys = ("name", "version", "run_id", "step", "test_accuracy")
    listed = list_models(Location.of(store))["models"]
    assert [[v[key] for key in keys] for v in listed] == [
        [v[key] for key in keys] for v in KNOWN["models"]
    ]


def test_the_first_command_migrates_and_says_so_once(unmigrated, caplog):
    before = lab.sql(unmigrated / "mlflow.db", SCHEMA)
    assert_whole(unmigrated)
    assert caplog.text.count("Migrating the store") == 1
    assert Location.of(unmigrated).format == 2
    assert lab.sql(unmigrated / "mlflow.db", SCHEMA) != before


def test_a_stored_run_keeps_its_network_ramp_and_criterion(migrated):
    for known in KNOWN["studies"]["mixed"]["runs"][:4]:
        run = grokops.load_run(known["run_id"], migrated)
        assert (run.spec_hash, run.grok_step) == (known["spec_hash"], known["grok_step"])
        assert tuple(run.spec.grok.criterion.values()) == (0.99, 0.99, 1, 20)
        assert {method.ramp_shape for method in run.spec.every_method} <= {"linear"}
        model, (inputs, labels) = run.model("grok", trust=True), run.data["test"]
        logged = run.curve.set_index("step")["test/loss"][run.grok_step]
        loss = torch.nn.functional.cross_entropy(model(inputs), labels)
        assert loss.item() == pytest.approx(logged, rel=1e-3)
    assert grokops.load_run(KNOWN["perm"], migrated).spec.model.depth == 2


@pytest.mark.parametrize(
    ("owner", "step"),
    [(schema.utils, "_upgrade_db"), (stores, "write_atomically"), (Location, "mark_format")],
    ids=["schema", "files", "format"],
)
def test_a_migration_that_is_cut_off_starts_again(unmigrated, monkeypatch, owner, step):
    original = getattr(owner, step)

    def cut_off(*arguments):
        if step != "mark_format":
            original(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, step, cut_off)
        grokops.load_study("mixed", unmigrated)
    assert Location.of(unmigrated).format == 1
    assert_whole(unmigrated)
    assert Location.of(unmigrated).format == 2


def test_a_store_that_cannot_be_written_is_read_and_left_as_it_is(unmigrated, monkeypatch):
    def files():
        return {path: path.read_bytes() for path in unmigrated.rglob("*") if path.is_file()}

    def refused(*_):
        raise PermissionError

    before = files()
    monkeypatch.setattr(lock, "writing", refused)  # the tests may run as root, who can write
    assert_whole(unmigrated)
    assert files() == before


def test_a_later_schema_asks_for_an_upgrade(store):
    with contextlib.closing(sqlite3.connect(store / "mlflow.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = 'fromthefuture'")
    with pytest.raises(grokops.InputError, match="upgrade grokops"):
        lab.run(lab.tiny(), store)


def test_a_teams_database_is_left_as_it_is(unmigrated, tmp_path):
    database = shutil.copy(unmigrated / "mlflow.db", tmp_path / "team.db")
    before = database.read_bytes()
    with pytest.raises(grokops.GrokopsError, match="mlflow db upgrade"):
        lab.run(lab.tiny(), tmp_path / "own", tracking_uri=sqlite_uri(database))
    assert database.read_bytes() == before


def test_a_study_goes_on_with_the_overrides_for_its_earlier_defaults(migrated, caplog):
    with caplog.at_level(logging.INFO, "grokops"):
        study = lab.study(MIXED, migrated, counted := lab.Inline())
    known = KNOWN["studies"]["mixed"]["runs"]
    assert list(study.runs["run_id"]) == [run["run_id"] for run in known]
    assert counted.steps == study.runs["steps"].iloc[-1] - known[-1]["steps"] > 0
    assert "goes on with the torch engine" in caplog.text
    # The name of a stage with a plug-in depends on the folder that its file is in.
    added = lab.optuna_trials(migrated).keys() - set(KNOWN["optuna"])
    assert [name for name in added if not name.startswith("mixed/own/")] == []
    lab.assert_tidy(migrated)


def test_a_folder_archive_opens_whole_and_goes_on(store):
    import_studies(Location.of(store), [FIXTURES / "archive-1-mixed"], adopt=True, trust=True)
    imported = grokops.load_study("imported-mixed", store)
    assert_runs_as_known(imported, "mixed")
    assert len(list_models(Location.of(store))["models"]) == 4
    resumed = lab.study(MIXED, store)
    assert resumed.to_dict()["finished"]
    assert list(resumed.runs["run_id"]) == list(imported.runs["run_id"])


def test_the_division_studys_baselines_get_the_papers_criterion(migrated, caplog):
    """They are replayed, or trained again on a processor that rounds otherwise than the first."""
    earlier = KNOWN["studies"][DIVISION["label"]]["runs"][:2]
    study = lab.study("transformer-div", migrated, overrides=DIVISION["overrides"], paper=True)
    found = study.runs.set_index("run_id")["grok_step"].fillna(-1)
    baselines = study.to_dict()["baseline"]["run_ids"]
    for known, run_id in zip(earlier, baselines, strict=True):
        assert run_id == known["run_id"] or "trained again as replica 1" in caplog.text
        expected = first_of_ten_checks(grokops.load_run(run_id, migrated).spec)
        assert found[run_id] == expected != known["grok_step"]
        assert grokops.load_run(known["run_id"], migrated).grok_step == known["grok_step"]


def first_of_ten_checks(spec):
    """By evaluating in full at every check. It is -1 for a run that does not grok."""
    engine, met = NativeEngine(spec, None), []
    for step in range(0, spec.steps + 1, 10):
        scores = engine.evaluate().scores
        met.append(scores["train/acc"].item() == 1 and scores["test/acc"].item() >= 0.999)
        if met[-10:] == [True] * 10:
            return step - 90
        engine.train(10)
    return -1


def test_a_resume_under_another_torch_says_so(migrated, caplog):
    clipped = grokops.load_run(KNOWN["clipped"], migrated)
    with caplog.at_level(logging.INFO, "grokops"):
        assert lab.run(clipped.spec, migrated).run_id == clipped.run_id
    assert f"torch {torch.__version__.partition('+')[0]}" in caplog.text.partition("goes on")[2]
