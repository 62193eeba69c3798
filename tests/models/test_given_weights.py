"""`model.weights`, in the forms in which people save them."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import grokops
from grokops.models.building import build_model, starting_model
from grokops.tasks import splits
from grokops.training.plugin_checks import try_out
from tests import lab


class Tied(grokops.Model):
    def build(self, task):
        model = nn.Sequential(nn.Embedding(11, 4), nn.Flatten(), nn.Linear(8, 4), nn.Linear(4, 11))
        model[3].weight = model[0].weight
        return model


@pytest.fixture
def starting_from(tmp_path):
    def spec(saved):
        torch.save(saved, tmp_path / "saved.pt")
        model = {"kind": Tied, "weights": tmp_path / "saved.pt"}
        return grokops.RunSpec(task=lab.TINY["task"], model=model)

    return spec


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.module."])
def test_a_state_dict_is_taken_from_under_its_wrappers(starting_from, prefix):
    saved = Tied().build(None).state_dict()
    spec = starting_from({prefix + name: tensor for name, tensor in saved.items()})
    assert lab.as_bytes(starting_model(spec).state_dict()) == lab.as_bytes(saved)


def test_what_the_file_lacks_is_listed(starting_from):
    (notice,) = try_out(starting_from({"3.weight": torch.ones(11, 4), "2.bias": torch.ones(4)}))
    assert notice.endswith("lacks these, which start as usual: 2.weight, 3.bias")


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ({"0.weight": torch.ones(11, 4), "3.weight": torch.zeros(11, 4)}, "0.weight and 3.weight"),
        ({"model": {}, "epoch": 3}, r"not tensors \(model, epoch\)"),
        (nn.Linear(1, 1), "a state dict of tensors alone"),
        (torch.ones(1), "holds a Tensor"),
    ],
)
def test_a_doubtful_file_is_refused(starting_from, saved, message):
    with pytest.raises(ValueError, match=message):
        starting_model(starting_from(saved))


def test_no_steps_score_the_weights_as_they_are(store, tmp_path):
    model = build_model(lab.tiny(seed=5))
    torch.save(model.state_dict(), tmp_path / "saved.pt")
    given = {"weights": tmp_path / "saved.pt"}
    result = lab.run(lab.tiny(steps=0, model=given), store)
    x, y = map(torch.tensor, splits(result.spec.task)["test"])
    assert (result.steps, result.curve["step"].tolist()) == (0, [0])
    assert result.curve["test/loss"][0] == pytest.approx(F.cross_entropy(model(x), y).item())
    longer = lab.run(lab.tiny(steps=10, model=given), store)
    assert (longer.run_id, longer.curve["step"].tolist()) == (result.run_id, [0, 10])
