"""The classes that built-in and users' plug-ins derive from. Importing them loads no torch."""

from __future__ import annotations

import inspect
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import (
    BaseModel,
    ConfigDict,
)


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclass(frozen=True)
class TaskShape:
    """What a model is told of its task."""

    length: int
    vocabulary: int | None  # None: the inputs are real-valued
    classes: int


@dataclass(frozen=True)
class Context:
    """What a method gets if it declares a further argument, `context`."""

    step: int
    weights: Mapping[str, Tensor]  # by name; for a penalty they can be differentiated
    logits: Tensor | None = None  # for a penalty, of this step's examples
    labels: Tensor | None = None
    name: str | None = None  # for a transform, of the parameter


@dataclass(frozen=True)
class ProbeContext:
    """What a probe gets if it declares a further argument, `context`."""

    step: int
    hidden: Callable[[Tensor], list[Tensor]]  # from inputs to each hidden layer, (rows, width)
    last: nn.Module | None  # the run's last model, for a built-in probe that asks for it
    is_landmark: bool  # whether this is step 0, or that of memorisation, collapse or grokking
    cache: dict[str, Any]  # shared by some of a run's steps, for what is the same at all of them


class Model(Frozen):
    """An architecture. Its pydantic fields are the spec's `model.params`."""

    @abstractmethod
    def build(self, task: TaskShape) -> nn.Module:
        """A module from inputs (n, task.length) to logits (n, task.classes). It is seeded."""


class Task(Frozen):
    """A data set. Its pydantic fields are the spec's `task.params`."""

    @abstractmethod
    def examples(self) -> tuple[Any, ...]:
        """(inputs, labels), or (inputs, labels, is_train), as arrays, tensors or lists.

        Inputs are (n, length): whole numbers are tokens, and floats are features.
        """


class Loss(Frozen):
    """What training lowers. Its pydantic fields are the spec's `loss.params`."""

    @abstractmethod
    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Of each example: (n, classes), (n,) → (n,)."""


class Probe(Frozen):
    """Measures of a model at a step. It gets a copy, and so cannot alter a run."""

    @abstractmethod
    def measure(
        self, model: nn.Module, data: Mapping[str, tuple[Tensor, Tensor]]
    ) -> Mapping[str, float]:
        """Logged as probe/KEY. `data` has (inputs, labels) under `train`, `test` and any `val`."""


class Regularizer(Frozen):
    """A penalty on the hidden layers. Its pydantic fields are the spec's `regularizer.params`."""

    @abstractmethod
    def penalty(self, hidden: list[Tensor], state: dict[str, Tensor]) -> Tensor:
        """A scalar, added to the loss times λ(t).

        `hidden` has one (rows, width) tensor a layer. Tensors and numbers put in `state` are
        there at the next step, also after a resume.
        """


class GradientTransform(Frozen):
    """A change to each gradient. Its pydantic fields are the spec's `regularizer.params`."""

    @abstractmethod
    def transform(self, weight: Tensor, grad: Tensor, state: dict[str, Tensor]) -> Tensor:
        """The gradient that the optimiser sees for one parameter, whose own `state` this is."""


Method = Regularizer | GradientTransform


def takes_context(plugin: Method | Probe) -> bool:
    function: Callable[..., object]
    if isinstance(plugin, Probe):
        function = plugin.measure
    else:
        function = plugin.penalty if isinstance(plugin, Regularizer) else plugin.transform
    return "context" in inspect.signature(function).parameters
