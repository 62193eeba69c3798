"""A study is one fixed thing while it runs, and is never taken for another afterwards."""

import hashlib

import pytest

import grokops
from grokops.api.reporting import write_report
from grokops.api.status import list_models, store_status
from grokops.storage.location import Location
from tests import lab
from tests.reports.test_reports import report
from tests.tracking.test_store import aliases

METHOD = """import grokops
class Gain(grokops.GradientTransform):
    def transform(self, weight, grad, state):
        return 2 * grad
"""
TABLE = "a,b,result\n" + "".join(f"{a},{b},{a * b % 3}\n" for a in range(3) for b in range(3))
STUDY = """
name = "tiny"
seeds = [1]
run = { steps = 4, task = { name = "table", path = "t.csv" } }
[[stages]]
name = "first"
set.regularizer.kind = "gain.py:Gain"
grid.regularizer.start = [1, 2]
[[stages]]
name = "second"
after = "first"
grid.regularizer.ramp = [1, 2]
"""


@pytest.fixture
def own(tmp_path):
    for name, text in (("gain.py", METHOD), ("t.csv", TABLE), ("s.toml", STUDY)):
        (tmp_path / name).write_text(text)
    return tmp_path / "s.toml"


def test_files_saved_in_mid_study_do_not_enter_it_and_are_then_announced(own, store, caplog):
    class Saving(lab.Inline):
        def submit(self, function, job):
            own.with_name("gain.py").write_text(METHOD.replace("2 *", "3 *"))
            own.with_name("t.csv").write_text(TABLE.replace("2,2,1", "2,2,0"))
            return super().submit(function, job)

    runs = lab.study(own, store, Saving()).runs
    digest = hashlib.sha256(METHOD.encode()).hexdigest()[:16]
    assert (len(runs), runs["task.table"].nunique()) == (5, 1)
    assert set(runs["regularizer.source"].dropna()) == {digest}

    assert "has changed" not in caplog.text
    text = report(store, own.parent / "report", own)[1]
    assert f"gain.py:Gain, whose text has the digest {digest}" in text
    assert f"gain.py:Gain has changed ({digest} → " in caplog.text
    assert "t.csv has changed since tiny was trained" in caplog.text
    lab.study(own, store)
    assert caplog.text.count("so its runs are trained anew") == 2


def test_another_baseline_under_one_name_sets_the_first_aside(finished, study_file, caplog):
    first, before = grokops.load_study("tiny", finished).to_dict(), aliases(finished)
    other = study_file.with_name("other.toml")
    other.write_text(study_file.read_text().replace("optimizer.lr = 0.01", "optimizer.lr = 0.02"))
    with pytest.raises(KeyboardInterrupt):
        lab.study(other, finished, lab.Inline(interrupt_after=0), paper=True)
    assert "has another baseline than this one (lr=0.02)" in caplog.text
    assert ("tiny", "champion") not in aliases(finished)
    second = lab.study(other, finished, paper=True)

    kept = grokops.load_study(study_file, finished)
    assert kept.model_name.startswith("tiny-")
    assert (kept.to_dict()["stages"], kept.winner) == (first["stages"], first["winner"])
    for name in ("tiny", other):
        assert grokops.load_study(name, finished).to_dict() == second.to_dict()
    after = aliases(finished)
    assert after[kept.model_name, "champion"]["run_id"] == before["tiny", "champion"]["run_id"]
    assert after["tiny", "champion"]["run_id"] in set(second.runs["run_id"])
    by_uri = {m["uri"]: m["run_id"] for m in list_models(Location.of(finished))["models"]}
    assert all(by_uri[entry["uri"]] == entry["run_id"] for entry in before.values())

    lab.study(study_file, finished, idle := lab.Inline(), stage="dimension")
    assert idle.jobs == 0
    assert grokops.load_study("tiny", finished).to_dict() == first


def test_an_override_that_the_file_has_come_to_equal_still_names_its_study(finished, study_file):
    short = lab.study(study_file, finished, overrides={"run.steps": 8, "seeds": [1, 2]})
    study_file.write_text(study_file.read_text().replace("steps = 300", "steps = 8"))
    assert (
        grokops.load_study(study_file, finished, overrides={"run.steps": 8}).to_dict()
        == short.to_dict()
    )
    assert (
        grokops.load_study(study_file, finished, overrides={"seeds": [1, 2]}).model_name == "tiny"
    )
    study_file.write_text(study_file.read_text().replace("steps = 8", "steps = 9"))
    with pytest.raises(grokops.InputError, match="has no study"):
        grokops.load_study(study_file, finished, overrides={"run.steps": 9})


def test_a_long_name_in_any_script(store, study_file, tmp_path, monkeypatch):
    name = "顿" * 100
    lab.study(study_file, store, paper=True, overrides={"name": name, "seeds": [1]})
    (entry,) = store_status(Location.of(store))["studies"]
    assert entry["finished"]
    monkeypatch.chdir(tmp_path)
    assert write_report(Location.of(store), entry["model_name"], {}, None)[0]["name"] == name
