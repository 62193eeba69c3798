"""The presets' models, tasks and losses, each against mathematics or a plain implementation."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import grokops
from grokops.engines.torch_engine import TorchEngine
from grokops.losses import example_losses
from grokops.models.building import build_model
from grokops.specs.files import bundled, resolve_run
from grokops.specs.loss import LossSpec
from grokops.tasks import splits
from grokops.updates.schedules import minibatch
from tests import lab
from tests.models.plain_decoder import PlainDecoder

SMALL = {"task.modulus": 7, "model": {"width": 12, "feedforward": 20, "heads": 2}}


def plain_copy(spec, model):
    weights = model.state_dict()
    weights["embedding.weight"] = torch.cat(
        [weights["embedding.weight"], weights.pop("markers.weight")]
    )
    if spec.model.params["positions"] != "learned":
        del weights["position"]
    plain = PlainDecoder(spec).double()
    plain.load_state_dict(weights)
    return plain


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("nanda", {}),
        ("power", {}),
        ("nanda", {"model.depth": 3, "model.params.norm": "pre"}),
        ("power", {"model.depth": 1}),
    ],
)
@pytest.mark.parametrize("length", [1, 2, 4])
def test_the_decoder_is_the_plain_one(preset, changes, length):
    class Tokens(grokops.Task):
        def examples(self):
            inputs = np.random.randint(7, size=(60, length))
            return inputs, inputs.sum(1) % 5

    spec = resolve_run(preset, {"model": SMALL["model"], "task.name": Tokens} | changes)
    model, (inputs, labels) = build_model(spec), map(torch.tensor, splits(spec.task)["train"])
    plain = plain_copy(spec, model)
    for logits in (model(inputs, fast=True), plain(inputs)):
        F.cross_entropy(logits, labels).backward()
    assert model(inputs, fast=True).detach() == pytest.approx(plain(inputs).detach(), abs=1e-5)
    assert model(inputs).detach() == pytest.approx(plain(inputs).detach(), abs=1e-5)
    true = {name: p.grad for name, p in plain.named_parameters()}
    true["embedding.weight"], true["markers.weight"] = true["embedding.weight"].tensor_split([7])
    for name, parameter in model.named_parameters():
        assert parameter.grad == pytest.approx(true[name], abs=1e-5), name
    for fast in (False, True):
        with pytest.raises(IndexError):
            model(torch.full((1, length), 7), fast)


def test_nandas_initial_scales():
    weights = dict(build_model(resolve_run("nanda", {})).named_parameters())
    assert sum(p.numel() for p in weights.values()) == 128 * (114 + 3 + 4 * 128 + 1024 + 113) + 640
    assert weights.pop("classifier.weight").var().item() == pytest.approx(1 / 114, rel=0.04)
    for name in ("embedding.weight", "blocks.0.key.weight", "blocks.0.down.weight"):
        assert weights[name].var().item() == pytest.approx(1 / 128, rel=0.04)


def test_gromovs_network_is_its_formula_and_cosines_solve_addition():
    p, width = 13, 2000
    model = build_model(resolve_run("gromov", {"task.modulus": p, "model.width": width}))
    pairs = torch.tensor(list(itertools.product(range(p), repeat=2)))
    x = F.one_hot(pairs, p).flatten(1).float()
    formula = (x @ model.first.weight.T).square() @ model.second.weight.T / (2 * p * width)
    assert model(pairs).detach() == pytest.approx(formula.detach(), abs=1e-6)

    angle = 2 * torch.pi * torch.arange(width)[:, None] * torch.arange(p) / p
    one, two = 2 * torch.pi * torch.rand(2, width, 1, generator=torch.Generator().manual_seed(0))
    model.first.weight.data = torch.cat([(angle + one).cos(), (angle + two).cos()], dim=1)
    model.second.weight.data = (angle + one + two).cos().T
    assert model(pairs).argmax(1).tolist() == (pairs.sum(1) % p).tolist()


def test_parity_trains_as_a_plain_loop_does():
    spec = resolve_run("parity", {"model.width": 30})
    inputs, labels = map(torch.tensor, splits(spec.task)["train"])
    signs = inputs[:, 0] * inputs[:, 1] * inputs[:, 2]
    assert inputs.shape == (1000, 40)
    assert inputs.abs().eq(1).all()
    assert (2 * labels - 1).tolist() == signs.tolist()
    engine = TorchEngine(spec, None)
    weights = [p.detach().clone().requires_grad_() for p in engine.model.parameters()]
    w1, b, w2 = weights
    for step in range(40):
        rows = minibatch(spec, step, 1000)
        z = (F.relu(inputs[rows] @ w1.T + b) @ w2.T)[:, 0]
        gradients = torch.autograd.grad(F.relu(1 - signs[rows] * z).mean(), weights)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.data -= 0.1 * (gradient + 0.01 * weight.data)
    engine.train(40)
    for ours, plain in zip(engine.model.parameters(), weights, strict=True):
        assert ours.detach() == pytest.approx(plain.detach(), abs=1e-5)


def test_paritys_examples_are_distinct():
    params = {"bits": 6, "size": 64}
    inputs, _ = resolve_run("parity", {"task.params": params}).task.plugin().examples()
    assert len(np.unique(inputs, axis=0)) == 64
    with pytest.raises(grokops.InputError, match="only 64 distinct"):
        resolve_run("parity", {"task.params": params | {"size": 65}})


@pytest.mark.parametrize(
    ("kind", "outputs", "expected"),
    [
        ("mse", [[0.5, 1, 0], [0, 0, 0]], [1.25 / 3, 1 / 3]),
        ("hinge", [[0.5, 1, 0], [0, 3, 1]], [1.5, 0]),
        ("mse", [[0.5], [3]], [2.25, 4]),
        ("hinge", [[0.5], [0.25]], [1.5, 0.75]),
        ("softmax", [[0.0], [np.log(3)]], [np.log(2), np.log(4 / 3)]),
    ],
)
def test_losses(kind, outputs, expected):
    loss, outputs = LossSpec(kind=kind).plugin(), torch.tensor(outputs, dtype=torch.float32)
    assert example_losses(loss, "float32", outputs, torch.tensor([0, 1])).tolist() == pytest.approx(
        expected
    )


@pytest.mark.parametrize("name", bundled("presets"))
def test_each_preset_runs_and_registers_its_model(name, store):
    sizes = {"gromov": {"task.modulus": 7, "model.width": 9}, "parity": {"model.width": 9}}
    easy = {"steps": 60, "eval_every": 20, "grok": {"threshold": 0.02, "tail": 20}}
    result = lab.run(name, store, overrides=sizes.get(name, SMALL) | easy)
    assert result.status == "grokked"
    assert result.curve["effective_dim/layer0"].gt(0).all()
    inputs, labels = splits(result.spec.task)["test"]
    logged = result.curve.set_index("step")["test/acc"][result.grok_step]
    assert np.mean(lab.served(store, result).predict(inputs).argmax(1) == labels) == logged


def test_another_kind_drops_the_keys_of_the_one_that_it_replaces():
    spec = resolve_run("power", {"optimizer.kind": "sgd", "model.kind": "mlp", "task.name": "perm"})
    assert (spec.optimizer.batch_size, spec.optimizer.momentum, spec.model.width) == (512, 0, 128)
    with pytest.raises(grokops.InputError, match=r"optimizer\.betas .* only to adamw"):
        resolve_run("power", {"optimizer.betas": [0.1, 0.2], "optimizer.kind": "sgd"})
    with pytest.raises(grokops.InputError, match=r"neither a file nor a preset \(gromov, nanda"):
        resolve_run("nand", {})
