"""A run's model is a plain module, on which torch's hooks read and change what they should."""

import pytest
import torch
from torch import nn

import grokops
from grokops.models.building import build_model
from grokops.models.forward import forward
from grokops.specs.files import resolve_run
from grokops.tasks import splits
from grokops.tracking.packaging import package_model
from grokops.training.plugin_checks import try_out
from grokops.updates.layout import initial_state

SIZES = {"width": 12, "feedforward": 20, "heads": 2}
MODELS = {
    "transformer": SIZES,
    "mlp": {"kind": "mlp", "width": 12},
    "mlp-pre": {"kind": "mlp", "width": 12, "input": "linear", "block": "pre"},
    "decoder": SIZES | {"kind": "decoder", "depth": 1},
    "decoder-pre": SIZES | {"kind": "decoder", "depth": 3, "params": {"norm": "pre"}},
    "decoder-post": SIZES | {"kind": "decoder", "params": {"norm": "post", "operator": True}},
    "quadratic": {"kind": "quadratic", "width": 12},
    "relu": {"kind": "relu", "width": 12},
}
INPUTS = torch.tensor([[0, 1], [2, 6], [5, 5], [3, 0], [4, 2]])


def spec_of(name, **model):
    return resolve_run({"task": {"name": "add", "modulus": 7}, "model": MODELS[name] | model}, {})


@pytest.mark.parametrize("name", MODELS)
def test_a_hook_on_any_submodule_reads_and_changes_one_examples_row(name):
    model = build_model(spec_of(name))
    before = model(INPUTS)
    for label, module in model.named_modules():
        if isinstance(module, nn.ModuleList):
            continue
        seen = []

        def change_the_third(module, inputs, output, seen=seen):
            changed = output.clone()
            changed[2] += torch.randn_like(output[2])
            seen.append((changed, changed.clone()))
            return changed

        with module.register_forward_hook(change_the_third):
            after = model(INPUTS)
        ((kept, copy),) = seen
        assert len(kept) == len(INPUTS), label
        assert torch.equal(kept, copy), f"{label}'s output was overwritten"
        assert (after != before).any(1).tolist() == [False, False, True, False, False], label


@pytest.mark.parametrize("name", MODELS)
def test_the_plain_form_has_the_logits_and_layers_of_training(name):
    model = build_model(spec := spec_of(name)).double()
    logits, layers = forward(spec, model, INPUTS, with_hidden=True)
    torch.testing.assert_close(model(INPUTS), logits)
    torch.testing.assert_close(forward(spec, model, INPUTS, True, fast=False)[1], layers)


def test_hidden_layers_follow_a_hook():
    model = build_model(spec_of("transformer"))
    model.embedding.register_forward_hook(lambda module, inputs, output: 0 * output)
    for rows in model.hidden(INPUTS):  # only the position is left to tell rows apart
        torch.testing.assert_close(rows, rows[[0, 5]].repeat_interleave(5, 0))


@pytest.mark.parametrize(
    ("name", "shared", "later"),
    [("transformer", "blocks.0.norm", "blocks.1.norm"), ("decoder", "blocks.0.key", "blocks.0.up")],
)
def test_a_hidden_layer_must_have_the_examples_for_rows(name, shared, later):
    with pytest.raises(grokops.InputError, match="once for each token"):
        try_out(spec_of(name, hidden=[shared]))
    assert try_out(spec_of(name, hidden=[later])) == []


def test_the_plain_decoder_can_be_registered():
    spec = spec_of("decoder-post")
    inputs, labels = map(torch.tensor, splits(spec.task)["test"])
    right = build_model(spec)(inputs).argmax(1) == labels
    assert package_model(spec, initial_state(spec).weights)[1] == right.double().mean().item()
