"""A study compares like with like, and says so where it cannot."""

import tomllib

import pytest
import torch

import grokops
from grokops.api.archives import export_study, import_studies
from grokops.specs.files import resolve_run
from grokops.storage.location import Location
from grokops.tracking.naming import trial_label
from tests import lab
from tests.reports.test_reports import report

FLAKY = """
import grokops
from pathlib import Path

class Flaky(grokops.GradientTransform):
    gain: int | float = 1

    def transform(self, weight, grad, state):
        assert self.gain == 1 or Path(__file__).with_suffix(".mended").exists()
        return self.gain * grad
"""


def tiny_study(*stages, **changes):
    return tomllib.loads(lab.BASE) | {"stages": list(stages)} | changes


def test_a_failed_trial_holds_up_what_depends_on_it_also_in_an_archive(store, tmp_path):
    (tmp_path / "flaky.py").write_text(FLAKY)
    method = {"kind": f"{tmp_path}/flaky.py:Flaky"}
    study = tiny_study(
        {
            "name": "a",
            "set": {"regularizer": method},
            "grid": {"regularizer.params.gain": [1, 1.5]},
        },
        {"name": "b", "after": "a", "grid": {"regularizer.start": [5]}},
        seeds=[1],
        confirm={"stages": ["a"], "seeds": [4]},
    )
    held = lab.study(study, store, confirm=True).to_dict()
    assert [trial["state"] for trial in held["stages"][0]["trials"]] == ["COMPLETE", "FAIL"]
    assert (held["stages"][1]["trials"], held["confirm"]["stages"]) == ([], [])
    assert not held["finished"]
    text = report(store, tmp_path / "report")[1]
    assert "holds up stage b and the confirmation. Run the same command" in text

    export_study(Location.of(store), "tiny", {}, tmp_path / "a.zip", slim=False)
    imports = [import_studies(Location.of(store), [tmp_path / "a.zip"], False) for _ in "12"]
    assert imports[1]["studies"][0]["changed"] == 0
    arrived = grokops.load_study("imported-tiny", store).to_dict()
    assert arrived["winner"] == held["winner"] | {"regularizer.kind": "flaky.py:Flaky"}
    assert lab.without_ids(arrived["stages"]) == lab.without_ids(held["stages"])
    assert lab.without_ids(arrived["confirm"]) == lab.without_ids(held["confirm"])
    assert not arrived["finished"]
    assert arrived["winner"]["regularizer.params.gain"] == 1

    (tmp_path / "flaky.mended").touch()
    assert lab.study(study, store, confirm=True).to_dict()["finished"]


def test_confirmation_seeds_that_tuning_comes_to_use_are_not_fresh(store, study_file, tmp_path):
    lab.study(study_file, store, paper=True, confirm=True)
    study_file.write_text(study_file.read_text().replace("seeds = [1, 2]", "seeds = [1, 2, 4]"))
    lab.study(study_file, store, paper=True)
    confirm = grokops.load_study("tiny", store).to_dict()["confirm"]
    assert confirm["baseline"]["seeds"] == confirm["stages"][0]["seeds"] == [5]
    assert "The stages now use the seeds" in report(store, tmp_path)[1]


def test_a_rival_at_a_default_value_is_not_called_the_baseline():
    baseline, rival = (resolve_run({}, {"optimizer.weight_decay": decay}) for decay in (1, 0.1))
    assert trial_label(rival, baseline) == "weight_decay=0.1"
    assert trial_label(baseline, baseline) == "baseline"


def test_a_stored_trial_on_another_task_has_no_speed_up_and_a_slow_winner_gets_a_remark(
    store, tmp_path, monkeypatch
):
    study = tiny_study(
        {"name": "data", "control": True, "grid": {"task.train_fraction": [0.8, 0.9]}},
        {"name": "slow", "grid": {"optimizer.lr": [0.004, 0.003]}},
        seeds=[1],
    )
    with monkeypatch.context() as earlier_version:  # which accepted such a study
        earlier_version.setattr("grokops.specs.files._check_task", lambda *_: None)
        lab.study(study, store)
    stages = grokops.load_study("tiny", store).to_dict()["stages"]
    data, slow = (stage["trials"] for stage in stages)
    assert (data[0]["speed_up"]["value"], data[1]["speed_up"]) == (1, None)
    assert slow[0]["speed_up"]["value"] < 1
    text = report(store, tmp_path)[1]
    assert "compares methods on several tasks" in text
    assert "the baseline's mean is lower" in text


def test_a_survey_has_no_baseline_winner_or_advice(store, tmp_path):
    stage = {"name": "map", "survey": True, "grid": {"optimizer.lr": [0.02, 0.03]}}
    result = lab.study(tiny_study(stage, seeds=[1]), store, race=True)
    document = result.to_dict()
    assert sorted(result.runs["optimizer.lr"]) == [0.02, 0.03]
    assert (document["baseline"], document["winner"], document["finished"]) == (None, None, True)
    assert [trial["state"] for trial in document["stages"][0]["trials"]] == ["COMPLETE"] * 2
    text = report(store, tmp_path)[1]
    assert "edge" not in text
    assert "(winner)" not in text


def test_the_final_accuracy_is_that_of_the_last_step(store):
    between, on = (lab.run(lab.tiny(steps=19, eval_every=n), store).to_dict() for n in (100, 19))
    assert between["train_accuracy"] == on["train_accuracy"] > 0.3
    assert between["test_accuracy"] == on["test_accuracy"]


@pytest.mark.parametrize("budget", [20, 25])
def test_weights_beyond_the_budget_are_announced_and_end_gives_its_own(store, budget, caplog):
    alone = lab.run(lab.tiny(steps=budget), store).model().state_dict()
    lab.run(lab.tiny(steps=40), store)
    short = lab.run(lab.tiny(steps=budget), store)
    assert (short.checkpoints["end"], short.checkpoints["last"]) == (budget, 40)
    assert all(torch.equal(w, alone[name]) for name, w in short.model("end").state_dict().items())
    assert "beyond" not in caplog.text
    short.model()
    assert f"step 40, beyond this run's end at step {budget}" in caplog.text
