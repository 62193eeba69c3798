"""Every arm has one name and one colour, and MLflow shows it under those."""

import re
import tomllib

import pytest

from grokops.api.archives import export_study, import_studies
from grokops.api.mlflow_ui import arrival
from grokops.api.removing import remove
from grokops.specs.run import RunSpec
from grokops.storage.files import FolderArtifacts, replace_files
from grokops.storage.location import Location
from grokops.study.planner import Planner
from grokops.study.request import StudyRequest
from grokops.tracking.naming import configuration_label
from tests import lab

NOTE = "mlflow.note.content"
PAIRED = """
[[stages]]
name = "width"
paired = true
set.regularizer = { d_star = 4, lambda_max = 0.1, start = 15, ramp = 10 }
grid.model.width = [8, 16]
"""


def arms_of(stages):
    (request,) = StudyRequest.each(tomllib.loads(lab.BASE + stages), None, [], False, False, False)
    state = Planner(request).study_state(lambda _: None)
    return list(dict.fromkeys(state.arm(trial) for _, trial in state.groups()))


def runs_in(store, experiment, query=""):
    client = lab.client_of(store)
    return client.search_runs([client.get_experiment_by_name(experiment).experiment_id], query)


def charted(store, experiment="transformer-squares", label="tiny"):
    return runs_in(store, experiment, f"tags.`mlflow.grokops.charted.{label}` = 'true'")


@pytest.mark.parametrize(
    ("stages", "names"),
    [
        (PAIRED, ["baseline width=16", "geomdr width=8", "baseline width=8", "geomdr width=16"]),
        (
            lab.RIVALS,
            ["baseline", "Tuned weight decay=0.3", "Tuned weight decay=1", "geomdr", "shrinkage"],
        ),
        (
            '[[stages]]\nname = "a"\ngrid.optimizer.lr = [0.01, 0.020001, 0.020002]',
            ["baseline", "lr=0.02", "lr=0.02 (2)"],
        ),
    ],
)
def test_an_arm_is_named_by_its_stage_or_by_what_differs(stages, names):
    assert [arm.name for arm in arms_of(stages)] == names


def test_no_two_of_many_arms_share_a_name_or_a_colour():
    grid = f"grid.regularizer = {{ start = {[*range(10)]}, ramp = {[*range(6)]} }}"
    arms = arms_of(f'[[stages]]\nname = "a"\n{grid}')
    assert len({arm.name for arm in arms}) == len({arm.colour for arm in arms}) == 61


def test_a_label_names_a_tables_file_and_not_its_digest(tmp_path):
    rows = "".join(f"{a},{b},{(a + b) % 5}\n" for a in range(5) for b in range(5))
    (table := tmp_path / "sums.csv").write_text(f"a,b,result\n{rows}")
    label = configuration_label(RunSpec(task={"name": "table", "path": str(table)}))
    assert "sums.csv" in label
    assert not re.search("[0-9a-f]{8}", label)


def test_rivals_are_told_apart_in_mlflow(store, tmp_path, caplog):
    (file := tmp_path / "s.toml").write_text(lab.BASE + lab.RIVALS)
    caplog.set_level("INFO", "grokops")
    overrides = {"seeds": [1], "run.grok.tail": 0}
    result = lab.study(file, store, overrides=overrides)
    assert f": {result.comparison_url}\n" in caplog.text  # as it was printed at the start
    label, methods = result.model_name, ["Tuned weight decay", "baseline", "geomdr", "shrinkage"]
    shown = {run.data.tags["arm"]: run for run in charted(store, label=label)}
    assert sorted(run.info.run_name for run in shown.values()) == [f"{m} seed=1" for m in methods]
    assert len({run.data.tags["mlflow.runColor"] for run in shown.values()}) == 4

    rows = [row for row in runs_in(store, f"{label}-summary") if "run_ids" in row.data.tags]
    assert [row.data.tags["arm"] for row in rows if "★" in row.info.run_name] == methods[:1]
    for method, run in shown.items():
        (row,) = (row.data.tags for row in rows if row.data.tags["run_ids"] == run.info.run_id)
        assert (row["arm"], row["mlflow.runColor"]) == (method, run.data.tags["mlflow.runColor"])
        assert f"/runs/{run.info.run_id}/model-metrics" in row[NOTE]
        assert f"grokked at step {run.data.metrics['grok_step']:.0f} and" in run.data.tags[NOTE]
    client = lab.client_of(store)
    for version in client.search_model_versions():
        method = client.get_run(version.run_id).data.tags["arm"]
        assert version.tags["arm"] == method
        assert f"mod 11: {method}" in version.description
    assert client.get_experiment_by_name("transformer-squares").tags[NOTE].startswith(f"{label}: ")


def test_a_trials_name_and_tag_both_count_the_test_set(store, tmp_path):
    stage = '[[stages]]\nname = "a"\nset.optimizer.weight_decay = 0\n'
    (file := tmp_path / "s.toml").write_text(lab.BASE.replace("[1, 2]", "[1]") + stage)
    overrides = {"run.task.validation_fraction": 0.5, "run.steps": 20, "run.grok.threshold": 0.7}
    result = lab.study(file, store, overrides=overrides)
    runs = result.runs.set_index("run_id")
    row = runs_in(store, f"{result.model_name}-summary")[1]
    on_test, on_validation = runs.loc[
        row.data.tags["run_ids"], ["grok_step", "validation_step"]
    ].notna()
    assert on_test != on_validation
    assert row.data.tags["k/n"] == row.info.run_name.split()[-1] == f"{on_test:d}/1"


def test_baselines_advance_beside_the_first_stage(store, study_file):
    with pytest.raises(KeyboardInterrupt):
        lab.study(study_file, store, lab.Inline(interrupt_after=4))
    status = {run.info.run_name: run.data.tags["status"] for run in charted(store)}
    assert status["baseline seed=1"] == "grokked"
    assert 2 <= len(status) < 6  # the first stage and the baselines have six runs


def test_an_imported_run_that_a_race_dropped_is_no_failure(store, tmp_path, monkeypatch):
    monkeypatch.setattr("grokops.study.work_queue.RACE_STEPS", 20)
    stage = '[[stages]]\nname = "a"\ngrid.optimizer.lr = [0.01, 1e-6]\n'
    (file := tmp_path / "s.toml").write_text(lab.BASE.replace("[1, 2]", "[1]") + stage)
    lab.study(file, store, race=True)
    export_study(Location.of(store), "tiny", {}, tmp_path / "a.zip", slim=True)
    import_studies(Location.of(store), [tmp_path / "a.zip"], adopt=False)
    (run,) = runs_in(store, "imported-transformer-squares", "tags.status = 'unfinished'")
    assert run.info.status == "FINISHED"
    assert "was dropped by a race" in run.data.tags[NOTE]
    assert "left out checkpoints: it has none" in run.data.tags[NOTE]


def test_settings_share_a_page_that_goes_with_them(store, tmp_path):
    across = "[across.a]\nsteps = 10\n[across.b]\nsteps = 20\n"
    stage = '[[stages]]\nname = "decay"\nset.optimizer.weight_decay = 1\n'
    (file := tmp_path / "s.toml").write_text(lab.BASE.replace("[1, 2]", "[1]") + across + stage)
    lab.study(file, store)
    (page,), location = runs_in(store, "tiny (joint)-summary"), Location.of(store)
    assert page.info.run_id in arrival(location, "tiny", {}, 5123)["page_url"]
    for setting in "ab":
        own = runs_in(store, f"tiny-{setting}-summary")[0]
        assert own.info.run_id in page.data.tags[NOTE]
        assert page.info.run_id in own.data.tags[NOTE]
    remove(location, "tiny", {}, yes=True)
    assert not [e for e in lab.client_of(store).search_experiments() if "summary" in e.name]


def test_a_new_report_leaves_no_old_figure(tmp_path):
    files = FolderArtifacts(tmp_path)
    replace_files(files, "report", dict.fromkeys(["figures/a.png", "page.png", "mine.txt"], b"x"))
    replace_files(files, "report", {"figures/b.png": b"x"})
    assert sorted(path.name for path in tmp_path.rglob("*.*")) == ["b.png", "mine.txt"]
