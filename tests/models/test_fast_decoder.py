"""The fast forms at the sizes where each of their savings begins, against stock layers."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

import grokops
from grokops.models import fast_decoder
from grokops.models.building import build_model
from grokops.models.forward import forward
from grokops.models.picks import Picks
from grokops.specs.files import resolve_run
from grokops.tasks import splits
from tests.models.test_presets import plain_copy

WIDE = {"width": 64, "feedforward": 20, "heads": 2}


def decoder(preset, length=2, classes=5, **model):
    class Tokens(grokops.Task):
        def examples(self):
            inputs = np.random.randint(7, size=(200, length))
            return inputs, np.arange(200) % classes

    spec = resolve_run(preset, {"task.name": Tokens, "model": WIDE | model})
    torch.manual_seed(0)
    network = build_model(spec)
    with torch.no_grad():
        for vector in (p for p in network.parameters() if p.ndim == 1):
            vector += 0.3 * torch.randn_like(vector)
    return spec, network


def assert_gradients_agree(model, plain, tolerance):
    true = {name: p.grad for name, p in plain.named_parameters()}
    parts = true["embedding.weight"].tensor_split([len(model.embedding.weight)])
    true["embedding.weight"], true["markers.weight"] = parts
    for name, parameter in model.named_parameters():
        assert (parameter.grad - true[name]).norm() <= tolerance * true[name].norm(), name


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("nanda", {}),
        ("nanda", {"classes": 70}),
        ("nanda", {"length": 1}),
        ("nanda", {"length": 12}),
        ("nanda", {"params": {"operator": True, "biases": False}}),
        ("nanda", {"depth": 2}),
        ("nanda", {"depth": 3, "length": 9, "params": {"norm": "pre"}}),
        ("power", {}),
        ("power", {"depth": 1}),
        ("power", {"length": 1}),
        ("power", {"depth": 3, "length": 3}),
    ],
)
@pytest.mark.parametrize(("count", "large"), [(1, False), (9, False), (6, True), (300, True)])
@pytest.mark.parametrize("with_hidden", [False, True])
def test_each_arrangement_has_the_stock_gradient(
    preset, settings, count, large, with_hidden, monkeypatch
):
    monkeypatch.setattr(fast_decoder, "_MANY_ENTRIES", 0 if large else 10**9)
    spec, model = decoder(preset, **settings)
    plain, model = plain_copy(spec, model), model.double()
    inputs, layers = torch.randint(7, (count, spec.task.shape.length)), []
    for block in plain.blocks:
        block.register_forward_hook(lambda module, given, output: layers.append(output))
    true = [plain(inputs)]
    if with_hidden:
        true += [*(layer.flatten(0, 1) for layer in layers[:-1]), layers[-1][:, -1]]
    logits, hidden = forward(spec, model, inputs, with_hidden)
    torch.testing.assert_close([logits, *hidden], true, atol=1e-6, rtol=1e-6)
    upstream = [torch.randn_like(tensor) for tensor in true]
    torch.autograd.backward([logits, *hidden, *true], 2 * upstream)
    assert_gradients_agree(model, plain, 1e-6)


@pytest.mark.parametrize(("preset", "count", "share"), [("nanda", 1200, 0.5), ("power", 512, 0.55)])
def test_a_preset_keeps_float32s_precision_with_fewer_multiplications(preset, count, share):
    spec = resolve_run(preset, {})
    model = build_model(spec)
    plain = plain_copy(spec, model)
    inputs, labels = (torch.tensor(column[:count]) for column in splits(spec.task)["train"])
    with FlopCounterMode(display=False) as counter:
        logits = model(inputs, fast=True)
    for outputs in (logits, plain(inputs)):
        F.cross_entropy(outputs, labels).backward()
    assert_gradients_agree(model, plain, 1e-4)
    # In units of width², a block takes 12 for a position, or 2 if only its key and value count.
    positions, earlier = len(model.position), spec.model.depth - 1
    by_hand = (12 * positions * earlier + 2 * positions + 10) * 128**2 + 128 * logits.shape[1]
    assert counter.get_total_flops() < share * 2 * count * by_hand


@pytest.mark.parametrize(
    ("preset", "name", "only_at_end"),
    [
        ("nanda", "blocks.0.up", True),
        ("nanda", "blocks.0.down", True),
        ("nanda", "classifier", False),
        ("power", "blocks.0", False),
        ("power", "blocks.0.activation", False),
        ("power", "blocks.1.key", False),
        ("power", "blocks.1.query", True),
    ],
)
def test_a_named_hidden_layer_has_every_examples_rows(preset, name, only_at_end):
    spec, model = decoder(preset, hidden=[name])
    inputs, seen = torch.randint(7, (600, 2)), []
    (rows,) = forward(spec, model.double(), inputs, with_hidden=True)[1]
    model.get_submodule(name).register_forward_hook(lambda module, given, out: seen.append(out))
    model(inputs)
    torch.testing.assert_close(rows, seen[0][:, -1] if only_at_end else seen[0].flatten(0, -2))


@pytest.mark.parametrize("token", [-1, 7])
def test_the_token_table_refuses_an_unknown_token(token):
    with pytest.raises(IndexError, match="from 0 to 6"):
        decoder("power")[1](torch.tensor([[0, token]] * 9), fast=True)


@pytest.mark.parametrize("rows", [5, 2**16 + 5])
def test_picks_have_the_first_and_second_derivatives_of_their_formulas(rows):
    index = torch.tensor([[0, 4, 4], [3, 0, 1]]) + rows - 5
    picks, shapes, found = Picks(index, rows), [(2, 3), (2, 7), (rows, 7)], []
    factors = weights, items, table = [torch.randn(s).double().requires_grad_() for s in shapes]
    formulas = (weights[..., None] * table[index]).sum(1), (items[:, None] * table[index]).sum(-1)
    for mixed, dots in (formulas, (picks.mix(weights, table), picks.dots(items, table))):
        first = torch.autograd.grad(
            mixed.sin().sum() + dots.sin().sum(), factors, create_graph=True
        )
        second = torch.autograd.grad(sum(part.square().sum() for part in first), factors)
        found.append([mixed, dots, *first, *second])
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("kind", ["quadratic", "relu"])
def test_a_shallow_network_has_its_formulas_gradient(kind):
    model = build_model(resolve_run("gromov", {"task.modulus": 7, "model.kind": kind})).double()
    inputs, weights = torch.randint(7, (30, 2)), [*model.parameters()]
    h = F.linear(F.one_hot(inputs, 7).flatten(1).double(), model.first.weight, model.first.bias)
    formula = (h.relu() if kind == "relu" else h**2 / (14 * h.shape[1])) @ model.second.weight.T
    outputs = (model(inputs, fast=True), formula)
    torch.testing.assert_close(*(torch.autograd.grad(z.sin().sum(), weights) for z in outputs))
    with pytest.raises(IndexError):
        model(torch.tensor([[7, 0]] * 30), fast=True)
