"""Muon's update against torch's own."""

import pytest
import torch

from grokops.specs.optimizer import OptimizerSpec
from grokops.updates.muon import muon


@pytest.mark.parametrize("rank", [2, 16])
def test_muon_moves_matrices_of_any_shape_and_rank_as_torch_does(rank):
    torch.manual_seed(0)
    shapes = {"wide": (16, 40), "tall": (40, 16), "square": (16, 16)}
    start = {name: torch.randn(shape) for name, shape in shapes.items()}
    ours, stock = ({name: w.clone() for name, w in start.items()} for _ in range(2))
    groups = [{"params": [w], "weight_decay": 0 if n == "tall" else 0.5} for n, w in stock.items()]
    optimizer = torch.optim.Muon(groups, lr=0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    spec = OptimizerSpec(kind="muon", weight_decay=0.5, momentum=0.9)
    momenta = {name: torch.zeros(shape) for name, shape in shapes.items()}
    for _ in range(2):
        gradients = {n: torch.randn(r, rank) @ torch.randn(rank, c) for n, (r, c) in shapes.items()}
        for name, weight in stock.items():
            weight.grad = gradients[name]
        optimizer.step()
        muon(ours, gradients, momenta, spec, 0.1, spared={"tall"})
    for name, weight in stock.items():
        assert (ours[name] - weight).norm() < 0.05 * (weight - start[name]).norm(), name
