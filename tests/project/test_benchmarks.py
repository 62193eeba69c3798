"""The benchmark's peers compute what we do. JAX's gets the same check in every `make bench`."""

import pytest

from benchmarks import peers
from benchmarks.cases import CASES, IDEAS, ROOT
from benchmarks.networks import Form
from benchmarks.torch_peer import torch_steps
from grokops.specs.files import resolve_run


def small(name):
    sizes = {"parity": {}, "transformer-perm": {"task.degree": 4}}
    return resolve_run(CASES[name], sizes.get(name, {"task.modulus": 11}))


@pytest.mark.parametrize("name", CASES)
def test_every_form_of_a_peer_takes_our_steps(name):
    spec = small(name)
    ours = peers.first_losses(spec)
    for form in (Form(), Form("products", "eigenvalues"), Form("sums")):
        steps = torch_steps(spec, form)
        assert [float(next(steps)) for _ in ours] == pytest.approx(ours, rel=1e-4), form


def test_a_peer_with_another_learning_rate_is_refused():
    spec = small("transformer-div")
    other = torch_steps(resolve_run(spec, {"optimizer.lr": 1.1e-3}), Form())
    with pytest.raises(ValueError, match="first losses"):
        peers.checked(other, peers.first_losses(spec))


@pytest.mark.parametrize("name", IDEAS)
def test_an_idea_trains_on_as_many_examples_as_the_built_in_step(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert resolve_run(IDEAS[name].document(), {}).task.sizes == resolve_run({}, {}).task.sizes
