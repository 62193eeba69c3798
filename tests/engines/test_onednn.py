"""oneDNN gives torch's derivatives, and gets only the products on which it is quick."""

import contextlib

import pytest
import torch
import torch.nn.functional as F

from grokops.engines import onednn
from grokops.models import fast_decoder
from grokops.models.building import build_model
from grokops.specs.files import resolve_run
from grokops.tasks import splits

pytestmark = pytest.mark.skipif(
    not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN here"
)


@pytest.mark.parametrize("kind", ["transformer", "mlp", "decoder", "quadratic"])
@pytest.mark.parametrize("twice", [False, True])
def test_onednn_gives_torchs_first_and_second_derivatives(kind, twice, monkeypatch):
    for limit in ("_MULTIPLICATIONS", "_SIDE", "_USES_OF_A_COPY"):
        monkeypatch.setattr(onednn, limit, 0)
    monkeypatch.setattr(fast_decoder, "_MANY_ENTRIES", 0)
    spec = resolve_run({}, {"model.kind": kind, "task.modulus": 11})
    model, pairs = build_model(spec), torch.tensor(splits(spec.task)["train"][0])
    weights, found = [*model.parameters()], []
    for linears in (contextlib.nullcontext(), onednn.OneDnnLinears()):
        with linears:
            loss = model(pairs, fast=True).square().mean()
        if twice:
            first = torch.autograd.grad(loss, weights, create_graph=True)
            loss = loss + sum(gradient.square().sum() for gradient in first)
        found.append(torch.cat([part.flatten() for part in torch.autograd.grad(loss, weights)]))
    assert (found[1] - found[0]).norm() < 1e-5 * found[0].norm()


@pytest.mark.parametrize(
    ("rows", "features", "outputs", "positions", "products"),
    [
        (256, 128, 512, 1, 3),
        (256, 256, 256, 4, 2),  # the weight's gradient would read rows with gaps between them
        (512, 128, 128, 1, 2),  # the weight's gradient would not repay a copy
        (32, 40, 1000, 1, 0),
        (4096, 2048, 1, 1, 0),
    ],
)
def test_onednn_gets_only_large_products_and_never_its_reference_kernel(
    rows, features, outputs, positions, products, capfd
):
    x = torch.ones(rows, positions, features, requires_grad=True)
    weight = torch.ones(outputs, features, requires_grad=True)
    with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
        with onednn.OneDnnLinears():
            out = F.linear(x[:, -1], weight)
        out.backward(torch.ones_like(out))
    assert (weight.grad == rows).all()
    calls = [line for line in capfd.readouterr().out.splitlines() if ",inner_product," in line]
    assert not [line for line in calls if ",ref:" in line]
    assert len(calls) == products
