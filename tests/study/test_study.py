import shutil
from statistics import fmean, stdev

import pytest
from mlflow import MlflowClient

import grokops
from grokops.execution import scheduler
from grokops.storage.location import Location
from tests import lab


def test_values_and_winners_follow_from_the_runs(reference):
    store, result = reference
    runs, (first, second) = result.runs.set_index("run_id"), result.to_dict()["stages"]
    assert len(runs) == lab.DISTINCT_RUNS
    for stage in (first, second):
        for trial in stage["trials"]:
            mine = runs.loc[trial["run_ids"]]
            assert mine["seed"].tolist() == [1, 2]
            assert trial["value"] == fmean(mine["grok_step"].fillna(300))
        leader = min(stage["trials"], key=lambda trial: (trial["value"], -trial["grokked"]))
        assert stage["winner"] == leader["params"]
    carried = next(trial for trial in first["trials"] if trial["params"] == first["winner"])
    assert second["trials"][1]["run_ids"] == carried["run_ids"]
    assert set(runs.loc[second["trials"][0]["run_ids"], "regularizer.d_star"]) == {
        *first["winner"].values()
    }
    lab.assert_tidy(store)


def test_optuna_and_mlflow_show_each_trial(reference):
    store, result = reference
    studies = {name.split("/")[1]: trials for name, trials in lab.optuna_trials(store).items()}
    client = MlflowClient(Location.of(store).uri)
    summaries = client.search_runs([client.get_experiment_by_name("tiny-summary").experiment_id])
    for stage in result.to_dict()["stages"]:
        for trial in stage["trials"]:
            (mirrored,) = (t for t in studies[stage["name"]] if t.params == trial["params"])
            assert (mirrored.value, mirrored.user_attrs["run_ids"]) == (
                trial["value"],
                trial["run_ids"],
            )
            wanted = {"stage": stage["name"], "run_ids": " ".join(trial["run_ids"])}
            (shown,) = (run for run in summaries if wanted.items() <= run.data.tags.items())
            steps = [client.get_run(i).data.metrics.get("grok_step", 300) for i in trial["run_ids"]]
            assert shown.data.metrics["mean_steps"] == fmean(steps)
            assert shown.data.metrics["sd_steps"] == pytest.approx(stdev(steps))


def test_workers_forks_and_interruptions_change_no_weight(
    reference, store, study_file, tmp_path, monkeypatch
):
    expected = lab.contents(reference[0])
    two, lone = (shutil.copytree(store, tmp_path / name) for name in ("two", "lone"))

    grokops.run_study(study_file, two, workers=2)
    assert lab.contents(two) == expected

    forked = grokops.load_run(
        reference[1].to_dict()["stages"][0]["trials"][0]["run_ids"][0], reference[0]
    )
    assert (
        MlflowClient(Location.of(reference[0]).uri).get_run(forked.run_id).data.tags["forked_from"]
    )
    lab.run(forked.spec, lone)
    assert lab.contents(lone) == {forked.spec_hash: expected[forked.spec_hash]}

    monkeypatch.setattr(scheduler, "SEGMENT_SECONDS", 0)
    for jobs in (1, 4, 9, 20):
        with pytest.raises(KeyboardInterrupt):
            lab.study(study_file, store, lab.Inline(interrupt_after=jobs))
        lab.assert_tidy(store)
    resumed = lab.study(study_file, store)
    assert lab.contents(store) == expected
    assert lab.without_ids(resumed.to_dict()) == lab.without_ids(reference[1].to_dict())
    lab.assert_tidy(store)


def test_no_prefix_is_trained_twice_and_a_second_go_trains_nothing(store, study_file):
    first, second = lab.Inline(), lab.Inline()
    runs = lab.study(study_file, store, first).runs
    assert first.steps == (runs["steps"] - runs["regularizer.start"].fillna(0)).sum()
    before = lab.sql(store / "mlflow.db", "SELECT * FROM metrics")
    lab.study(study_file, store, second)
    assert second.jobs == 0
    assert lab.sql(store / "mlflow.db", "SELECT * FROM metrics") == before


@pytest.mark.parametrize(
    ("old", "new", "added"),
    [("start = [5, 15]", "start = [5, 15, 7]", 2), ("seeds = [1, 2]", "seeds = [1, 2, 3]", None)],
)
def test_an_edited_study_trains_only_what_is_missing(finished, study_file, old, new, added):
    before = lab.contents(finished)
    study_file.write_text(study_file.read_text().replace(old, new))
    result = lab.study(study_file, finished, executor := lab.Inline())
    fresh = result.runs[~result.runs["spec_hash"].isin(before)]
    assert before.items() <= lab.contents(finished).items()
    assert len(fresh) == added if added else len(fresh) >= 4
    assert 0 < executor.steps <= fresh["steps"].sum()
    lab.assert_tidy(finished)


def test_a_budget_can_be_lowered_and_raised(reference, store, study_file):
    short = lab.study(study_file, store, overrides={"run.steps": 8})
    assert short.winner is None
    assert short.model_name.startswith("tiny-")
    stage = short.to_dict()["stages"][0]
    assert (stage["winner"], [trial["value"] for trial in stage["trials"]]) == (None, [8, 8])
    assert stage["carried"] == {"regularizer.d_star": 2}  # a tie in accuracy goes to grid order
    lab.study(study_file, store)
    assert lab.contents(reference[0]).items() <= lab.contents(store).items()
    again = lab.study(study_file, store, executor := lab.Inline(), overrides={"run.steps": 8})
    assert (executor.jobs, set(again.runs["steps"]), set(again.runs["status"])) == (
        0,
        {8},
        {"censored"},
    )
    lab.assert_tidy(store)


def test_stage_paper_and_confirm(store, study_file):
    def names(**options):
        document = lab.study(study_file, store, **options).to_dict()
        return [stage["name"] for stage in document["stages"]], document

    stages, document = names(paper=True)
    assert stages == ["paper"]
    assert document["winner"]["regularizer.d_star"] == 8
    assert names(stage="dimension")[0] == ["dimension"]
    stages, document = names(stage="start", confirm=True)
    assert stages == ["dimension", "start"]
    (confirmed,) = document["confirm"]["stages"]
    assert confirmed["seeds"] == document["confirm"]["baseline"]["seeds"] == [4, 5]
    assert confirmed["params"] == document["stages"][1]["winner"]
    names(stage="dimension")
    remembered = grokops.load_study("tiny", store).to_dict()
    assert [stage["name"] for stage in remembered["stages"]] == ["dimension", "start", "paper"]
    assert remembered["confirm"]["stages"] == [confirmed]
    assert remembered["finished"]
    (papers,) = names(paper=True, confirm=True)[1]["confirm"]["stages"]
    assert grokops.load_study("tiny", store).to_dict()["confirm"]["stages"] == [confirmed, papers]


def test_controls_pairs_own_seeds_and_divergence(store, study_file):
    study_file.write_text(
        lab.BASE
        + """
        [[stages]]
        name = "rate"
        seeds = [2]
        paired = true
        set.regularizer = { start = 15, lambda_max = 0.1 }
        grid.optimizer.lr = [1e6, 1e-5]
        [[stages]]
        name = "control"
        control = true
        """
    )
    result = lab.study(study_file, store)
    diverged, slow = result.to_dict()["stages"][0]["trials"]
    assert (diverged["state"], diverged["value"], diverged["grokked"]) == ("COMPLETE", 300, 0)
    assert grokops.load_run(diverged["run_ids"][0], store).status == "diverged"
    plain = grokops.load_run(slow["paired"]["run_ids"][0], store).spec
    assert (plain.regularizer, plain.optimizer.lr, plain.seed) == (None, 1e-5, 2)
    assert result.to_dict()["stages"][1]["trials"][0]["value"] < slow["value"]
    assert result.winner is None


def test_a_study_selects_on_validation_and_reports_the_test_set(store, study_file):
    result = lab.study(study_file, store, overrides={"run.task.validation_fraction": 0.5})
    runs = result.runs.set_index("run_id")
    for trial in result.to_dict()["stages"][0]["trials"]:
        assert trial["value"] == fmean(runs.loc[trial["run_ids"], "validation_step"].fillna(300))
        assert trial["mean_steps"] == fmean(runs.loc[trial["run_ids"], "grok_step"].fillna(300))
    later = runs[["grok_step", "validation_step"]].fillna(300).max(axis=1)
    assert runs["steps"].tolist() == (later + 40).clip(upper=300).tolist()


def test_tpe_proposes_the_same_whatever_the_workers_or_interruptions(store, study_file, tmp_path):
    ranges = """
        [[stages]]
        name = "search"
        seeds = [1]
        trials = 7
        batch = 3
        set.regularizer = { start = 5, ramp = 5 }
        ranges.regularizer.lambda_max = { low = 0.01, high = 10, log = true }
        ranges.regularizer.d_star = { low = 0, high = 12 }
        ranges.regularizer.ramp_shape = ["linear", "cosine"]
        """
    study_file.write_text(lab.BASE + ranges)
    other = shutil.copytree(store, tmp_path / "other")
    whole = grokops.run_study(study_file, other, executor=lab.Inline(), workers=3).to_dict()
    with pytest.raises(KeyboardInterrupt):
        lab.study(study_file, store, lab.Inline(interrupt_after=5))
    assert lab.without_ids(lab.study(study_file, store).to_dict()) == lab.without_ids(whole)
    points = [trial["params"] for trial in whole["stages"][0]["trials"]]
    assert len({str(point) for point in points}) == 7
    assert all(type(point["regularizer.d_star"]) is int for point in points)
    assert [len(trials) for trials in lab.optuna_trials(store).values()] == [7]


def test_a_study_in_batches_matches_one_run_at_a_time(store, study_file, tmp_path, monkeypatch):
    options = {"engine": "torch", "stage": "dimension", "overrides": {"run.steps": 20}}
    alone = lab.study(
        study_file, shutil.copytree(store, tmp_path / "alone"), one := lab.Inline(), **options
    )
    monkeypatch.setattr(scheduler.Scheduler, "batched", True)
    together = lab.study(study_file, store, many := lab.Inline(), **options)
    assert many.steps == one.steps
    assert many.jobs < one.jobs
    assert together.curves["train/loss"].tolist() == pytest.approx(
        alone.curves["train/loss"].tolist(), rel=1e-3
    )


def test_a_smaller_budget_counts_only_its_own_seconds(store):
    whole, part = (lab.run(lab.tiny(steps=steps), store) for steps in (40, 20))
    seconds = whole.curve.set_index("step")["seconds"]
    assert part.to_dict()["train_seconds"] == seconds[20] < whole.to_dict()["train_seconds"]


def test_a_regulariser_that_starts_too_late_is_announced(store, caplog):
    lab.run(lab.tiny(steps=10, regularizer=lab.GEOMDR), store)
    assert "never acts" in caplog.text
