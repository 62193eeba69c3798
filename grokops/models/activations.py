"""Reading what every submodule of a model computes, by name and with the examples first."""

import collections
import functools
import inspect
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from grokops.errors import InputError
from grokops.plugins.interfaces import TaskShape


def checked_inputs(inputs: Tensor | ArrayLike, task: TaskShape) -> Tensor:
    """Return a user's inputs as the tensor that the model takes, or refuse them with the cause."""
    wanted = f"inputs should be numbers of shape (n, {task.length}), a row for each example"
    try:
        array = inputs.numpy(force=True) if isinstance(inputs, Tensor) else np.asarray(inputs)
    except (TypeError, ValueError):
        raise InputError(wanted) from None
    if array.dtype.kind not in "biuf" or array.shape[1:] != (task.length,) or not len(array):
        raise InputError(f"{wanted}, and these are {array.dtype} of shape {array.shape}")
    if task.vocabulary is None:
        return torch.from_numpy(array.astype(np.float32))
    if (unknown := array[~np.isin(array, np.arange(task.vocabulary))]).size:
        raise InputError(
            f"the task's tokens go from 0 to {task.vocabulary - 1}, and inputs has {unknown[0]}"
        )
    return torch.from_numpy(array.astype(np.int64))


def activations_of(model: nn.Module, inputs: Tensor) -> dict[str, Tensor]:
    """Return each submodule's output by its name, in the order computed, and then `logits`.

    The examples' axis is moved to the front. An output without such an axis, like a table of
    positions, is left out.
    """
    # The examples' axis is the only one whose size follows their number.
    count = len(inputs)
    other_count = 3 if count == 2 else 2
    others = _outputs(model, inputs[torch.arange(other_count) % count])
    found = {}
    for name, output in _outputs(model, inputs).items():
        sizes = list(zip(output.shape, others[name].shape if name in others else (), strict=False))
        if sizes.count((count, other_count)) == 1:
            found[name] = output.movedim(sizes.index((count, other_count)), 0)
    return found


@torch.no_grad()
def _outputs(model: nn.Module, inputs: Tensor) -> dict[str, Tensor]:
    """Return each submodule's output. The second call of a submodule is NAME#2, and so on."""
    found: dict[str, Tensor] = {}
    calls = collections.Counter[str]()

    def keep(name: str, module: nn.Module, args: Any, kwargs: Any, output: object) -> None:
        calls[name] += 1
        if calls[name] > 1:
            name = f"{name}#{calls[name]}"
        if type(module) is nn.MultiheadAttention:
            found[f"{name}.attention"] = _pattern(module, args, kwargs)
        first = output[0] if isinstance(output, tuple) else output  # as from attention or an LSTM
        if isinstance(first, Tensor):
            found[name] = first.clone()  # the next layer may change it in place

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            watch = functools.partial(keep, name or "logits")
            hooks.enter_context(module.register_forward_hook(watch, with_kwargs=True))
        model(inputs.clone())
    return found


def _pattern(attention: nn.MultiheadAttention, args: Any, kwargs: Any) -> Tensor:
    """Repeat a call of torch's attention, asking for its pattern, (n, heads, query, key)."""
    given = inspect.signature(attention.forward).bind(*args, **kwargs).arguments
    given.update(need_weights=True, average_attn_weights=False)
    _, pattern = attention.forward(**given)
    assert pattern is not None
    return pattern
