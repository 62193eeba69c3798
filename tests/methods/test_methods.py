import pytest
import torch
from mlflow import MlflowClient

import grokops
from grokops.engines.torch_engine import TorchEngine
from grokops.execution import scheduler
from grokops.losses import example_losses
from grokops.losses.standard import StableMax
from grokops.methods.transforms import Grokfast, OrthoGrad
from grokops.storage.location import Location
from grokops.updates.learner import Learner
from tests import lab

OWN = """
import os, torch, grokops
from pathlib import Path
Path(__file__).with_suffix(".ran").touch()

class Anchor(grokops.Regularizer):
    noise: float = 0.01
    explode: bool = False

    def penalty(self, hidden, state):
        if self.explode:
            raise ZeroDivisionError("as asked")
        state["mean"] = 0.9 * state.get("mean", 0) + 0.1 * hidden[-1].mean(0)
        jitter = self.noise * torch.randn_like(hidden[-1])
        return 0.01 * (hidden[-1] + jitter - state["mean"].detach()).square().mean()
"""
STAGE = """
[[stages]]
name = "own"
set.regularizer = { kind = "own.py:Anchor", start = 15 }
grid.regularizer.params.explode = [true, false]
"""


def test_grokfast():
    method, state = Grokfast(alpha=0.75, gain=2), {}
    seen = [method.transform(None, torch.tensor(g), state).item() for g in (4.0, 8.0, 0.0)]
    assert seen == [4 + 2 * 4, 8 + 2 * 5, 0 + 2 * 3.75]


def test_orthograd():
    grad = torch.tensor([[3.0, 4.0]])
    assert OrthoGrad().transform(torch.tensor([[2.0, 0.0]]), grad, {}).tolist() == [[0, 5]]
    assert OrthoGrad().transform(torch.zeros(1, 2), grad, {}).tolist() == [[3, 4]]


def test_stablemax():
    logits = torch.tensor([[2.0, -1.0, 0.0]])  # s = 3, 1/2, 1
    loss = example_losses(StableMax(), "float64", logits, torch.tensor([1]))
    assert loss.dtype == torch.float64
    assert (-loss).exp().item() == pytest.approx(0.5 / 4.5)


def test_a_transform_is_blended_in_by_the_schedule():
    learner = Learner(
        lab.tiny(regularizer={"kind": "grokfast", "start": 2, "ramp": 3}), None, "cpu"
    )
    for step, expected in ((1, 1), (3, 1 + 0.25 * 2), (9, 3)):
        learner.step = step
        learner.gradient.fill_(1)
        learner.shape_gradient()
        assert torch.allclose(learner.gradient, torch.tensor(float(expected)))


def test_muon_orthogonalises_the_blocks_matrices_and_leaves_the_rest_to_adamw():
    settings = {"lr": 0.01, "weight_decay": 0.5}
    muon = TorchEngine(lab.tiny(optimizer=settings | {"kind": "muon"}), None)
    adamw = TorchEngine(lab.tiny(optimizer=settings), None)
    before = {name: weight.clone() for name, weight in muon.learner.weights.items()}
    muon.train(1)
    adamw.train(1)
    for name, weight in muon.learner.weights.items():
        if not (name.startswith("blocks") and weight.ndim == 2):
            assert torch.allclose(weight, adamw.learner.weights[name], atol=1e-7), name
            continue
        update = (before[name] * 0.995 - weight) / (0.01 * 0.2 * max(weight.shape) ** 0.5)
        left, values, right = torch.linalg.svd(muon.learner.gradients[name], full_matrices=False)
        gains = (left.T @ update @ right.T).diagonal()[values > 0.02 * values[0]]
        assert 0.6 < gains.min() <= gains.max() < 1.25, name  # Newton–Schulz gets this near to 1


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    return tmp_path / "own.py"


def test_code_and_parameters_are_the_identity_and_the_path_is_not(own):
    def identity(path, **params):
        return lab.tiny(regularizer={"kind": f"{path}:Anchor", "params": params}).spec_hash

    first = identity(own)
    own.with_name("moved.py").write_bytes(OWN.replace("\n", "\r\n").encode())
    assert first == identity(own, noise=0.01) == identity(own.with_name("moved.py"))
    assert first != identity(own, noise=0.02)
    own.write_text(OWN.replace("0.9 *", "0.8 *"))
    assert first != identity(own)


def test_a_method_with_state_and_randomness_resumes_exactly(own, store, finished, monkeypatch):
    spec = lab.tiny(regularizer={"kind": f"{own}:Anchor", "start": 3})
    whole = lab.run(spec, store)
    monkeypatch.setattr(scheduler, "SEGMENT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        lab.run(spec, finished, lab.Inline(interrupt_after=3))
    lab.run(spec, finished)
    assert lab.contents(store)[spec.spec_hash] == lab.contents(finished)[spec.spec_hash]
    assert whole.curve["reg/penalty"].iloc[-1] > 0


@pytest.mark.slow
def test_an_exception_fails_its_run_alone_and_reading_needs_no_code(own, store, tmp_path):
    (tmp_path / "s.toml").write_text(lab.BASE + STAGE)
    result = lab.study(tmp_path / "s.toml", store)
    (stage,) = result.to_dict()["stages"]
    assert [trial["state"] for trial in stage["trials"]] == ["FAIL", "COMPLETE"]
    assert stage["winner"] == {"regularizer.params.explode": False}
    client, failed = MlflowClient(Location.of(store).uri), stage["trials"][0]["run_ids"][0]
    assert client.get_run(failed).info.status == "FAILED"
    with open(client.download_artifacts(failed, "traceback.txt", str(tmp_path))) as file:  # noqa: PTH123
        assert 'raise ZeroDivisionError("as asked")' in file.read()

    own.with_suffix(".ran").unlink()
    lab.command("export", tmp_path / "s.toml", tmp_path / "a.zip", "--store", store)
    own.unlink()
    lab.command("import", tmp_path / "a.zip", "--store", store)
    lab.command("report", tmp_path / "s.toml", "--store", store, "--out", tmp_path / "report")
    assert not own.with_suffix(".ran").exists()
    assert grokops.load_run(failed, store).status == "failed"


def test_an_object_is_not_taken_for_geomdr():
    class Mine(grokops.Regularizer):
        def penalty(self, hidden, state):
            return hidden[0].mean()

    assert grokops.RunSpec(regularizer=Mine()).regularizer.short_name == "Mine"


def test_a_method_imports_the_files_beside_it(store, tmp_path):
    (tmp_path / "beside_mine.py").write_text("SCALE = 2\n")
    (tmp_path / "mine.py").write_text(
        "import grokops\nfrom beside_mine import SCALE\nclass Mine(grokops.GradientTransform):\n"
        "    def transform(self, weight, grad, state):\n        return SCALE * grad\n"
    )
    words = ["run", "task.modulus=5", "steps=3", "--store", store]
    assert lab.command_json(*words, f"regularizer.kind={tmp_path}/mine.py:Mine")["steps"] == 3
    misspelt = lab.command(*words, f"regularizer.kind={tmp_path}/mine.py:Mien", code=2)
    assert "mine.py has Mine" in misspelt.stderr
