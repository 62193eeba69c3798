"""Trying out a run's plug-ins for a few steps, so that a fault shows before hours are spent."""

import functools
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor, nn

from grokops.engines.torch_engine import TorchEngine
from grokops.errors import InputError, cause_of
from grokops.models.building import missing_weights
from grokops.models.forward import forward
from grokops.plugins.isolation import undisturbed
from grokops.specs import limits
from grokops.specs.lineage import without_regularizer
from grokops.specs.method import method_section
from grokops.specs.run import RunSpec, penalised_layers
from grokops.tasks import Examples, splits

_EXAMPLES = 67  # a prime, so that it is unlikely to equal any of the model's dimensions


def try_out(spec: RunSpec) -> list[str]:
    """Train for a few steps, and return warnings of likely mistakes in the model.

    A fault raises an InputError with its cause. Methods are not tried out, because a faulty method
    fails only its own runs.
    """
    plain = without_regularizer(spec)
    try:
        with undisturbed():
            torch.set_num_threads(1)
            sample = {
                name: Examples(inputs[:_EXAMPLES], labels[:_EXAMPLES])
                for name, (inputs, labels) in splits(spec.task, spec.seed).items()
            }
            engine = TorchEngine(plain, None, examples=sample)
            engine.train(2)
            _check_layers(spec, engine)
            engine.evaluate()
            if engine.learner.has_own_code:
                _check_resuming(engine, TorchEngine(plain, engine.state(), examples=sample))
            found = []
            if missing := ", ".join(missing_weights(spec)):
                found.append(f"{spec.model.weights} lacks these, which start as usual: {missing}")
            if spec.model.hidden or not spec.model.built_in:
                found += likely_mistakes(spec, engine.model.eval(), engine.data["train"][0])
            return found
    except Exception as error:  # a user's plug-in may raise anything
        own = (s for s in plain.plugins if s.built_in is None or s is plain.model)
        names = ", ".join(f"{s.REGISTRY.section}.{s.REGISTRY.key} = {s.which}" for s in own)
        raise InputError(f"{names}: {cause_of(error)}") from error


def _check_layers(spec: RunSpec, engine: TorchEngine) -> None:
    inputs = engine.data["train"][0]
    with torch.no_grad():
        layers = forward(spec, engine.model, inputs.clone(), with_hidden=True)[1]
        doubled = torch.cat([inputs, inputs])
        of_doubled = forward(spec, engine.model, doubled, True)[1] if spec.model.built_in else []
    for i, (name, rows) in enumerate(zip(spec.model.hidden_names, layers, strict=True)):
        if spec.model.built_in and len(of_doubled[i]) != 2 * len(rows):
            raise InputError(
                f"model.hidden names {name}, which training computes once for each token, and not "
                "for each example; name a later submodule"
            )
        if (width := rows.shape[1]) > limits.FEEDFORWARD:
            limit = f"{limits.FEEDFORWARD:,}"
            raise InputError(f"model.hidden names {name}, of width {width:,}; the limit is {limit}")
        for key, method in spec.named_methods.items():
            acts = method.is_geomdr and i in penalised_layers(spec.model, method)
            if acts and method.d_star >= width:
                raise InputError(
                    f"{method_section(key)}.d_star = {method.d_star} must be below {width}, "
                    f"the width of {name!r}"
                )


def _check_resuming(going_on: TorchEngine, resumed: TorchEngine) -> None:
    """Refuse training that differs after a resume, as with a global counter or unseeded draws."""
    going_on.train(2)
    resumed.train(2)
    theirs = resumed.state().weights
    for name, array in going_on.state().weights.items():
        if not np.array_equal(array, theirs[name], equal_nan=True):
            raise InputError(
                f"training does not repeat itself after a resume ({name} differs). Keep what "
                "changes on `self`, not in a global or on a class, and draw random numbers "
                "from the global generators"
            )


_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)


def likely_mistakes(spec: RunSpec, model: nn.Module, inputs: Tensor) -> Iterator[str]:
    """Yield a warning for each likely mistake in `model`, which must be in evaluation mode. None of
    them is an error, because the user may have intended it."""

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
    yield from _hidden_layer_mistakes(spec, model, inputs)


def _alike(one: Tensor, other: Tensor) -> bool:
    return torch.allclose(one, other, 1e-3, 1e-4 * one.abs().max().item(), equal_nan=True)


def _leaves(outputs: Tensor) -> set[Tensor]:
    """Return the leaf tensors that a backward pass from `outputs` would reach."""
    seen, waiting = set(), [outputs.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return {node.variable for node in seen if hasattr(node, "variable")}


def _hidden_layer_mistakes(spec: RunSpec, model: nn.Module, inputs: Tensor) -> Iterator[str]:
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
