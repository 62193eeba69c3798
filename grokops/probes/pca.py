"""The principal components of a model's embedding."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from grokops.errors import InputError
from grokops.models.activations import activations_of
from grokops.plugins.interfaces import Probe, ProbeContext
from grokops.probes.numbers import embedding_of
from grokops.probes.spectrum import effective_dimension


class PCA(Probe):
    """Measures the leading components of the embedding E, which has a row for each token.

    If E − mean(E) = U S Vᵀ, the tokens' coordinates are the rows of U S, and component i has the
    share sᵢ² / Σ s² of the variance.
    """

    components: int = Field(8, ge=2, le=64, description="How many leading components to keep.")

    @torch.no_grad()
    def measure(
        self, model: nn.Module, data: Mapping[str, tuple[Tensor, Tensor]], context: ProbeContext
    ) -> Mapping[str, Tensor]:
        if "inputs" not in context.cache:
            context.cache["inputs"] = _one_for_each_token(torch.cat([x for x, _ in data.values()]))
        rows = _embedding(model, context.cache["inputs"])
        u, s, _ = torch.linalg.svd(rows - rows.mean(0), full_matrices=False)
        # A component's sign is arbitrary, so its largest coordinate is made positive.
        signs = u.gather(0, u.abs().argmax(0, keepdim=True)).sign()
        padding = (0, max(0, 2 - len(s)))  # a plane needs two components
        coordinates = F.pad(u * s * signs, padding)[:, : self.components].float()
        shares = F.pad(s.square() / s.square().sum(), padding)[: self.components]
        found = {
            "pca/effective_dim": effective_dimension(s.square()),
            "pca/variance": shares.float(),
            "pca/plane": coordinates[:, :2],
        }
        return found | ({"pca/components": coordinates} if context.is_landmark else {})


def _one_for_each_token(inputs: Tensor) -> Tensor:
    """Return inputs that differ only at the position that takes the most tokens, in ascending order
    of the token. For real-valued inputs, return the unit vector of each feature."""
    if inputs.is_floating_point():
        return torch.eye(inputs.shape[1])
    by_position = [column.unique() for column in inputs.T]
    position = max(range(len(by_position)), key=lambda i: len(by_position[i]))
    varied = inputs[0].repeat(len(by_position[position]), 1)
    varied[:, position] = by_position[position]
    return varied


def _embedding(model: nn.Module, inputs: Tensor) -> Tensor:
    """Return the rows that the model looks up for these inputs, or else the outputs of its first
    linear layer, as for one-hot or real-valued inputs."""
    if len(inputs) < 2:
        raise InputError("this task has only one token or feature, so there are no components")
    if (rows := embedding_of(model, inputs)) is not None:
        return rows
    linear = {name for name, module in model.named_modules() if isinstance(module, nn.Linear)}
    for name, outputs in activations_of(model, inputs).items():
        if name in linear:
            return outputs.flatten(1).double()
    raise InputError("the model has no embedding: it looks up no rows, and calls no nn.Linear")
