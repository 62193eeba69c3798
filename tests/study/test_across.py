"""A study with `[across]` is one study for each setting, and one table for all of them."""

import shutil
import tomllib

import numpy as np
import pytest
from scipy import stats

import grokops
from grokops.api.archives import export_study, import_studies
from grokops.api.removing import remove
from grokops.api.reporting import write_report
from grokops.errors import InputError
from grokops.specs import files
from grokops.specs.overrides import parse_overrides
from grokops.storage.location import Location
from grokops.study.publishing import Publisher
from grokops.study.request import StudyRequest
from tests import lab

STUDY = f"""
reference = "rate"
{lab.BASE.replace("seeds = [1, 2]", "seeds = [1]").replace("tail = 40", "tail = 0")}
[across.narrow]
[across.wide]
model.width = 24
steps = 250

[[stages]]
name = "rate"
label = "Tuned rate & 100% β_2"
grid.optimizer.lr = [0.01]
across.wide.grid.optimizer.lr = [0.02]

[[stages]]
name = "quick"
set.optimizer.lr = 0.03

[[stages]]
name = "stuck"
steps = 30
set.optimizer.lr = 1e-6

[confirm]
stages = ["rate", "quick", "stuck"]
seeds = [4, 5, 6]
"""


def requests(*words, text=STUDY):
    found = StudyRequest.each(tomllib.loads(text), parse_overrides(words))
    return {request.setting.name: request for request in found}


@pytest.fixture(scope="module")
def without_registry():
    """Registering a model takes seconds, and these tests need none."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Publisher, "unregistered", lambda *_: iter(()))
        patch.setattr(Publisher, "set_aliases", lambda *_: None)
        yield


@pytest.fixture(scope="module")
def trained(empty_store, tmp_path_factory, without_registry):
    store = shutil.copytree(empty_store, tmp_path_factory.mktemp("across") / "store")
    return store, lab.study(tomllib.loads(STUDY), store, confirm=True)


def test_each_setting_is_a_study_of_its_own():
    narrow, wide = requests().values()
    assert (narrow.label, wide.label) == ("tiny-narrow", "tiny-wide")
    assert [r.study.run["model"]["width"] for r in (narrow, wide)] == [16, 24]
    assert [r.study.stages[0].grid["optimizer.lr"] for r in (narrow, wide)] == [[0.01], [0.02]]


def test_a_setting_replaces_what_a_stage_does_with_a_key():
    text = STUDY.replace(
        "set.optimizer.lr = 0.03",
        """trials = 2
        ranges.optimizer.lr = { low = 0.01, high = 0.1, log = true }
        across.narrow.ranges."optimizer.lr" = { low = 0.2, high = 0.3 }
        across.wide.set.optimizer.lr = 0.5""",
    )
    found = requests("stages.quick.across.narrow.ranges.optimizer.lr.high=0.4", text=text)
    narrow, wide = (request.study.stages[1] for request in found.values())
    assert narrow.ranges == {"optimizer.lr": {"low": 0.2, "high": 0.4}}
    assert (wide.set, wide.ranges, wide.trials) == ({"optimizer.lr": 0.5}, {}, None)


def test_overrides_reach_all_settings_or_one_and_rename_only_those():
    assert [r.study.run["steps"] for r in requests("run.steps=50").values()] == [50, 50]
    narrow, wide = requests("across.wide.steps=50", "reference=quick").values()
    assert (narrow.label, wide.study.run["steps"]) == ("tiny-narrow", 50)
    assert wide.label.startswith("tiny-wide-")
    assert list(requests("across.narrow=none", "across.add.task.name=add")) == ["wide", "add"]


@pytest.mark.parametrize(
    ("words", "part"),
    [
        ('stages.quick.grid.task.name=["squares","add"]', r"task\.name differs.*\[across\]"),
        ("stages.quick.set.task.train_fraction=0.5", r"task\.train_fraction differs"),
        ("stages.quick.across.wdie.steps=5", "no such setting; it has narrow, wide"),
        ("across.wide.model.wdth=5", "setting 'wide': run.model.wdth"),
        ("across.narrow=none across.wide=none", "at least one setting"),
        ("across.a/b.steps=5", "'a/b'"),
        ("run.steps=50 run.model.width=8", "'narrow' and 'wide' have the same baseline"),
        ("reference=rat", r"must be a stage that \[confirm\] names"),
        ("stages.quick.label=stuck", "another stage is shown as this"),
    ],
)
def test_a_bad_study_is_refused(words, part):
    with pytest.raises(InputError, match=part):
        requests(*words.split())


def test_the_ranking_is_the_geometric_mean_with_a_jackknife_over_seeds(trained):
    _, result = trained
    runs = result.runs

    def fresh_steps(stage):  # (seed, setting)
        chosen = runs[runs["stages"].str.contains(f"confirm {stage}")]
        return chosen.pivot(index="seed", columns="setting", values="grok_step").to_numpy(float)

    above, below = fresh_steps("rate"), fresh_steps("quick")
    value = stats.gmean(above.mean(0) / below.mean(0))
    left_out = [
        stats.gmean(np.delete(above, i, 0).mean(0) / np.delete(below, i, 0).mean(0))
        for i in range(3)
    ]
    pseudo_values = 3 * np.log(value) - 2 * np.log(left_out)
    interval = np.exp(stats.t.interval(0.95, 2, np.log(value), stats.sem(pseudo_values)))
    ranking = {entry["stage"]: entry for entry in result.to_dict()["ranking"]}
    assert list(ranking) == (["quick", "rate"] if value > 1 else ["rate", "quick"]) + ["stuck"]
    found = ranking["quick"]["speed_up"]
    assert [found["value"], *found["interval"]] == pytest.approx([value, *interval])
    assert (found["bound"], ranking["stuck"]["speed_up"]["bound"]) == (None, "upper")
    alone = result.across["wide"].to_dict()["ranking"]
    assert {e["stage"]: e["speed_up"] for e in alone}["quick"] == ranking["quick"]["across"]["wide"]


def test_the_store_alone_gives_the_same_results_and_notes_a_missing_setting(trained):
    store, result = trained
    assert grokops.load_study("tiny", store).to_dict() == result.to_dict()
    grown = grokops.load_study(tomllib.loads(STUDY + "[across.add]\ntask.name = 'add'"), store)
    document = grown.to_dict()
    assert (document["across"]["add"], document["finished"]) == (None, False)
    assert [entry["speed_up"] for entry in document["ranking"]] == [None] * 3


def test_any_studies_give_the_table_with_a_row_for_what_never_grokked(trained, tmp_path):
    location = Location.of(trained[0])
    document, _ = write_report(
        location, "tiny-narrow", {"reference": None}, tmp_path, ["tiny-wide"]
    )
    table = (tmp_path / "tables.tex").read_text()
    assert r"Method & tiny-narrow & tiny-wide & Speed-up & Verdict \\" in table
    assert r"stuck & $\geq$ 30 (0/1$\dagger$) & $\geq$ 30 (0/1$\dagger$) & $\leq$" in table
    assert r"Tuned rate \& 100\% $\beta$\_2 & " in table
    # Against the baseline, each setting's figures are those of its own report.
    quick = next(entry for entry in document["ranking"] if entry["stage"] == "quick")
    own = document["across"]["tiny-wide"]["confirm"]["stages"][1]["speed_up"]
    assert quick["across"]["tiny-wide"]["interval"] == pytest.approx(own["interval"])
    with pytest.raises(InputError, match="tiny-wide is named twice"):
        write_report(location, "tiny", {}, tmp_path, ["tiny-wide"])


def test_the_name_of_the_whole_finds_its_runs_and_its_own_settings(trained, monkeypatch):
    store, result = trained
    name = result.to_dict()["name"]
    assert set(grokops.runs(store, {"studies": name})["run_id"]) == set(result.runs["run_id"])
    with pytest.raises(grokops.InputError, match="no study 'misspelt'"):
        grokops.runs(store, {"studies": "misspelt"})
    # The store's study has the name of a bundled one, as a user's copy may.
    monkeypatch.setattr(files, "bundled", lambda _: {name: lab.ROOT / "studies/league.toml"})
    found = grokops.load_study(name, store, overrides={"name": name})
    assert found.to_dict()["across"].keys() == result.to_dict()["across"].keys()


def test_removing_a_study_names_all_its_settings(trained):
    store, result = trained
    name, settings = result.to_dict()["name"], result.to_dict()["across"].values()
    plan = remove(Location.of(store), name, {}, yes=False)
    assert plan["studies"] == [setting["model_name"] for setting in settings]


def test_the_settings_travel_as_archives_and_join_up_again(trained, store, tmp_path):
    source, result = trained
    export_study(Location.of(source), "tiny", {}, tmp_path / "t.zip", False, minimal=True)
    archives = [tmp_path / "t-narrow.zip", tmp_path / "t-wide.zip"]
    import_studies(Location.of(store), archives, adopt=False)
    arrived = grokops.load_study("imported-tiny", store).to_dict()
    assert arrived["ranking"] == result.to_dict()["ranking"]
