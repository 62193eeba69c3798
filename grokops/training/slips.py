"""Common slips in a model, which train without an error and give plausible, wrong numbers."""

import functools
from collections.abc import Iterator
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from grokops.models.forward import forward
from grokops.specs.run import RunSpec

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)


def slips(spec: RunSpec, model: nn.Module, inputs: Tensor) -> Iterator[str]:
    """Each may be meant, and so is a warning. `model` is in evaluation mode."""

    def answer(rows: Tensor) -> Tensor:
        return forward(spec, model, rows.clone(), with_hidden=False)[0]

    outputs, half = answer(inputs), max(len(inputs) // 2, 1)
    if not _alike(outputs, answer(inputs)):
        yield "it is random in evaluation mode; does F.dropout lack training=self.training?"
    elif not _alike(outputs[-half:], answer(inputs[-half:])):
        yield (
            "an example's logits depend on the other examples; does an attention or recurrent "
            "layer lack batch_first=True?"
        )
    if strays := _leaves(outputs) - set(model.parameters()):
        yield (
            f"{len(strays)} tensor(s) that need a gradient are not among its parameters, and are "
            "never trained; are layers kept in a list, and not in an nn.ModuleList?"
        )
    probabilities = (outputs >= 0).all() and _alike(outputs.sum(1), torch.ones(len(outputs)))
    if probabilities and spec.loss.kind in ("softmax", "stablemax"):
        yield "its outputs sum to 1, but the loss takes logits; does it end in a softmax?"
    yield from _hidden_slips(spec, model, inputs)


def _alike(one: Tensor, other: Tensor) -> bool:
    return torch.allclose(one, other, 1e-3, 1e-4 * one.abs().max().item(), equal_nan=True)


def _leaves(outputs: Tensor) -> set[Tensor]:
    """The tensors that a backward pass would reach."""
    seen, waiting = set(), [outputs.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return {node.variable for node in seen if hasattr(node, "variable")}


def _hidden_slips(spec: RunSpec, model: nn.Module, inputs: Tensor) -> Iterator[str]:
    names = spec.model.hidden or ()
    calls: list[tuple[str, torch.Size]] = []

    def note(name: str, module: nn.Module, _: object, output: Tensor | tuple[Tensor]) -> None:
        calls.append((name, (output[0] if isinstance(output, tuple) else output).shape))

    with ExitStack() as hooks:
        for name in names:
            watch = functools.partial(note, name)
            hooks.enter_context(model.get_submodule(name).register_forward_hook(watch))
        forward(spec, model, inputs.clone(), with_hidden=False)
    order = [name for name, _ in calls]
    convolutional = any(isinstance(layer, _CONVOLUTIONS) for layer in model.modules())
    for name, shape in dict(calls).items():
        if (count := order.count(name)) > 1:
            yield f"{name!r} is called {count} times, and all its outputs count as one hidden layer"
        if convolutional and len(shape) > 2:
            yield (
                f"the features of {name!r} are taken to be the last {shape[-1]} of (n, "
                f"{', '.join(map(str, shape[1:]))}); for channels, name a submodule that puts them "
                f"last"
            )
    if order and order[-1] != names[-1]:
        yield f"collapse is read off {names[-1]!r}, named last, but {order[-1]!r} is deeper"
