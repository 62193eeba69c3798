"""The batched engine. Each instance has a `Stepper` to itself for as long as it lives."""

import threading
import weakref
from collections import deque
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from grokops.engines.base import Evaluation
from grokops.engines.batched import stepper
from grokops.engines.batched.program import Program
from grokops.engines.choice import batch_key
from grokops.engines.devices import processor
from grokops.specs.run import RunSpec, layers_with_a_tail
from grokops.updates.adamw import adamw_factors
from grokops.updates.layout import initial_state
from grokops.updates.schedules import strength
from grokops.updates.state import State

# Threads take turns for two reasons. They share each Program's module, whose parameters are swapped
# during a call. And neither compiling nor capturing a graph may overlap with other work.
_TURN = threading.RLock()
_programs: dict[tuple[str | None, str], Program] = {}
# The stepper that was released last is kept, because the next segment can probably reuse it.
_idle: deque[stepper.Stepper] = deque(maxlen=1)


def _lease(spec: RunSpec, device: str, runs: int) -> stepper.Stepper:
    key = (batch_key(spec), device)
    if key not in _programs:
        _programs[key] = Program(spec, device)
        _programs[key].use(stepper.compiler(device))
    last = _idle.pop() if _idle else None
    if last and last.program is _programs[key] and last.runs == runs:
        return last
    return stepper.Stepper(_programs[key], runs)


class BatchedEngine:
    def __init__(
        self, specs: Sequence[RunSpec], states: Sequence[State | None], device: str
    ) -> None:
        keys = {batch_key(spec) for spec in specs}
        if len(keys) > 1 or None in keys:
            raise ValueError("these runs cannot share a batch")
        # A batch of one would need its own compilation, so a lone run is stacked twice.
        if len(specs) == 1:
            specs, states = [*specs] * 2, [*states] * 2
        self.specs = specs
        self.hardware = processor(device)
        begun = [state or initial_state(spec) for spec, state in zip(specs, states, strict=True)]
        self.steps = [state.step for state in begun]
        with _TURN:
            self.stepper = _lease(specs[0], device, len(specs))
            weakref.finalize(self, _idle.append, self.stepper)
            self.program, self.packed = self.stepper.program, self.stepper.packed
            self.notices: Sequence[str] = self.program.notices
            self._fill(begun)

    def _fill(self, states: list[State]) -> None:
        layers, methods = (
            range(self.specs[0].model.hidden_layers),
            [s.regularizer for s in self.specs],
        )
        tails = [
            layers_with_a_tail(spec.model, spec.regularizer) if spec.regularizer else ()
            for spec in self.specs
        ]
        penalised = [[layer in own for layer in layers] for own in tails]
        self.packed.copy_(torch.stack([self.program.layout.pack(s) for s in states], dim=1))
        self.stepper.penalised.copy_(torch.tensor(penalised))
        self.stepper.ranks.copy_(torch.tensor([[m.d_star if m else 0] for m in methods]))
        self.stepper.normalised.copy_(torch.tensor([[bool(m and m.normalize)] for m in methods]))

    def train(self, steps: int) -> None:
        # Everything that varies from step to step is sent to the device in one copy.
        schedule = torch.tensor(
            [
                [
                    (
                        strength(spec.regularizer, step + i),
                        *adamw_factors(spec.optimizer, step + i + 1),
                    )
                    for spec, step in zip(self.specs, self.steps, strict=True)
                ]
                for i in range(steps)
            ]
        )
        penalised = schedule[..., 0].any(dim=1).tolist()
        with _TURN:
            for factors, any_penalty in zip(
                schedule.to(self.packed.device), penalised, strict=True
            ):
                self.stepper.factors.copy_(factors)
                self.stepper.step(any_penalty)()
        self.steps = [step + steps for step in self.steps]

    @torch.no_grad()
    def evaluate(self) -> Evaluation:
        program, weights, scores = self.program, self.packed[0], {}
        with _TURN:
            for name, shards in program.data.items():
                losses, right, hidden = program.run_shards(weights, shards)
                scores[f"{name}/loss"] = losses.double().sum(1) / shards.count
                scores[f"{name}/acc"] = right.double().sum(1) / shards.count
                if name == "train":
                    covariances = program.covariances(program.centred(hidden))
        return Evaluation(scores, covariances.unbind(1), weights.norm(dim=1))

    @torch.no_grad()
    def mistakes(self, split: str, chosen: NDArray[np.int64]) -> list[int]:
        with _TURN:
            shards = self.program.shards_of(split, chosen)
            right = self.program.run_shards(self.packed[0], shards)[1].sum(1)
        return [len(chosen) - round(count) for count in right.tolist()]

    def state(self, run: int) -> State:
        return State(self.steps[run], *self.program.layout.unpack(self.packed[:, run]))
