import json
import shutil
import zipfile

import pytest

import grokops
from grokops.api.archives import export_study, import_studies
from grokops.api.status import list_models
from grokops.execution import scheduler
from grokops.specs import limits
from grokops.storage.location import Location
from grokops.study.record import stored_records
from grokops.tracking.opening import reading
from tests import lab


def export(store, path, slim=False):
    export_study(Location.of(store), "tiny", {}, path, slim)
    return path


def import_(store, path, adopt=False):
    return import_studies(Location.of(store), [path], adopt)["studies"][0]


@pytest.fixture
def archive(reference, tmp_path):
    return export(reference[0], tmp_path / "tiny.zip")


def test_a_study_arrives_whole_and_a_second_import_changes_nothing(reference, archive, store):
    assert import_(store, archive)["changed"] == lab.DISTINCT_RUNS
    there, here = reference[1], grokops.load_study("imported-tiny", store)
    assert lab.without_ids(here.to_dict()) == lab.without_ids(there.to_dict())
    assert here.curves.drop(columns="run_id").equals(there.curves.drop(columns="run_id"))
    models = list_models(Location.of(store))["models"]
    assert {entry["name"] for entry in models} == {"imported-tiny"}
    assert sum(m["step"] == m["grok_step"] for m in models) == there.runs["grok_step"].count()
    ours, theirs = (
        {
            alias: (v["seed"], v["step"], v["test_accuracy"])
            for (_, alias), v in lab.aliases(s).items()
        }
        for s in (store, reference[0])
    )
    assert ours == theirs
    assert ours.keys() == {"champion", "stable", "baseline"}
    assert sum(map(len, lab.optuna_trials(store).values())) == 4

    def dump():
        tables = ("runs", "metrics", "tags", "params", "model_versions")
        files = {path: path.stat().st_mtime_ns for path in store.glob("artifacts/**/*")}
        return files, [lab.sql(store / "mlflow.db", f"SELECT * FROM {name}") for name in tables]

    before = dump()
    assert import_(store, archive)["changed"] == 0
    assert dump() == before


def test_imported_runs_are_not_reused(archive, store, study_file):
    import_(store, archive)
    own, imported = lab.study(study_file, store), grokops.load_study("imported-tiny", store)
    assert set(own.runs["run_id"]).isdisjoint(imported.runs["run_id"])
    import_(store, archive, adopt=True)
    assert lab.study(study_file, store).to_dict() == own.to_dict()  # a local run wins


def test_an_unfinished_study_goes_on_where_it_is_adopted(
    reference, store, study_file, tmp_path, monkeypatch
):
    monkeypatch.setattr(scheduler, "SEGMENT_SECONDS", 0)
    there = shutil.copytree(store, tmp_path / "there")
    with pytest.raises(KeyboardInterrupt):
        lab.study(study_file, there, first := lab.Inline(interrupt_after=14))
    import_(store, export(there, tmp_path / "half.zip"), adopt=True)
    result = lab.study(study_file, store, second := lab.Inline())
    assert lab.without_ids(result.to_dict()) == lab.without_ids(reference[1].to_dict())
    assert result.curves.drop(columns=["run_id", "seconds"]).equals(
        reference[1].curves.drop(columns=["run_id", "seconds"])
    )
    assert second.steps <= result.runs["steps"].sum() - first.steps
    lab.assert_tidy(store)


def test_a_slim_archive_has_weights_for_winners_and_baselines_only(
    reference, store, tmp_path, caplog
):
    caplog.set_level("INFO", "grokops")
    done = import_(store, export(reference[0], tmp_path / "slim.zip", slim=True))
    models = list_models(Location.of(store))["models"]
    assert sum(entry["step"] == entry["grok_step"] for entry in models) == 4
    assert done["without_weights"] == reference[1].runs["grok_step"].count() - 4
    assert "get no model version" in caplog.text


def test_a_study_warns_once_of_adopted_runs_without_weights(
    reference, store, study_file, tmp_path, caplog
):
    done = import_(store, export(reference[0], tmp_path / "slim.zip", slim=True), adopt=True)
    caplog.clear()
    lab.study(study_file, store, lab.Inline())
    (warning,) = [r.message for r in caplog.records if "No model version" in r.message]
    assert warning.count("seed=") == 3
    assert warning.endswith(f"and {done['without_weights'] - 3} more.")


def test_a_slim_archive_of_an_unfinished_study_keeps_whatever_could_win(
    store, study_file, tmp_path
):
    there = shutil.copytree(store, tmp_path / "there")
    with pytest.raises(KeyboardInterrupt):
        lab.study(study_file, there, lab.Inline(interrupt_after=4))
    first = grokops.load_study("tiny", there).to_dict()["stages"][0]
    assert first["winner"] is None
    assert first["trials"][0]["grokked"]
    assert import_(store, export(there, tmp_path / "half.zip", slim=True))["without_weights"] == 0


def repack(path, change):
    with zipfile.ZipFile(path) as file:
        members = {name: file.read(name) for name in file.namelist()}
    change(members, next(name for name in reversed(members) if name.endswith("run.safetensors")))
    with zipfile.ZipFile(path, "w") as file:
        for name, data in members.items():
            file.writestr(name, data)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m, last: m.pop(last), "missing"),
        (lambda m, last: m.update({last: m[last][:-1] + b"\x55"}), "checksum"),
        (lambda m, last: m.update({"../outside": b""}), r"\.\./outside"),
        (lambda m, last: m.update({"/absolute": b""}), "/absolute"),
        (
            lambda m, last: m.update(
                {"study.json": m["study.json"].replace(b'"label":"', b'"label":"../')}
            ),
            "label",
        ),
        (lambda m, last: m.update({"manifest.json": json.dumps({"format": 3})}), "has format 3"),
    ],
)
def test_a_bad_archive_is_refused_before_a_store_is_touched(archive, tmp_path, change, message):
    repack(archive, change)
    with pytest.raises(grokops.InputError, match=message):
        import_(tmp_path / "new", archive)
    assert not (tmp_path / "new").exists()


def test_a_cut_or_oversized_archive_is_refused(archive, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ARCHIVE_BYTES", 1000)
    with pytest.raises(grokops.InputError, match="limit"):
        import_(tmp_path / "new", archive)
    archive.write_bytes(archive.read_bytes()[:-500])
    with pytest.raises(grokops.InputError, match="damaged"):
        import_(tmp_path / "new", archive)


@pytest.mark.parametrize("adopt", [True, False])
def test_a_study_names_the_commands_behind_the_runs_it_adopted(archive, store, study_file, adopt):
    import_(store, archive, adopt)
    lab.study(study_file, store, paper=True)
    with reading(Location.of(store)) as opened:
        calls = stored_records(opened)["tiny"].invocations
    assert ["--paper" in call.command for call in calls] == ([False, True] if adopt else [True])


def test_an_adopted_study_keeps_the_stages_that_the_next_command_leaves_out(
    archive, reference, store, study_file
):
    import_(store, archive, adopt=True)
    lab.study(study_file, store, lab.Inline(), paper=True)
    with reading(Location.of(reference[0])) as there, reading(Location.of(store)) as here:
        before, after = (stored_records(opened)["tiny"] for opened in (there, here))
    assert after.trials == before.trials | {"paper": after.trials["paper"]}


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def test_a_folder_has_an_archives_members_and_a_finished_run_is_written_once(
    finished, study_file, store, tmp_path
):
    folder = tmp_path / "published"
    export(finished, f"{folder}/")
    with zipfile.ZipFile(export(finished, tmp_path / "a.zip")) as file:
        members = {folder / name: file.read(name) for name in file.namelist()}
    assert {path: path.read_bytes() for path in stamps(folder)} == members

    (folder / "report.md").write_text("mine")
    before = stamps(folder)
    lab.study(study_file, finished, confirm=True)
    after = stamps(export(finished, folder))
    assert {p.name for p in before if before[p] != after[p]} == {"manifest.json", "study.json"}
    import_(store, folder)
    there, here = (grokops.load_study("tiny", where).to_dict() for where in (finished, store))
    assert lab.without_ids(here) == lab.without_ids(there)

    (folder / "study.json").write_text('{"my": "own"}')
    with pytest.raises(grokops.InputError, match="use another folder"):
        export(finished, folder)
    with pytest.raises(grokops.InputError, match=r"has no (manifest|study)\.json"):
        import_(store, tmp_path)


def test_a_minimal_archive_has_whole_curves_and_two_models(reference, store, tmp_path):
    def minimal(source, folder):
        export_study(Location.of(source), "tiny", {}, f"{folder}/", False, minimal=True)
        return {p.relative_to(folder): p.read_bytes() for p in folder.glob("runs/*/*")}

    export(reference[0], f"{tmp_path}/first/")
    first = minimal(reference[0], tmp_path / "first")
    assert sum(path.name == "grok.safetensors" for path in first) == 2
    import_(store, tmp_path / "first")
    curves = grokops.load_study("imported-tiny", store).curves
    assert curves.drop(columns="run_id").equals(reference[1].curves.drop(columns="run_id"))
    models = list_models(Location.of(store))["models"]
    assert {"champion", "baseline"} <= {alias for entry in models for alias in entry["aliases"]}
    assert minimal(store, tmp_path / "second") == first
