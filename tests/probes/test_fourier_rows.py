"""`fourier` finds the numbers among a task's tokens, and among a model's rows."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import grokops
from grokops.api.analysis import analyze
from grokops.models.building import build_model
from grokops.probes.fourier import Fourier
from grokops.probes.numbers import cyclic_structure
from grokops.specs.files import resolve_run
from grokops.storage.location import Location
from tests import lab

P, FREQUENCY = 11, 3
ANGLES = 2 * torch.pi * FREQUENCY * torch.arange(P) / P
CIRCLE = torch.stack([ANGLES.cos(), ANGLES.sin()], 1)
A, B = torch.cartesian_prod(torch.arange(P), torch.arange(P)).T
LOOKUPS = {
    "module": lambda table, x: table(x),
    "positions first": lambda table, x: table(x.T).transpose(0, 1),
    "flattened": lambda table, x: table(x.flatten()).unflatten(0, x.shape),
    "indexed": lambda table, x: table.weight[x],
}


class Clock(nn.Module):
    """Adds two angles. A table of positions comes first, and three special rows lead its own."""

    def __init__(self, look_up, shift=3, operands=(0, 1), first_class=0):
        super().__init__()
        self.look_up, self.shift, self.operands = look_up, shift, operands
        self.first_class = first_class
        self.positions = nn.Embedding(64, 2)
        self.table = nn.Embedding.from_pretrained(torch.cat([torch.randn(3, 2), CIRCLE]))

    def forward(self, x):
        positions = self.positions(torch.arange(x.shape[1]))
        rows = self.look_up(self.table, x + self.shift) + 0 * positions
        a, b = (torch.complex(*rows[:, column].T) for column in self.operands)
        return F.pad(20 * torch.view_as_real(a * b) @ CIRCLE.T, (self.first_class, 0), value=-99)


def assert_reads_the_circle(model, inputs, labels):
    data = {"train": (inputs[::2], labels[::2]), "test": (inputs[1::2], labels[1::2])}
    found = Fourier().against(model, data)(model, True)
    assert found["key_frequencies"].tolist() == [FREQUENCY]
    assert found["key_power"] == pytest.approx(1)
    assert found["embedding_gini"] == pytest.approx(4 / 5)  # one of five frequencies has it all
    loss = (20 * ANGLES.cos()).logsumexp(0) - 20
    assert found["restricted_loss"] == pytest.approx(loss.item(), rel=1e-3)
    assert found["excluded_loss"] == pytest.approx(torch.tensor(P).log().item(), rel=1e-3)


@pytest.mark.parametrize("how", LOOKUPS)
def test_the_embedding_is_the_rows_that_the_model_looks_up(how):
    assert_reads_the_circle(Clock(LOOKUPS[how]), torch.stack([A, B], 1), (A + B) % P)


@pytest.mark.parametrize("first_class", [0, 3])
def test_a_task_may_have_special_tokens_around_and_before_its_numbers(first_class):
    zero = torch.zeros_like(A)
    inputs = torch.stack([zero, A + 3, zero + 2, B + 3, zero + 1], 1)  # <eos> a + b =
    model = Clock(LOOKUPS["module"], 0, (1, 3), first_class)
    assert_reads_the_circle(model, inputs, (A + B) % P + first_class)


@pytest.mark.parametrize("lowest", [0, 1])
def test_division_is_found_behind_special_tokens(lowest):
    result, b = (x[(lowest <= A) & (B > 0)] for x in (A, B))
    group = cyclic_structure(torch.stack([result * b % P, b], 1) + 2, result)
    a, b = (group.inputs - 2).unbind(-1)
    places = (torch.arange(P - 1)[:, None] + torch.arange(P - 1)) % (P - 1)
    assert torch.equal(group.labels[places] * b % P, a)


@pytest.mark.parametrize("kind", ["transformer", "mlp", "decoder", "quadratic", "relu"])
def test_the_embedding_of_each_built_in_model(kind):
    model = build_model(resolve_run({}, {"task.modulus": P, "model.kind": kind}))
    rows = model.first.weight.T[:P] if hasattr(model, "first") else model.embedding.weight
    power = torch.fft.fft(rows.detach(), dim=0)[1:6].abs().square().sum(1)
    found = Fourier().against(None, {"train": (torch.stack([A, B], 1), (A + B) % P)})(model, False)
    assert found["embedding_power"] == pytest.approx((power / power.sum()).numpy(), rel=1e-4)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        (torch.stack([A, B], 1).float(), "real values"),
        (torch.stack([A, B, A], 1), "differ in 3 token"),
        (torch.stack([A, B], 1), r"is not a \+ b"),
    ],
)
def test_a_task_without_a_basis_is_told_why(inputs, cause):
    with pytest.raises(grokops.InputError, match=cause):
        cyclic_structure(inputs, (A * A + B) % P)


def test_analyze_refuses_before_replaying_if_no_probe_works(store, tmp_path):
    result, executor = lab.run(lab.tiny(steps=30), store), lab.Inline()
    with pytest.raises(grokops.InputError, match=r"fourier: .*no Fourier basis"):
        analyze(
            Location.of(store),
            result.run_id,
            {},
            ["fourier"],
            tmp_path / "out",
            1,
            executor=executor,
        )
    assert executor.steps == 0
    assert not (tmp_path / "out").exists()
