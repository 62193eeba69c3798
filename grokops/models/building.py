"""Building any run's model, and filling it with weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from grokops.errors import InputError
from grokops.plugins.attributes import PREFIX, Attributes
from grokops.plugins.isolation import seeded, undisturbed
from grokops.specs.run import RunSpec

_WRAPPERS = ("module", "_orig_mod")  # what DataParallel and torch.compile add to a tensor's name


def build_model(spec: RunSpec) -> nn.Module:
    """Return the newly initialised model on the CPU, leaving the caller's random state alone."""
    shape = spec.task.shape
    with undisturbed(), seeded(spec.seed), spec.model.calling():
        model: object = spec.model.plugin().build(shape)
        if not isinstance(model, nn.Module):
            raise InputError(f"build must return an nn.Module, not {type(model).__name__}")
        if any(map(nn.parameter.is_lazy, model.parameters())):
            dtype = torch.float32 if shape.vocabulary is None else torch.int64
            model.eval()(torch.zeros(2, shape.length, dtype=dtype))
    if spec.model.init_scale != 1:
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.mul_(spec.model.init_scale)
    return model.cpu()


def tensors_of(model: nn.Module) -> dict[str, Tensor]:
    """Return the model's parameters and buffers. A tied tensor appears under its first name."""
    return dict(model.named_parameters()) | dict(model.named_buffers())


def starting_model(spec: RunSpec) -> nn.Module:
    """Return the run's model at step 0, with any weights that `model.weights` gives."""
    model = build_model(spec)
    for tensor, array in _given_tensors(spec, model).items():
        tensor.detach().copy_(torch.tensor(array))
    return model


def missing_weights(spec: RunSpec) -> list[str]:
    """Return the names of the model's tensors that the `model.weights` file lacks."""
    if spec.model.loaded is None:
        return []
    model = build_model(spec)
    given, saved = _given_tensors(spec, model), model.state_dict()
    return [name for name, t in tensors_of(model).items() if name in saved and t not in given]


def _unwrapped(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def _given_tensors(spec: RunSpec, model: nn.Module) -> dict[Tensor, NDArray[Any]]:
    """Map each of the model's tensors to its array in the `model.weights` file, if it has one."""
    if spec.model.loaded is None:
        return {}
    file, arrays = spec.model.weights, spec.model.loaded.arrays
    assert arrays, "a stored spec holds no weights"
    own = model.state_dict(keep_vars=True) | tensors_of(model)
    unwrapped = {_unwrapped(name): tensor for name, tensor in own.items()}
    names: dict[Tensor, str] = {}
    for name, array in arrays.items():
        if name.startswith(PREFIX):
            continue
        tensor = own.get(name, unwrapped.get(_unwrapped(name)))
        if tensor is None:
            raise InputError(f"{file} has {name}, which the model lacks; it has {', '.join(own)}")
        if array.shape != tensor.shape:
            raise InputError(
                f"{file} has {name} with shape {array.shape}, "
                f"and the model with {tuple(tensor.shape)}"
            )
        first = names.setdefault(tensor, name)
        if not np.array_equal(array, arrays[first], equal_nan=True):
            raise InputError(
                f"{file} has different values for {first} and {name}, which are one tied weight in "
                "the model; untie them, or leave one out of the file"
            )
    return {tensor: arrays[name] for tensor, name in names.items()}


def fill(model: nn.Module, weights: Mapping[str, NDArray[Any]]) -> None:
    """Load a state's weights into the model, with any buffer that training created or resized."""
    parameters, own = dict(model.named_parameters()), tensors_of(model)
    for name, parameter in parameters.items():
        if name not in weights or weights[name].shape != parameter.shape:
            raise InputError(f"the stored weights do not fit the model's {name}")
    for name, array in weights.items():
        if name in own:
            own[name].data = torch.tensor(array, device=own[name].device)
        elif not name.startswith(PREFIX):
            owner, _, leaf = name.rpartition(".")
            model.get_submodule(owner).register_buffer(leaf, torch.tensor(array))


def load_model(spec: RunSpec, weights: Mapping[str, NDArray[Any]]) -> nn.Module:
    """Return the run's model with these weights, in evaluation mode."""
    model = build_model(spec)
    fill(model, weights)
    if any(name.startswith(PREFIX) for name in weights):
        Attributes(model, tensors_of(model)).restore(weights)
    return model.eval()
