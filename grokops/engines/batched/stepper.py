"""A training step over fixed buffers. On a GPU it is compiled, and replayed as one CUDA graph."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from grokops.engines import devices
from grokops.engines.batched import compiling, optimizers
from grokops.engines.batched.compiling import Step
from grokops.engines.batched.program import Penalty, Program
from grokops.models.building import tensors_of
from grokops.specs.memory import floats_in_a_step
from grokops.specs.run import RunSpec

# A step takes the runs a stack at a time, so a batch needs only one stack's activations. Each size
# is compiled separately, which is why there are few.
STACK_SIZES = (1, 4, 16)
_USABLE = 0.8  # the share of a worker's memory that a stack may take


def stack_size(spec: RunSpec, device: str, runs: int) -> int:
    """Return the largest stack that these runs fill at least half of, and that fits the card."""
    needed = 4 * sum(floats_in_a_step(spec).values())
    room = _USABLE * devices.memory_of(device) / devices.workers_on(device) / needed
    return max((size for size in STACK_SIZES if size <= 2 * runs and size <= room), default=1)


class Stepper:
    """The buffers of a batch, each with a row for each of `lanes` runs, and the step over them."""

    def __init__(self, program: Program, lanes: int, stack: int) -> None:
        self.program, self.lanes, self.stack = program, lanes, stack
        spec, layout = program.spec, program.layout

        def rows(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.zeros(lanes, *shape, dtype=dtype, device=program.device)

        self.packed = torch.stack([rows(sum(layout.sizes))] * 3)
        self.fixed = {
            name: rows(*tensor.shape, dtype=tensor.dtype)
            for name, tensor in tensors_of(program.model).items()
            if name not in layout.shapes
        }
        task, count, layers = spec.task.shape, spec.examples_per_step, spec.model.hidden_layers
        kind = torch.float32 if task.vocabulary is None else torch.int64
        self.inputs = rows(count, task.length, dtype=kind)
        self.labels = rows(count, dtype=torch.int64)
        self.ranks, self.penalised = rows(layers), rows(layers)
        self.normalised = rows(layers, dtype=torch.bool)
        self.factors = rows(1 + optimizers.FACTORS)  # λ, then the optimiser's
        self.steps: dict[bool, Step] = {}  # by whether any run is penalised

    def prepare(self, penalised: bool) -> None:
        """Put the fastest form of the step that works here into `steps`.

        While no run is penalised, a step needs no covariance and no projector.
        """
        self.steps.clear()  # each graph holds a step's activations
        before, step = self.packed.clone(), functools.partial(self._step, penalised)
        with torch._dynamo.config.patch(recompile_limit=1024, accumulated_recompile_limit=1024):
            self._compile(step)
            self.steps[penalised] = self._captured(step)
        self.packed.copy_(before)  # trying the step has changed the weights

    def _compile(self, step: Step) -> None:
        program = self.program
        if not (compiling.is_wanted(program.device) and program.compiles):
            return
        try:
            # Nothing can be compiled during a capture, and torch may compile more in a second call.
            step()
            step()
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # a missing C compiler, Triton or header, or too old a card
            program.compiles = False
            program.notices.append(f"Running uncompiled, as compiling failed: {_cause(error)}")

    def _captured(self, step: Step) -> Step:
        try:
            return compiling.capture(step, self.program.device)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            notice = f"Running without a CUDA graph, which failed: {_cause(error)}"
            self.program.notices.append(notice)
            return step

    def _step(self, penalised: bool) -> None:
        arguments: tuple[Any, ...] = (self.packed[0], self.fixed, self.inputs, self.labels)
        if penalised:
            arguments += Penalty(self.penalised * self.factors[:, :1], self.ranks, self.normalised)
        gradients = []
        for first in range(0, self.lanes, self.stack):
            stack = tree_map(lambda rows, at=first: rows[at : at + self.stack], arguments)
            gradients.append(self._gradient(penalised, stack)(*stack))
        optimizer = self.program.spec.optimizer
        optimizers.update(optimizer, self.packed, torch.cat(gradients), self.factors[:, 1:])

    def _gradient(self, penalised: bool, stack: tuple[Any, ...]) -> Callable[..., Tensor]:
        program = self.program
        if not (compiling.is_wanted(program.device) and program.compiles):
            return torch.vmap(program.gradient)
        if penalised not in program.compiled:
            program.compiled[penalised] = compiling.stacked_gradient(program, *stack)
        return program.compiled[penalised]


def _cause(error: BaseException) -> str:
    return " ".join(str(error).strip().splitlines()[:2])[:300] or type(error).__name__
