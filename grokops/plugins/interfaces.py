"""The base classes of all plug-ins, and the arguments they receive. This module loads no torch."""

from __future__ import annotations

import inspect
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict

if TYPE_CHECKING:
    from torch import Tensor, nn


class Frozen(BaseModel):
    """An immutable pydantic model that refuses unknown keys, infinities and NaN."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True)
class TaskShape:
    """The sizes of a task, which a model needs in order to be built."""

    length: int
    vocabulary: int | None  # None: the inputs are real-valued
    classes: int


@dataclass(frozen=True)
class Context:
    """The extra information that a method receives if it declares a `context` argument."""

    step: int
    weights: Mapping[str, Tensor]  # by name; a penalty can differentiate through them
    logits: Tensor | None = None  # penalties only: the logits of this step's examples
    labels: Tensor | None = None
    name: str | None = None  # transforms and constraints only: the name of the parameter
    initial: Mapping[str, Tensor] = field(default_factory=dict)  # the weights of step 0, by name
    hidden_matrices: frozenset[str] = frozenset()  # the names of the matrices that Muon would take


@dataclass(frozen=True)
class ProbeContext:
    """The extra information that a probe receives if it declares a `context` argument."""

    step: int
    hidden: Callable[[Tensor], list[Tensor]]  # maps inputs to hidden layers, each (rows, width)
    activations: Callable[[Tensor], dict[str, Tensor]]  # as `RunResult.activations`, at this step
    losses: Callable[[Tensor, Tensor], Tensor]  # maps outputs and labels to each example's loss
    last: nn.Module | None  # the run's last model, for a built-in probe that asks for it
    is_landmark: bool  # true at step 0, at memorisation, collapse and grokking, and at the end
    cache: dict[str, Any]  # for results that do not depend on the step; several steps share it


class Model(Frozen):
    """An architecture. Its pydantic fields are the spec's `model.params`."""

    @abstractmethod
    def build(self, task: TaskShape) -> nn.Module:
        """Return a module that maps inputs (n, task.length) to logits (n, task.classes). The random
        generators are seeded before this call."""


class Task(Frozen):
    """A data set. Its pydantic fields are the spec's `task.params`."""

    @abstractmethod
    def examples(self) -> tuple[Any, ...]:
        """Return (inputs, labels) or (inputs, labels, split), as arrays, tensors or lists.

        Inputs have shape (n, length). Whole numbers are tokens, and floats are features. `split`
        is True for each train example, or names each example's split: `train`, `test` or another.
        """


class Loss(Frozen):
    """A training loss. Its pydantic fields are the spec's `loss.params`."""

    @abstractmethod
    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the loss of each example: logits (n, classes), labels (n,) → (n,)."""


class Probe(Frozen):
    """Measures a model at a step. A probe gets a copy of the model, so it cannot alter a run."""

    @abstractmethod
    def measure(
        self, model: nn.Module, data: Mapping[str, tuple[Tensor, Tensor]], *args: Any, **kwargs: Any
    ) -> Mapping[str, Any]:
        """Return measurements by name. A number is logged as probe/NAME, and an array is drawn.

        `data` holds (inputs, labels) under `train`, `test` and, with a validation set, `val`. The
        only further argument is `context`, a `ProbeContext`, which a subclass may leave out.
        """


class Regularizer(Frozen):
    """A penalty on the hidden layers. Its pydantic fields are the spec's `regularizer.params`."""

    @abstractmethod
    def penalty(self, hidden: list[Tensor], state: dict[str, Tensor]) -> Tensor:
        """Return a scalar, which is multiplied by λ(t) and added to the loss.

        `hidden` has one (rows, width) tensor for each layer. Tensors and numbers put in `state` are
        still there at the next step, even after a resume.
        """


class GradientTransform(Frozen):
    """A change to each gradient. Its pydantic fields are the spec's `regularizer.params`."""

    @abstractmethod
    def transform(self, weight: Tensor, grad: Tensor, state: dict[str, Tensor]) -> Tensor:
        """Return the gradient for the optimiser to use. Each parameter has its own `state`."""


class Constraint(Frozen):
    """A change to each weight after a step. Its pydantic fields are `regularizer.params`."""

    @abstractmethod
    def project(self, weight: Tensor, state: dict[str, Tensor], context: Context) -> Tensor:
        """Return the new value of one parameter. Each parameter has its own `state`.

        The weight w becomes w + min(λ(t), 1) · (project(w) − w).
        """


Method = Regularizer | GradientTransform | Constraint


def takes_context(plugin: Method | Probe) -> bool:
    function: Callable[..., object]
    if isinstance(plugin, Probe):
        function = plugin.measure
    elif isinstance(plugin, Constraint):
        function = plugin.project
    else:
        function = plugin.penalty if isinstance(plugin, Regularizer) else plugin.transform
    return "context" in inspect.signature(function).parameters
