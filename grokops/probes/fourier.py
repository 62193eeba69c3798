"""The Fourier progress measures of Nanda et al. (arXiv:2301.05217).

In a cyclic basis of order m, frequency k of the logits is the pair of components (k, k) and
(−k, −k) of their transform over both operands: the part that is a wave in a + b.
"""

from collections.abc import Callable, Mapping
from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from grokops.models.forward import fast_outputs
from grokops.plugins.interfaces import Probe, ProbeContext
from grokops.probes.numbers import Cyclic, cyclic_structure, embedding_of
from grokops.probes.readings import Reading

Splits = Mapping[str, tuple[Tensor, Tensor]]
_PIECE = 2**14  # examples evaluated at once


class Fourier(Probe):
    """Measures how far the embedding and the logits rely on a few key frequencies."""

    needs_true_labels: ClassVar[bool] = True  # it finds the operation from labels without noise
    share: float = Field(
        0.01, gt=0, le=1, description="A key frequency has this share of the strongest one's power."
    )

    def measure(self, model: nn.Module, data: Splits, context: ProbeContext) -> Reading:
        if "measurer" not in context.cache:
            context.cache["measurer"] = self.against(context.last, data)
        reading: Reading = context.cache["measurer"](model, context.is_landmark)
        return reading

    def against(self, last: nn.Module | None, data: Splits) -> Callable[[nn.Module, bool], Reading]:
        """Return a function that measures a model and, at a landmark, also gives arrays to draw.

        The key frequencies come from `last`, the run's last model. If `last` is None, only the
        embedding is measured.
        """
        group = cyclic_structure(
            *(torch.cat(column) for column in zip(*data.values(), strict=True))
        )
        keys = self._key_frequencies(_logits(last, group)) if last else None
        rows = embedding_of(last, group.inputs[:, 0]) if last else None
        plane = _plane(rows, int(keys[0])) if rows is not None and keys is not None else None
        in_train = group.among(data["train"][0])

        def measure(model: nn.Module, is_landmark: bool) -> Reading:
            found: dict[str, Tensor] = {}
            if (embedding := embedding_of(model, group.inputs[:, 0])) is not None:
                power = spectrum_shares(embedding)
                found |= {"embedding_power": power.float(), "embedding_gini": gini(power)}
                if keys is not None:
                    found["key_power"] = power[keys - 1].sum()
                if is_landmark and plane is not None:
                    found["circle"] = (embedding - embedding.mean(0)) @ plane
            if keys is not None:
                found |= _losses(_logits(model, group), keys, group, in_train)
                found |= {"key_frequencies": keys} if is_landmark else {}
            return {key: value.numpy() for key, value in found.items()}

        return measure

    def _key_frequencies(self, logits: Tensor) -> Tensor:
        """Return the frequencies with at least `share` of the highest power, strongest first."""
        power = _power(_by_sum(logits))
        order = power.argsort(descending=True, stable=True)
        return order[power[order] >= self.share * power.max()] + 1


def _power(rows: Tensor) -> Tensor:
    """Return the power of `rows`, (m, features), at each frequency 1 … ⌊m/2⌋ along the rows."""
    power: Tensor = 2 * torch.fft.rfft(rows, dim=0)[1:].abs().square().sum(1)
    if len(rows) % 2 == 0:
        power[-1] /= 2  # m/2 is its own mirror image
    return power


def spectrum_shares(embedding: Tensor) -> Tensor:
    """Return each frequency's share of the embedding's power."""
    power = _power(embedding)
    return power / power.sum()


def gini(values: Tensor) -> Tensor:
    """Return the Gini coefficient, which is 0 if all values are equal and near 1 for one peak."""
    return (values[:, None] - values).abs().mean() / (2 * values.mean())


@torch.no_grad()
def _logits(model: nn.Module, group: Cyclic) -> Tensor:
    """Return the logits, (m, m, classes), less their mean over classes, which softmax ignores."""
    pieces = group.inputs.flatten(0, 1).split(_PIECE)
    logits = torch.cat([fast_outputs(model, piece.clone()) for piece in pieces]).double()
    return (logits - logits.mean(1, keepdim=True)).view(*group.inputs.shape[:2], -1)


def _sums(m: int) -> Tensor:
    return (torch.arange(m)[:, None] + torch.arange(m)) % m


def _by_sum(logits: Tensor) -> Tensor:
    """Return the mean logits of the pairs with each sum a + b, as (m, classes). Their Fourier
    transform gives the (k, k) components of the logits."""
    m = len(logits)
    return (
        logits.new_zeros(m, logits.shape[2]).index_add(0, _sums(m).flatten(), logits.flatten(0, 1))
        / m
    )


def _losses(logits: Tensor, keys: Tensor, group: Cyclic, in_train: Tensor) -> dict[str, Tensor]:
    """Return the restricted loss and the excluded loss.

    The restricted loss keeps only the constant and the key components of the logits, and is taken
    over every pair. The excluded loss removes the key components, and is taken over the train set.
    """
    m, means = len(logits), _by_sum(logits)
    waves = torch.fft.rfft(means, dim=0)
    is_key = torch.zeros(len(waves), 1).index_fill(0, keys, 1)
    carried, sums = torch.fft.irfft(waves * is_key, m, dim=0), _sums(m)[in_train]
    return {
        "restricted_loss": F.cross_entropy(carried + means.mean(0), group.labels),
        "excluded_loss": F.cross_entropy(logits[in_train] - carried[sums], group.labels[sums]),
    }


def _plane(embedding: Tensor, frequency: int) -> Tensor:
    """Return orthonormal directions, (width, 2), that span this frequency's cosine and sine."""
    wave = torch.fft.rfft(embedding, dim=0)[frequency]
    basis: Tensor = torch.linalg.qr(torch.view_as_real(wave)).Q
    return F.pad(basis, (0, 2 - basis.shape[1]))
