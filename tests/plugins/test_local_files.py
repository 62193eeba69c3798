"""The files that a plug-in imports are part of it, and its paths are neither trusted nor shared."""

import io
import pickle
import shutil
import zipfile
from pathlib import Path

import pytest
import torch

import grokops
from grokops.api.archives import export_study, import_studies
from grokops.plugins import loader
from grokops.reports import report
from grokops.specs.base import STORED
from grokops.specs.paths import with_bare_names, without_folders
from grokops.storage.location import Location
from tests import lab

LOSS = """import grokops
{head}
class Mine(grokops.Loss):
    def loss(self, z, y):
        {body}
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def as_in_a_new_process(monkeypatch):
    monkeypatch.setattr(loader, "_vouched", set())
    loader._run_source.cache_clear()


@pytest.mark.parametrize(
    ("kind", "head", "body", "files"),
    [
        ("mine.py", "import scales", "return scales.X", {"scales.py": "X = {}"}),
        ("mine.py", "", "from a import X; return X", {"a.py": "from b import X", "b.py": "X = {}"}),
        (
            "mine.py",
            "import pack",
            "return pack.b.X",
            {"pack/__init__.py": "from . import b", "pack/b.py": "X = {}"},
        ),
        ("mine.py", "from plain.inner.b import X", "return X", {"plain/inner/b.py": "X = {}"}),
        ("pack.mine", "from .b import X", "return X", {"pack/b.py": "X = {}"}),
        (
            "mine.py",
            "import sys; sys.path.insert(0, 'lib'); import far_away",
            "return far_away.X",
            {"lib/far_away.py": "X = {}"},
        ),
    ],
)
def test_an_imported_file_is_hashed_and_travels(kind, head, body, files, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.chdir(home)
    own = kind.removesuffix(".py").replace(".", "/") + ".py"
    specs = {}
    for x in (2, 30):
        write(home, {name: text.format(x) for name, text in files.items()})
        write(home, {own: LOSS.format(head=head, body=body)})
        specs[x] = lab.tiny(loss={"kind": f"{kind}:Mine"})
    assert specs[2].spec_hash != specs[30].spec_hash

    monkeypatch.chdir(tmp_path)
    shutil.rmtree(home)
    as_in_a_new_process(monkeypatch)
    for x, spec in specs.items():
        loss = pickle.loads(pickle.dumps(spec)).loss
        with loss.calling():
            assert loss.plugin().loss(None, None) == x


def test_a_text_without_local_imports_is_stored_as_it_is(tmp_path):
    text = LOSS.format(head="import json, torch", body="return z")
    write(tmp_path, {"mine.py": text, "torch.py": "", "unused.py": ""})
    assert lab.tiny(loss={"kind": f"{tmp_path}/mine.py:Mine"}).loss.source == text


def test_a_spec_that_was_stored_without_its_files_still_finds_them(tmp_path, monkeypatch):
    text = LOSS.format(head="import scales", body="return scales.X")
    write(tmp_path, {"mine.py": text, "scales.py": "X = 7"})
    new = lab.tiny(loss={"kind": f"{tmp_path}/mine.py:Mine"})
    document = new.model_dump(mode="json")
    document["loss"]["source"] = text
    old = grokops.RunSpec.model_validate(document, context=STORED).loss
    as_in_a_new_process(monkeypatch)
    assert old.is_trusted(is_own=True) and new.loss.is_trusted(is_own=True)
    assert old.plugin().loss(None, None) == 7
    write(tmp_path, {"scales.py": "X = 8"})
    assert not new.loss.is_trusted(is_own=True)


MODEL = """import grokops, torch
from layers import Summed
class Net(grokops.Model):
    def build(self, task):
        return Summed(task.vocabulary, task.classes)
"""
LAYERS = """import torch
open("ran", "w").close()
class Summed(torch.nn.Embedding):
    def forward(self, inputs):
        return super().forward(inputs).sum(1)
"""


def unpacked(data):
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return data
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return b"".join(archive.read(name) for name in archive.namelist())


def test_shared_results_name_no_folder_and_run_no_code(store, tmp_path, monkeypatch):
    there, home = shutil.copytree(store, tmp_path / "there"), tmp_path / "my secret"
    write(home, {"mine.py": MODEL, "layers.py": LAYERS})
    monkeypatch.chdir(home)
    model = {"kind": f"{home}/mine.py:Net"}
    easy = {"steps": 20, "grok": {"threshold": 0.01, "tail": 0}, "eval_every": 10}
    stages = [{"name": "rate", "grid": {"optimizer.lr": [0.001]}}]
    study = {"seeds": [0], "run": easy | {"task": lab.TINY["task"]}, "stages": stages}
    result = lab.study(study, store, overrides={"run.model": model})
    label, run_id = result.model_name, result.runs["run_id"][0]
    export_study(Location.of(store), label, {}, tmp_path / "sent.zip", slim=False)

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    shared = [(tmp_path / "sent.zip").read_bytes()]
    shared += report.report_files(result._study_state, {}).values()
    registered = [file for file in store.rglob("models/step-*/**/*") if file.is_file()]
    assert any(file.suffix == ".pt2" for file in registered)
    for data in map(unpacked, [*shared, *map(Path.read_bytes, registered)]):
        assert b"secret" not in data
        assert not any(str(f).encode() in data for f in (tmp_path, Path(torch.__file__).parent))

    as_in_a_new_process(monkeypatch)
    Path("ran").unlink()
    import_studies(Location.of(there), [tmp_path / "sent.zip"], adopt=True)
    theirs = grokops.load_study(f"imported-{label}", there).runs["run_id"][0]
    with pytest.raises(grokops.InputError, match=r"imported run.*trust=True"):
        grokops.load_run(theirs, there).model()
    assert not Path("ran").exists()
    weight = grokops.load_run(run_id, store).model("grok").weight

    monkeypatch.chdir(tmp_path)
    shutil.rmtree(home)
    assert torch.equal(grokops.load_run(theirs, there).model("grok", trust=True).weight, weight)


def test_files_of_one_name_stay_apart():
    grid = {"task.path": ["/a/t.csv", "t.csv", "/b/t.csv"], "model.params.path": "/a/t.csv"}
    assert with_bare_names(grid) == grid | {"task.path": ["2/t.csv", "t.csv", "3/t.csv"]}


def test_a_traceback_loses_its_folders_and_nothing_else():
    text = """File "/a b/mine.py", line 1: x / y / z in train/acc, '/c/d.csv' and /e/f.py:Net"""
    bare = """File "mine.py", line 1: x / y / z in train/acc, 'd.csv' and f.py:Net"""
    assert without_folders(text) == bare
