"""What a released version wrote. The fixtures are never regenerated: only added to."""

import json

import pytest

import grokops
from grokops.api import chores
from grokops.specs.files import load_run
from grokops.tracking import snapshot
from grokops.tracking.location import Location
from tests import lab

FIXTURES = lab.ROOT / "tests/fixtures"


@pytest.mark.parametrize("known", json.loads((FIXTURES / "hashes.json").read_text()))
def test_a_specs_hash_never_changes(known, monkeypatch):
    monkeypatch.chdir(FIXTURES)
    assert load_run(known["spec"], {}).spec_hash == known["hash"]


def test_an_archive_of_format_1_opens_and_goes_on(store, study_file):
    chores.import_studies(Location.of(store), [FIXTURES / "archive-1.zip"], adopt=True)
    imported = grokops.load_study("imported-tiny", store).runs
    expected = json.loads((FIXTURES / "archive-1.json").read_text())
    assert json.loads(imported[list(expected[0])].to_json(orient="records")) == expected
    # A version is registered only if its weights still give the accuracy that was logged.
    assert (
        len(chores.list_models(Location.of(store))["models"])
        == (imported["status"] == "grokked").sum()
        > 0
    )
    resumed = lab.study(study_file, store, paper=True)
    assert resumed.to_dict()["finished"]
    assert set(imported["run_id"].dropna()) <= set(resumed.runs["run_id"])


def test_a_newer_store_is_refused_by_name(store):
    (store / "store.json").write_text('{"format": 2}')
    for attempt in (lambda: lab.run(lab.tiny(), store), lambda: grokops.load_study("tiny", store)):
        with pytest.raises(grokops.InputError, match=r"has format 2, .* up to format 1"):
            attempt()


def test_a_newer_state_is_refused_and_not_taken_for_damage(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(snapshot, "STORE_FORMAT", 2)
        data = snapshot.Snapshot().encode()
    with pytest.raises(grokops.InputError, match="has format 2"):
        snapshot.Snapshot.decode(data)
