import numpy as np
import pytest
import torch

from grokops import geomdr_penalty
from grokops.methods import geomdr
from grokops.probes.spectrum import effective_dimension, entropy_rank
from grokops.specs.run import RunSpec
from grokops.updates.schedules import strength


def rows(*shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return (3 + torch.randn(*shape, generator=generator, dtype=dtype)).requires_grad_()


@pytest.mark.parametrize(("shape", "d_star"), [((40, 6), 2), ((5, 4, 2, 6), 0), ((4, 9), 2)])
def test_the_penalty_is_the_tail_of_the_spectrum(shape, d_star):
    hidden = rows(*shape)
    values = np.linalg.eigvalsh(np.cov(hidden.detach().numpy().reshape(-1, shape[-1]).T))[::-1]
    assert geomdr_penalty(hidden, d_star).item() == pytest.approx(values[d_star:].sum())
    assert torch.autograd.gradcheck(lambda h: 2 * geomdr_penalty(h, d_star), hidden)
    share = values[d_star:].sum() / values.sum()
    assert geomdr_penalty(hidden / 30, d_star, normalize=True).item() == pytest.approx(share)
    assert torch.autograd.gradcheck(lambda h: 2 * geomdr_penalty(h, d_star, normalize=True), hidden)


@pytest.mark.parametrize("count", [1, 3])
def test_repeated_zero_eigenvalues_give_a_zero_gradient(count):
    hidden = rows(count, 20)
    geomdr_penalty(hidden, 5).backward()
    assert hidden.grad.abs().max() < 1e-12


def test_autocast_does_not_lower_its_precision():
    hidden = rows(200, 8, dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        inside = geomdr_penalty(hidden, 2)
        (gradient,) = torch.autograd.grad(inside, hidden)
        assert geomdr_penalty(hidden.bfloat16(), 2).dtype == torch.float32
    assert inside == geomdr_penalty(hidden, 2)
    assert torch.equal(gradient, torch.autograd.grad(geomdr_penalty(hidden, 2), hidden)[0])


def test_bad_arguments_raise_and_nan_passes_through():
    with pytest.raises(ValueError, match="below the width, 4"):
        geomdr_penalty(rows(9, 4), 4)
    with pytest.raises(ValueError, match="shape"):
        geomdr_penalty(rows(9), 1)
    assert geomdr_penalty(rows(9, 4) * torch.nan, 1).isnan()


def test_dimensions_of_known_spectra():
    spectra = torch.tensor([[2.0, 2, 2, 0], [3, 1, 0, 0], [0, 0, 0, 0]])
    assert effective_dimension(spectra).tolist() == pytest.approx([3, 1.6, 0])
    assert entropy_rank(spectra).tolist() == pytest.approx([3, 4 / 3**0.75, 0])


@pytest.mark.parametrize("smallest", [-1, -6])
def test_purification_finds_the_leading_subspace(smallest):
    basis = torch.linalg.qr(rows(32, 32).detach()).Q
    matrix = basis * torch.logspace(0, smallest, 32) @ basis.T
    found = geomdr.leading_projector(matrix.expand(32, -1, -1), torch.arange(32.0))
    for rank, projector in enumerate(found):
        assert (projector - basis[:, :rank] @ basis[:, :rank].T).abs().max() < 1e-3, rank


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_purification_in_float32_is_as_good_as_its_input(scale):
    """On a slowly falling spectrum like a wide layer's, whose neighbours differ by 7%."""
    basis, ranks = torch.linalg.qr(rows(128, 128).detach()).Q, [0, 4, 16, 48, 64]
    matrix = basis * torch.logspace(0, -4, 128) @ basis.T
    given = (scale * matrix).float().expand(5, -1, -1)
    for rank, found in zip(
        ranks, geomdr.leading_projector(given, torch.tensor(ranks)), strict=True
    ):
        assert (found - basis[:, :rank] @ basis[:, :rank].T).abs().max() < 1e-4, rank


def test_the_schedule():
    def strengths(steps, **section):
        return [strength(RunSpec(regularizer=section).regularizer, step) for step in steps]

    linear = strengths(
        (99, 100, 110, 140, 999), lambda_max=8, start=100, ramp=40, ramp_shape="linear"
    )
    assert linear == [0, 0, 2, 8, 8]
    cosine = strengths((100, 110, 115, 130), lambda_max=8, start=100, ramp=30)
    assert cosine == pytest.approx([0, 2, 4, 8])
    assert strengths((4, 5), start=5, ramp=0) == [0, 1]
