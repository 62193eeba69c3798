import json
import shutil

import pytest
import safetensors.torch
import torch

from grokops import InputError
from grokops.api.repeating import spec_to_train
from grokops.storage.location import Location
from tests import lab

MARKING = """
import pathlib, grokops
pathlib.Path({mark!r}).touch()
class Scale(grokops.GradientTransform):
    def transform(self, weight, grad, state):
        return grad
"""


def again(tmp_path, stored, overrides=(), trust=False):
    """Return the spec that `grokops run spec.json` would train."""
    text = json.dumps(stored) if isinstance(stored, dict) else stored.model_dump_json()
    (tmp_path / "spec.json").write_text(text, encoding="utf-8-sig")
    return spec_to_train(tmp_path / "spec.json", dict(overrides), Location.of(tmp_path), trust)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"regularizer": lab.GEOMDR, "probes": ["fourier"]},
        {"changes.late": {"at": 20, "set": {"regularizer.kind": "grokfast", "optimizer.lr": 0.1}}},
        {"optimizer.kind": "torch.optim:RMSprop", "optimizer.params.alpha": 0.9},
        {"task.name": "parity", "model.kind": "decoder"},
    ],
)
def test_overriding_a_stored_spec_is_overriding_what_it_was_made_from(tmp_path, settings):
    stored, overrides = lab.tiny(**settings), {"seed": 7, "optimizer.weight_decay": 0.5}
    assert again(tmp_path, stored) == stored
    assert again(tmp_path, stored, overrides) == lab.tiny(**settings, **overrides)


def test_the_specs_of_an_earlier_format_keep_their_hashes(old_store):
    query = "SELECT run_uuid, value FROM tags WHERE key = 'spec_hash'"
    hashes = lab.sql(old_store / "mlflow.db", query)
    assert hashes
    for run_id, expected in hashes:
        (file,) = old_store.glob(f"artifacts/*/{run_id}/artifacts/spec.json")
        assert spec_to_train(file, {}, Location.of(old_store), True).spec_hash == expected


def test_the_stored_code_and_table_win_over_the_files_unless_an_override_names_them(tmp_path):
    code = shutil.copy(lab.FIXTURES / "method.py", tmp_path)
    table = shutil.copy(lab.FIXTURES / "table.csv", tmp_path)
    settings = {"task.name": "table", "task.path": table, "regularizer.kind": f"{code}:Scale"}
    stored, other = lab.tiny(**settings), lab.tiny(**settings, **{"regularizer.params.by": 3})
    (tmp_path / "table.csv").unlink()
    (tmp_path / "method.py").write_text(MARKING.format(mark=str(mark := tmp_path / "ran")))
    assert again(tmp_path, stored, trust=True).spec_hash == stored.spec_hash
    assert again(tmp_path, stored, {"regularizer.params.by": 3}, True).spec_hash == other.spec_hash
    assert not mark.exists()
    anew = {"regularizer.kind": f"{code}:Scale", "regularizer.params": None}
    assert "touch()" in again(tmp_path, stored, anew, True).regularizer.source


@pytest.mark.parametrize("place", ["text", "path", "probe", "change", "optimizer", "no file"])
def test_no_code_runs_without_trust_even_if_it_lies_at_its_path(tmp_path, place):
    text = MARKING.format(mark=str(mark := tmp_path / "ran"))
    (tmp_path / "theirs.py").write_text(text)
    kind, stored = f"{tmp_path}/theirs.py:Scale", lab.tiny().model_dump(mode="json")
    stored |= {
        "text": {"regularizer": {"kind": kind, "source": text}},
        "path": {"regularizer": {"kind": kind}},
        "probe": {"probes": [{"kind": kind}]},
        "change": {"changes": {"c": {"at": 1, "set": {"regularizer": {"kind": kind}}}}},
        "optimizer": {"optimizer": {"kind": "torch.optim:SGD", "source": text}},
        "no file": {"loss": {"kind": "Scale", "source": text}},
    }[place]
    with pytest.raises(InputError, match="--trust"):
        again(tmp_path, stored)
    assert not mark.exists()


def test_the_starting_weights_must_be_the_same(tmp_path):
    file = tmp_path / "start.safetensors"
    safetensors.torch.save_file({"some": torch.ones(2)}, file)
    stored = lab.tiny(**{"model.weights": str(file)})
    assert again(tmp_path, stored).model.loaded.arrays["some"].tolist() == [1, 1]
    moved = file.rename(tmp_path / "moved.safetensors")
    with pytest.raises(InputError, match=r"No such file.*model\.weights=FILE"):
        again(tmp_path, stored)
    safetensors.torch.save_file({"some": torch.zeros(2)}, file)
    with pytest.raises(InputError, match="has changed"):
        again(tmp_path, stored)
    assert again(tmp_path, stored, {"model.weights": str(moved)}).spec_hash == stored.spec_hash


def test_a_spec_that_would_now_be_read_otherwise_keeps_its_meaning(tmp_path):
    change = {"at": 20, "set": {"regularizer.d_star": 2}}
    stored = lab.tiny(**{"changes.late": change}).model_dump(mode="json")
    stored["changes"]["late"]["method"]["lambda_max"] = 5.0
    spec = again(tmp_path, stored, {"seed": 9})
    assert (spec.seed, spec.changes["late"].method.lambda_max) == (9, 5)
    with pytest.raises(InputError, match=r"differ in changes\.late\.method\.lambda_max"):
        again(tmp_path, stored, {"optimizer.lr": 0.1})


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "not valid JSON"), ("[1]", "lacks seed"), ('{"seed": 1}', "in TOML")],
)
def test_other_json_is_refused(tmp_path, text, cause):
    (file := tmp_path / "spec.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        spec_to_train(file, {}, Location.of(tmp_path), False)
