"""The neighbourhood distance ρ."""

import math

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from grokops.models.forward import forward
from grokops.probes.neighbors import neighbor_distance
from tests import lab


def by_a_tree(rows, k):
    unit = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return KDTree(unit).query(unit, k + 1)[0][:, 1:].mean()


def test_on_a_circle_it_is_the_chord_whatever_the_lengths():
    angles = torch.arange(600) * 2 * math.pi / 600
    rows = torch.stack([angles.cos(), angles.sin()], 1) * torch.linspace(1, 9, 600)[:, None]
    assert neighbor_distance(rows, 2) == pytest.approx(2 * math.sin(math.pi / 600), rel=1e-4)


def test_the_probe_measures_each_hidden_layer_on_the_train_set(store):
    probes = [{"kind": "neighbors", "params": {"k": 3}}]
    model = {"kind": "mlp", "heads": None, "feedforward": None}
    result = lab.run(lab.tiny(steps=10, model=model, probes=probes), store)
    _, hidden = forward(result.spec, result.model(10), result.data["train"][0], with_hidden=True)
    found = result.curve.filter(like="probe/").iloc[-1].to_dict()
    expected = [by_a_tree(layer.detach().double().numpy(), 3) for layer in hidden]
    assert found == pytest.approx({f"probe/rho/layer{i}": expected[i] for i in range(4)}, rel=1e-4)
