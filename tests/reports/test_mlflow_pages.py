"""What is written for MLflow to show. faults/test_browser.py looks at it."""

import re
import socket

import pytest

import grokops
from grokops.api.archives import export_study
from grokops.api.mlflow_ui import arrival
from grokops.storage.location import Location
from grokops.tracking import ui
from tests import lab
from tests.lab import client_of


def listed(store, label):
    client = client_of(store)
    return client.search_runs([client.get_experiment_by_name(f"{label}-summary").experiment_id])


def test_each_trials_name_has_its_value_steps_count_speed_up_and_win(reference):
    store, study = reference
    document = study.to_dict()
    base = document["baseline"]["mean_steps"]
    expected = ["study", f"baseline {base:.0f} 2/2"]
    first = {"regularizer.start": 15} | document["stages"][0]["winner"]
    for stage in document["stages"]:
        for trial in stage["trials"]:
            (start, d_star), mean = (first | trial["params"]).values(), trial["mean_steps"]
            star = "★" * (trial["params"] == stage["winner"])
            expected.append(
                f"{star}geomdr d*={d_star} t_s={start} {mean:.0f} 2/2 {base / mean:.1f}×"
            )
    assert [run.info.run_name for run in listed(store, "tiny")] == expected


def test_a_lower_bound_is_marked_and_a_control_has_its_stages_name(store, tmp_path):
    (file := tmp_path / "s.toml").write_text(
        lab.BASE.replace("steps = 300", "steps = 20")
        + '[[stages]]\nname = "plain"\ncontrol = true\ngrid.regularizer.d_star = [0]\n'
    )
    lab.study(file, store)
    names = [run.info.run_name for run in listed(store, "tiny")]
    assert names == ["study", "baseline ≥20 0/2", "plain ≥20 0/2"]


def test_an_imported_study_has_the_same_pages(reference, store, tmp_path):
    export_study(Location.of(reference[0]), "tiny", {}, tmp_path / "a.zip", slim=False)
    printed = lab.command("import", tmp_path / "a.zip", "--store", store).stdout
    assert "viewStateShareKey" in printed
    ours, theirs = listed(store, "imported-tiny"), listed(reference[0], "tiny")
    assert [run.info.run_name for run in ours] == [run.info.run_name for run in theirs]
    page = ours[0].data.tags["mlflow.note.content"]
    assert re.findall(r"\[([\w ]+)\]\(#/\S+workflowType=machine_learning\)", page) == [
        "Compare the curves",
        "Every trial",
        "The report",
        "The champion",
    ]
    assert "12,345" in page
    assert "report/page.png" in page
    files = {file.path for file in client_of(store).list_artifacts(ours[0].info.run_id, "report")}
    assert {"report/page.png", "report/report.html"} <= files


def test_points_and_durations_follow_training_time(reference):
    store, study = reference
    client = client_of(store)
    for run_id in study.runs["run_id"]:
        result, info = grokops.load_run(run_id, store), client.get_run(run_id).info
        points = sorted(client.get_metric_history(run_id, "test/acc"), key=lambda m: m.step)
        stamps = [point.timestamp - info.start_time for point in points]
        assert stamps == pytest.approx(list(1000 * result.curve["seconds"]), abs=1)
        seconds = result.to_dict()["train_seconds"]
        assert info.end_time - info.start_time == pytest.approx(1000 * seconds, abs=1)


def test_ui_names_the_latest_study_unless_told_another(finished, study_file):
    quick, location = (
        lab.study(study_file, finished, overrides={"seeds": [2]}),
        Location.of(finished),
    )
    assert arrival(location, None, {}, 5123)["model_name"] == quick.model_name
    found = arrival(location, "tiny", {}, 5123)
    assert (found.pop("model_name"), found.pop("url")) == ("tiny", "http://127.0.0.1:5123")
    assert len(found) == 3
    for link in found.values():
        assert re.fullmatch(r"http://127.0.0.1:5123/#/\S+workflowType=machine_learning", link)


def test_a_taken_port_is_passed_over_unless_it_was_asked_for(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setattr(ui, "_USUAL_PORT", port := taken.getsockname()[1])
        assert ui.free_port(None) > port
        with pytest.raises(grokops.InputError, match="in use; choose another with --port"):
            ui.free_port(port)
