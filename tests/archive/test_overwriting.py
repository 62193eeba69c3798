"""Export, import and report write only over what is theirs, and lose nothing."""

import shutil
import zipfile

import pytest

import grokops
from grokops.api.archives import export_study, import_studies
from grokops.api.reporting import write_files
from grokops.storage.location import Location
from grokops.study.record import stored_records
from grokops.tracking.opening import reading
from grokops.tracking.registry import RegisteredModel
from tests import lab


def study(store, rates, name="rates", **changes):
    stages = [{"name": "rate", "grid": {"optimizer": {"lr": rates}}}]
    run = {key: value for key, value in (lab.TINY | changes).items() if key != "seed"}
    return lab.study({"name": name, "seeds": [1], "run": run, "stages": stages}, store)


def export(store, path, name="rates"):
    export_study(Location.of(store), name, {}, path, slim=False)
    return path


def import_(store, path):
    return import_studies(Location.of(store), [path], adopt=False)["studies"][0]["model_name"]


def files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name[0] != ".")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def test_export_replaces_only_an_archive_of_the_same_study(store, tmp_path):
    (out := tmp_path / "out").mkdir()
    study(store, [0.02], steps=2)
    study(store, [0.02], "other", steps=2)
    for _ in range(2):
        export(store, out / "rates.zip")
        export(store, f"{out}/rates/")
    (out / "thesis.tex").write_text("mine")
    with zipfile.ZipFile(shutil.copy(out / "rates.zip", out / "annotated.zip"), "a") as file:
        file.writestr("notes.txt", "mine")
    before = files(out)
    for name in ("thesis.tex", "annotated.zip"):
        with pytest.raises(grokops.InputError, match="is not an archive"):
            export(store, out / name)
    study(store, [0.02], steps=2, optimizer={"weight_decay": 0.5})
    for name in ("rates.zip", "rates"):
        with pytest.raises(grokops.InputError, match=r"another study: rates\."):
            export(store, out / name, "other")
        with pytest.raises(grokops.InputError, match="another baseline"):
            export(store, out / name)
    assert files(out) == before


def test_an_archive_of_format_1_is_replaced_by_its_own_study(store, tmp_path, monkeypatch):
    monkeypatch.setattr(RegisteredModel, "register", lambda *_: None)
    archive = shutil.copy(lab.FIXTURES / "archive-1.zip", tmp_path / "old.zip")
    export(store, archive, import_(store, archive))
    assert b'"format": 2' in zipfile.Path(archive, "manifest.json").read_bytes()


def test_a_report_replaces_the_last_one_and_leaves_a_users_files(tmp_path):
    first = {"tables.tex": b"1", "figures/a.png": b"1", "figures/b.png": b"1"}
    write_files(tmp_path, first | {"figures/edited.png": b"1"}, "report")
    write_files(tmp_path, analysis := {"figures/progress.png": b"p"}, "analysis")
    mine = {"figures/edited.png": b"mine", "figures/photo.png": b"mine", "runs.csv": b"mine"}
    for name, data in mine.items():
        (tmp_path / name).write_bytes(data)
    write_files(tmp_path, second := {"tables.tex": b"2", "figures/a.png": b"2"}, "report")
    assert files(tmp_path) == second | analysis | mine

    (tmp_path / "tables.tex").write_bytes(b"edited")
    with pytest.raises(grokops.InputError, match=r"tables\.tex, runs\.csv\. Nothing was written"):
        write_files(tmp_path, first | {"runs.csv": b"1"}, "report")
    assert files(tmp_path) == second | analysis | mine | {"tables.tex": b"edited"}


def test_a_report_of_format_1_is_known_without_a_list(tmp_path):
    published = lab.ROOT / "studies/results/beyond"
    folder = shutil.copytree(published, tmp_path / "old", ignore=shutil.ignore_patterns("runs"))
    (folder / "figures/photo.png").write_bytes(b"mine")
    new = dict.fromkeys(["report.md", "tables.tex", "runs.csv", "trials.csv"], b"new")
    write_files(folder, new | {"figures/dynamics.png": b"new"}, "report")
    assert {path.stem for path in folder.glob("figures/*")} == {"dynamics", "photo"}
    assert files(folder).items() >= new.items()


def test_archives_of_one_study_lose_nothing_in_any_order(store, tmp_path):
    there = shutil.copytree(store, tmp_path / "there")
    grids = {"first": [0.02], "edited": [0.05], "last": [0.02, 0.03]}
    for name, rates in grids.items():
        study(there, rates, steps=2)
        export(there, tmp_path / name)
    for name in ("edited", "first", "last", "first", "edited"):
        import_(store, tmp_path / name)
    with reading(Location.of(store)) as opened:
        kept = {
            label: [one.spec.optimizer.lr for one in record.trials["rate"]]
            for label, record in stored_records(opened).items()
        }
    assert kept.pop("imported-rates") == grids["last"]
    assert sorted(kept.values()) == [grids["first"], grids["edited"]]


def test_aliases_name_the_same_weights_after_an_import_and_an_earlier_one(store, tmp_path):
    def named(folder, model):
        found = lab.aliases(folder).items()
        return {a: (v["configuration"], v["step"]) for (name, a), v in found if name == model}

    there, grok = shutil.copytree(store, tmp_path / "there"), {"threshold": 0.5, "tail": 200}
    study(there, [0.001], grok=grok, steps=20)
    export(there, tmp_path / "early.zip")
    study(there, [0.001, 0.02], grok=grok, steps=200)
    expected = named(there, "rates")
    assert expected["stable"][1] > expected["champion"][1]
    # The run goes on, so the weights of `stable` are neither its last nor those of its grok step.
    lab.run(lab.tiny(grok=grok, steps=210, optimizer={"lr": 0.02}), there)
    for archive in (export(there, tmp_path / "late.zip"), tmp_path / "early.zip"):
        assert named(store, import_(store, archive)) == expected
