"""The batched engine. Each instance has a `Stepper` to itself for as long as it lives."""

import threading
import time
import weakref
from collections import deque
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from grokops.engines.base import Evaluation
from grokops.engines.batched import compiling, optimizers
from grokops.engines.batched.admission import admit
from grokops.engines.batched.feed import Data, schedule
from grokops.engines.batched.program import Program
from grokops.engines.batched.stepper import Stepper, stack_size
from grokops.engines.choice import batch_key
from grokops.engines.devices import processor
from grokops.specs.run import RunSpec, layers_with_a_tail
from grokops.updates.layout import initial_state
from grokops.updates.state import State

# Threads take turns for two reasons. They share each Program's module, whose parameters are swapped
# during a call. And neither compiling nor capturing a graph may overlap with other work.
_TURN = threading.RLock()
_programs: dict[tuple[str | None, str], Program] = {}
# The stepper that was released last is kept, because the next segment can probably reuse it.
_idle: deque[Stepper] = deque(maxlen=1)
_seconds_preparing = 0.0


def training_clock() -> float:
    """Return a wall clock's seconds, less those that have gone into compiling and capturing."""
    with _TURN:
        return time.perf_counter() - _seconds_preparing


def _lease(specs: Sequence[RunSpec], device: str) -> Stepper:
    key = (batch_key(specs[0]), device)
    if key not in _programs:
        _programs[key] = Program(specs[0], device)
    program, last = _programs[key], _idle.pop() if _idle else None
    for spec in specs:
        admit(program, spec)
    lanes, stack = len(specs), stack_size(specs[0], device, len(specs))
    if compiling.is_wanted(device):  # a last stack that is not full would be compiled anew
        lanes += -lanes % stack
    if last and (last.program, last.lanes, last.stack) == (program, lanes, stack):
        return last
    del last  # frees its buffers for the next
    return Stepper(program, lanes, stack)


class BatchedEngine:
    def __init__(
        self, specs: Sequence[RunSpec], states: Sequence[State | None], device: str
    ) -> None:
        keys = {batch_key(spec) for spec in specs}
        if len(keys) > 1 or None in keys:
            raise ValueError("these runs cannot share a batch")
        self.specs, self.hardware = specs, processor(device)
        begun = [state or initial_state(spec) for spec, state in zip(specs, states, strict=True)]
        self.steps = [state.step for state in begun]
        with _TURN:
            self.stepper = _lease(specs, device)
            weakref.finalize(self, _idle.append, self.stepper)
            self.program, self.packed = self.stepper.program, self.stepper.packed
            self.notices: Sequence[str] = self.program.notices
            # Lanes beyond the runs train copies of the first run, which nothing reads.
            spare = self.stepper.lanes - len(specs)
            specs, begun = [*specs, *[specs[0]] * spare], [*begun, *[begun[0]] * spare]
            self._data = Data(specs, device)
            self._schedule = schedule(specs, [state.step for state in begun], device)
            self._fill(specs, begun)

    def _fill(self, specs: list[RunSpec], states: list[State]) -> None:
        stepper = self.stepper
        for lane, (spec, state) in enumerate(zip(specs, states, strict=True)):
            stepper.packed[:, lane], fixed = optimizers.pack(self.program, spec, state)
            for name, tensor in fixed.items():
                stepper.fixed[name][lane] = tensor
            stepper.penalised[lane] = 0
            if method := spec.regularizer:
                stepper.penalised[lane, list(layers_with_a_tail(spec.model, method))] = 1
                stepper.ranks[lane], stepper.normalised[lane] = method.d_star, method.normalize
        self._feed(torch.arange(stepper.labels.shape[1], device=self.program.device))

    def _feed(self, chosen: Tensor) -> None:
        self.stepper.inputs[:], self.stepper.labels[:] = self._data.take("train", chosen)

    def train(self, steps: int) -> None:
        with _TURN:
            for _ in range(steps):
                penalised, self.stepper.factors[:], chosen = next(self._schedule)
                if chosen is not None:
                    self._feed(chosen)
                if penalised not in self.stepper.steps:
                    self._prepare(penalised)
                self.stepper.steps[penalised]()
        self.steps = [step + steps for step in self.steps]

    def _prepare(self, penalised: bool) -> None:
        global _seconds_preparing
        self.packed[0, 0, 0].item()  # waits for the steps under way, which do count as training
        began = time.perf_counter()
        self.stepper.prepare(penalised)
        _seconds_preparing += time.perf_counter() - began

    @torch.no_grad()
    def _score(self, split: str, chosen: NDArray[np.int64], with_hidden: bool) -> list[Tensor]:
        """Return each run's mean loss, its number of right answers, and then its covariances."""
        runs, stepper, found = len(self.specs), self.stepper, []
        # A few examples take so little memory that the whole batch can be scored at once.
        size = stepper.stack * max(1, stepper.labels.shape[1] // len(chosen))
        with _TURN:
            index = torch.tensor(chosen, device=self.program.device)
            for first in range(0, runs, size):
                lanes = slice(first, min(first + size, runs))
                fixed = {name: rows[lanes] for name, rows in stepper.fixed.items()}
                inputs, labels = self._data.take(split, index, lanes)
                loss, right, layers = torch.vmap(self.program.score)(
                    self.packed[0, lanes], fixed, inputs, labels, with_hidden=with_hidden
                )
                found.append([loss, right, *layers])
            return [torch.cat(column) for column in zip(*found, strict=True)]

    def evaluate(self) -> Evaluation:
        sizes, scores = self._data.sizes, {}
        with _TURN:
            found = {
                name: self._score(name, np.arange(sizes[name]), name == "train") for name in sizes
            }
            for name, (loss, right, *_) in found.items():
                scores[f"{name}/loss"] = loss.cpu()
                scores[f"{name}/acc"] = right.cpu().double() / sizes[name]
            norms = self.packed[0, : len(self.specs)].norm(dim=1)
            return Evaluation(scores, found["train"][2:], norms)

    def mistakes(self, split: str, chosen: NDArray[np.int64]) -> list[int]:
        return [len(chosen) - right for right in self._score(split, chosen, False)[1].tolist()]

    def state(self, run: int) -> State:
        fixed = {name: rows[run] for name, rows in self.stepper.fixed.items()}
        spec, step = self.specs[run], self.steps[run]
        return optimizers.unpack(self.program, spec, step, self.packed[:, run], fixed)
