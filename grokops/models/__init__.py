"""The built-in models, a file for each kind, and how any run's model is built and filled."""

from collections.abc import Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from grokops.errors import InputError
from grokops.specs.isolation import seeded, undisturbed
from grokops.specs.run import RunSpec


def build_model(spec: RunSpec) -> nn.Module:
    """As initialised, on the CPU. The caller's random state is left alone."""
    shape = spec.task.shape
    with undisturbed(), seeded(spec.seed), spec.model.calling():
        model: object = spec.model.plugin().build(shape)
        if not isinstance(model, nn.Module):
            raise InputError(f"build must return an nn.Module, not {type(model).__name__}")
        if any(map(nn.parameter.is_lazy, model.parameters())):
            dtype = torch.float32 if shape.vocabulary is None else torch.int64
            model.eval()(torch.zeros(2, shape.length, dtype=dtype))
    with torch.no_grad():
        for parameter in model.parameters() if spec.model.init_scale != 1 else ():
            parameter.mul_(spec.model.init_scale)
    return model.cpu()


def tensors_of(model: nn.Module) -> dict[str, Tensor]:
    """Its parameters and buffers. One that is tied to an earlier one is left out."""
    return dict(model.named_parameters()) | dict(model.named_buffers())


def starting_model(spec: RunSpec) -> nn.Module:
    """The run's model at step 0: as initialised, and then with what `model.weights` has."""
    model, given = build_model(spec), spec.model.loaded
    if given is None:
        return model
    assert given.arrays, "a stored spec holds no weights"
    own = model.state_dict(keep_vars=True) | tensors_of(model)
    for name, array in given.arrays.items():
        if name not in own:
            raise InputError(
                f"{spec.model.weights} has {name}, which the model lacks; it has {', '.join(own)}"
            )
        if array.shape != own[name].shape:
            raise InputError(
                f"{spec.model.weights} has {name} with shape {array.shape}, "
                f"and the model with {tuple(own[name].shape)}"
            )
        own[name].detach().copy_(torch.tensor(array))
    return model


def fill(model: nn.Module, weights: Mapping[str, NDArray[Any]]) -> None:
    """With a state's weights. A buffer may have come into being, or grown, in training."""
    parameters, own = dict(model.named_parameters()), tensors_of(model)
    for name, parameter in parameters.items():
        if name not in weights or weights[name].shape != parameter.shape:
            raise InputError(f"the stored weights do not fit the model's {name}")
    for name, array in weights.items():
        if name in own:
            own[name].data = torch.tensor(array, device=own[name].device)
        else:
            owner, _, leaf = name.rpartition(".")
            model.get_submodule(owner).register_buffer(leaf, torch.tensor(array))


def load_model(spec: RunSpec, weights: Mapping[str, NDArray[Any]]) -> nn.Module:
    model = build_model(spec)
    fill(model, weights)
    return model.eval()
