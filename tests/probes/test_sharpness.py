"""Sharpness, against the eigenvalues of a whole Hessian."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from grokops.models.building import build_model
from grokops.probes import sharpness
from grokops.probes.sharpness import largest_eigenvalue
from grokops.specs.files import resolve_run
from grokops.tasks import splits
from grokops.training.jobs import Inspection
from grokops.training.probing import inspect_weights
from grokops.updates.layout import initial_state

ADD = {"name": "add", "modulus": 5, "train_fraction": 0.6}
PARITY = {"name": "parity", "params": {"bits": 5, "size": 30}}
SIZES = {"width": 4, "depth": 1, "heads": 2, "feedforward": 4}
OWN = """
import grokops, torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.out = torch.nn.Embedding(5, 4), torch.nn.Linear(4, 5, bias=False)
        self.out.weight = self.embedding.weight
        self.unused = torch.nn.Parameter(torch.ones(3))
    def forward(self, inputs):
        h = self.embedding(inputs)[:, None]
        return self.out(torch.nn.functional.scaled_dot_product_attention(h, h, h).mean((1, 2)))
class Tied(grokops.Model):
    def build(self, task):
        return Net()
"""


def by_finite_differences(model, loss):
    """The Hessian's eigenvalues, from central differences of the gradient in float64."""
    parameters, columns = list(model.double().parameters()), []

    def gradient():
        parts = torch.autograd.grad(loss(), parameters, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    for flat in (parameter.data.view(-1) for parameter in parameters):
        for i in range(len(flat)):
            flat[i] += 1e-6
            above = gradient()
            flat[i] -= 2e-6
            columns.append((above - gradient()) / 2e-6)
            flat[i] += 1e-6
    return torch.linalg.eigvalsh(torch.stack(columns))


def signed_squared_error(outputs, labels):
    return F.mse_loss(outputs[:, 0], 2.0 * labels.double() - 1)


@pytest.mark.parametrize(
    ("task", "model", "kind", "loss"),
    [
        (ADD, SIZES, "softmax", F.cross_entropy),
        (ADD, SIZES | {"kind": "decoder", "hidden": ["blocks.0"]}, "softmax", F.cross_entropy),
        (ADD, {"kind": "own.py:Tied"}, "softmax", F.cross_entropy),
        (PARITY, {"kind": "relu", "width": 4}, "mse", signed_squared_error),
    ],
    ids=["transformer", "decoder", "own", "one output"],
)
def test_it_is_the_whole_hessians_largest_eigenvalue(
    task, model, kind, loss, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sharpness, "_PIECE", 8)
    (tmp_path / "own.py").write_text(OWN)
    spec = resolve_run({"task": task, "model": model, "probes": ["sharpness"]}, {"loss.kind": kind})
    job = Inspection(spec, spec.probes, {0: initial_state(spec).weights})
    readings = inspect_weights(job)["sharpness"]
    assert readings.fault is None
    inputs, labels = map(torch.tensor, splits(spec.task)["train"])
    inputs = inputs.double() if inputs.is_floating_point() else inputs
    network = build_model(spec)
    values = by_finite_differences(network, lambda: loss(network(inputs), labels))
    assert readings.rows[0]["sharpness"] == pytest.approx(values[-1].item(), rel=1e-4)


@pytest.mark.parametrize("scale", [0, 1e-20, 1, 1e12])
def test_a_larger_negative_eigenvalue_is_passed_over_at_any_scale(scale):
    diagonal = scale * np.append(np.linspace(-1, 2, 200), [-9, 3])
    found = largest_eigenvalue(lambda vector: diagonal * vector, len(diagonal))
    assert found == pytest.approx(3 * scale, rel=1e-4, abs=0)
