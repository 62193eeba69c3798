"""Finding out whether a user's model and loss train in a batch as they do alone.

A batch calls one module for all its runs, and a compiled step never calls it again. So the module
must be a pure function of its parameters, its buffers and its inputs, the same for every seed.
"""

import pickle
import random
import re

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from grokops.engines.base import CannotStack
from grokops.engines.batched.optimizers import pack
from grokops.engines.batched.program import Fixed, Program
from grokops.engines.torch_engine import TorchEngine
from grokops.errors import cause_of
from grokops.models.building import tensors_of
from grokops.models.layers import Network
from grokops.plugins.attributes import Attributes
from grokops.specs.run import RunSpec

_TOLERANCE = 1e-3
_ADVICE = re.compile(r"\. (Please|For) .*?(?= \(in |$)")  # torch's, to those who call `vmap`


def admit(program: Program, spec: RunSpec) -> None:
    """Raise `CannotStack` unless the program computes what this run's own model and loss do."""
    # A built-in network of two forms is known to be pure. Any other model may have dropout.
    is_known = isinstance(program.model, Network) and spec.model.built_in and spec.loss.built_in
    if is_known or spec.seed in program.admitted:
        return
    try:
        _compare(program, spec)
    except (CannotStack, torch.OutOfMemoryError):
        raise
    except Exception as error:  # `vmap` refuses dropout, `.item()`, `.data` and much else
        raise CannotStack(_ADVICE.sub("", cause_of(error))) from error
    program.admitted.add(spec.seed)


def _compare(program: Program, spec: RunSpec) -> None:
    # The program is tried at weights that it has never seen. They also wake a layer that starts at
    # zero, which would hide all that comes before it.
    alone = TorchEngine(spec.model_copy(update={"regularizer": None}), None, program.device)
    weights = alone.learner.packed[0]
    noise = torch.randn(weights.shape, generator=torch.Generator().manual_seed(0))
    weights.add_(noise.to(weights), alpha=0.01)
    inputs, labels = (column[: spec.examples_per_step] for column in alone.data["train"])
    alone.data = {"train": (inputs, labels)}
    if any(parameter._backward_hooks for parameter in alone.model.parameters()):
        raise CannotStack("a parameter has a hook")

    tensors = _tensors_and_versions(alone)
    followed = [Attributes(alone.model, tensors_of(alone.model)), Attributes(alone.loss)]
    alone.compute_gradient()
    if changed := [path for attributes in followed for path in attributes.changed()]:
        raise CannotStack(f"{changed[0]} changes as it runs")
    expected = alone.evaluate()
    if changed := sorted({name for name, *_ in tensors ^ _tensors_and_versions(alone)}):
        raise CannotStack(f"{changed[0]} changes as it runs")
    if alone.learner.unused:
        raise CannotStack(f"the loss does not depend on {min(alone.learner.unused)}")

    fixed = pack(program, spec, alone.state())[1]
    stack: tuple[Tensor, Fixed, Tensor, Tensor] = tree_map(
        lambda tensor: tensor.to(program.device)[None], (weights, fixed, inputs, labels)
    )
    generators = _generators()
    gradient = torch.vmap(program.gradient)(*stack)
    with torch.no_grad():
        # Only without a gradient does `vmap` notice a change through `.data`.
        torch.vmap(program.score)(*stack, with_hidden=False, training=True)
        loss, _, covariances = torch.vmap(program.score)(*stack, with_hidden=True)
    if _generators() != generators:
        raise CannotStack("it draws random numbers")
    found = [gradient, loss.cpu(), *covariances]
    true = [alone.learner.gradient, expected.scores["train/loss"], *expected.covariances]
    if not all(map(_is_close, found, true)):
        raise CannotStack("it depends on more than its own parameters, buffers and inputs")


def _tensors_and_versions(engine: TorchEngine) -> set[tuple[str, Tensor, int]]:
    """torch counts each change to a tensor in place, even one that leaves its values alone."""
    return {(name, tensor, tensor._version) for name, tensor in tensors_of(engine.model).items()}


def _generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def _is_close(found: Tensor, true: Tensor) -> bool:
    return bool((found - true).norm() <= _TOLERANCE * true.norm())
