"""A forward pass through any model, which checks the outputs and collects the hidden layers."""

import functools
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from grokops.errors import InputError
from grokops.models.layers import Network
from grokops.specs.run import RunSpec


def fast_outputs(model: nn.Module, inputs: Tensor) -> Tensor:
    """Return the model's outputs, using its fast form if it has one."""
    outputs: Tensor = model(inputs, fast=True) if isinstance(model, Network) else model(inputs)
    return outputs


def forward(
    spec: RunSpec, model: nn.Module, inputs: Tensor, with_hidden: bool, fast: bool = True
) -> tuple[Tensor, list[Tensor]]:
    """Return the outputs, (n, classes) or (n, 1), and each hidden layer as (rows, width).

    The submodules that `model.hidden` names are always read in the fast form, as in training.
    """
    if isinstance(model, Network) and spec.model.built_in and spec.model.hidden is None:
        return model.activations(inputs, fast) if with_hidden else (model(inputs, fast), [])
    names = spec.model.hidden_names if with_hidden else ()
    seen: dict[str, list[Tensor]] = {name: [] for name in names}
    with ExitStack() as hooks, spec.model.calling():
        for name in names:
            watch = functools.partial(_keep, name, seen[name])
            hooks.enter_context(_submodule(model, name).register_forward_hook(watch))
        outputs = fast_outputs(model, inputs)
    for name in names:
        if not seen[name]:
            raise InputError(
                f"model.hidden names {name}, which training's forward pass never calls"
            )
    layers = [calls[0] if len(calls) == 1 else torch.cat(calls) for calls in seen.values()]
    return _checked(outputs, len(inputs), spec.task.shape.classes), layers


def _submodule(model: nn.Module, name: str) -> nn.Module:
    known: dict[str, nn.Module] = dict(model.named_modules(remove_duplicate=False))
    if name not in known:
        names = ", ".join(filter(None, known)) or "none"
        raise InputError(f"model.hidden names {name}, but the model's submodules are: {names}")
    return known[name]


def _keep(name: str, calls: list[Tensor], module: nn.Module, _: object, output: object) -> None:
    layer = output[0] if isinstance(output, tuple) else output  # as from attention, or an LSTM
    if not (isinstance(layer, Tensor) and layer.ndim >= 2 and layer.is_floating_point()):
        raise InputError(f"model.hidden names {name}, whose output is not floats (..., width)")
    calls.append(layer.flatten(0, -2).clone())  # the next layer may change it in place


def _checked(outputs: object, count: int, classes: int) -> Tensor:
    if not isinstance(outputs, Tensor):
        raise InputError(f"the model must return a tensor of logits, not {type(outputs).__name__}")
    if classes == 2 and outputs.shape in ((count,), (count, 1)):
        return outputs.reshape(count, 1)
    if outputs.shape != (count, classes):
        raise InputError(
            f"the model returns shape {tuple(outputs.shape)} for {count} inputs, and should "
            f"return ({count}, {classes}): the task's labels go from 0 to {classes - 1}"
        )
    return outputs
