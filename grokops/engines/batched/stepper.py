"""A training step over fixed buffers. On a GPU it is compiled, and replayed as one CUDA graph."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from grokops.engines.batched.program import Program

Step = Callable[[], None]


def compiler(device: str) -> Callable[[Any], Any] | None:
    return functools.partial(torch.compile, fullgraph=True) if device.startswith("cuda") else None


def capture(step: Step, device: str) -> Step:
    """Return the step as a CUDA graph, which needs one launch and no round trip to the host."""
    if not device.startswith("cuda"):
        return step
    stream, graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream(device))
    # The outer block restores the caller's stream even if the capture fails.
    with torch.cuda.stream(stream):
        step()  # libraries set themselves up for each stream, which a capture does not allow
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            step()
    torch.cuda.current_stream(device).wait_stream(stream)
    return graph.replay


class Stepper:
    def __init__(self, program: Program, runs: int) -> None:
        self.program, self.runs = program, runs
        by_layer, device = (runs, program.spec.model.hidden_layers), program.device
        self.packed = torch.zeros(3, runs, sum(program.layout.sizes), device=device)
        self.ranks, self.penalised = (torch.zeros(by_layer, device=device) for _ in range(2))
        self.normalised = torch.zeros(by_layer, dtype=torch.bool, device=device)
        self.factors = torch.ones(runs, 4, device=device)  # λ, then `adamw_factors`
        self._steps: dict[bool, Step] = {}

    def step(self, penalised: bool) -> Step:
        """Return the function that takes a step, and prepare it first if necessary.

        While no run is penalised, a step needs no covariance and no projector.
        """
        if penalised not in self._steps:
            self._steps.clear()  # each graph holds a step's activations
            weights = self.packed.clone()
            # Each shape in a study is compiled separately, and only the number of runs may vary.
            with torch._dynamo.config.patch(automatic_dynamic_shapes=False, recompile_limit=256):
                self._steps[penalised] = self._prepare(functools.partial(self._step, penalised))
            self.packed.copy_(weights)
        return self._steps[penalised]

    def _prepare(self, step: Step) -> Step:
        """Return the fastest form of `step` that works here. Trying it changes the weights."""
        program = self.program
        try:
            step()  # nothing can be compiled during a capture
        except Exception as error:  # a missing C compiler, Triton or header, or too old a card
            if isinstance(error, torch.OutOfMemoryError) or not program.compiled:
                raise
            program.use(None)
            step()
            program.notices.append(f"Running uncompiled, as compiling failed: {_cause(error)}")
        try:
            return capture(step, program.device)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            program.notices.append(f"Running without a CUDA graph, which failed: {_cause(error)}")
            return step

    def _step(self, penalised: bool) -> None:
        program, weights = self.program, self.packed[0]
        if penalised:
            strengths = self.penalised * self.factors[:, :1]
            gradient = program.penalised_gradient(weights, self.ranks, strengths, self.normalised)
        else:
            gradient = program.plain_gradient(weights)
        program.apply(self.packed, gradient, self.factors)


def _cause(error: Exception) -> str:
    return " ".join(str(error).strip().splitlines()[:2])[:300] or type(error).__name__
