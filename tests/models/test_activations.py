"""A model's activations by name."""

import pytest
import torch
from torch import nn

import grokops
from grokops.models.activations import activations_of, checked_inputs
from grokops.models.building import build_model
from grokops.plugins.interfaces import TaskShape
from tests.models.test_plain_models import INPUTS, MODELS, spec_of


@pytest.mark.parametrize("name", MODELS)
def test_every_submodule_is_there_with_the_examples_first(name):
    model = build_model(spec_of(name))
    found, of_two = activations_of(model, INPUTS), activations_of(model, INPUTS[2:4])
    called = {n for n, module in model.named_modules() if not isinstance(module, nn.ModuleList)}
    assert found.keys() == called - {""} | {"logits", "embedding"}
    torch.testing.assert_close(of_two, {key: value[2:4] for key, value in found.items()})
    torch.testing.assert_close(found["logits"], model(INPUTS))


@pytest.mark.parametrize("name", ["transformer", "decoder"])
def test_an_attention_pattern_is_that_of_torchs_layer(name):
    model = build_model(spec_of(name))
    found, block = activations_of(model, INPUTS), model.blocks[0]
    stock = nn.MultiheadAttention(12, 2, batch_first=True)
    if name == "transformer":
        stock.in_proj_weight, stock.in_proj_bias = block.qkv.weight, block.qkv.bias
        x, mask = found["blocks.0.norm"], None
    else:
        weights = [block.query.weight, block.key.weight, block.value.weight]
        stock.in_proj_weight = nn.Parameter(torch.cat(weights))
        x, mask = found["blocks.0.attention_norm"], torch.ones(3, 3, dtype=torch.bool).triu(1)
    _, expected = stock(x, x, x, attn_mask=mask, average_attn_weights=False)
    torch.testing.assert_close(found["blocks.0.attention"], expected)


class PositionsFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(7, 2), nn.Embedding(2, 2)
        self.layer = nn.TransformerEncoderLayer(2, 2, 2)
        self.act = nn.ReLU(inplace=True)

    def forward(self, inputs):
        h = self.act(self.tokens(inputs.T)) + self.positions(torch.arange(2))[:, None]
        return self.act(self.layer(h)).mean(0)


def test_a_users_model_has_its_examples_found_even_if_all_sizes_are_alike():
    model, inputs = PositionsFirst().eval(), INPUTS[:2]
    found = activations_of(model, inputs)
    torch.testing.assert_close(found["tokens"], model.tokens.weight[inputs])
    torch.testing.assert_close(found["act#2"], found["layer"].relu())
    assert "positions" not in found
    h = (found["act"] + model.positions.weight).transpose(0, 1)
    _, expected = model.layer.self_attn(h, h, h, average_attn_weights=False)
    torch.testing.assert_close(found["layer.self_attn.attention"], expected)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ([1, 2], r"shape \(n, 2\).*\(2,\)"),
        ([[1, 2], [3]], r"shape \(n, 2\)"),
        ([["a", "b"]], "should be numbers"),
        ([[1, 7]], "from 0 to 6, and inputs has 7"),
        (torch.tensor([[1, -1]]), "inputs has -1"),
        ([[1, 2.5]], "inputs has 2.5"),
    ],
)
def test_bad_inputs_are_refused(inputs, cause):
    with pytest.raises(grokops.InputError, match=cause):
        checked_inputs(inputs, TaskShape(2, 7, 7))
