"""The torch engine for a GPU: many runs of one shape, stacked and advanced as one."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from grokops.geometry import leading_projector, purify
from grokops.losses import cross_entropy
from grokops.models import Network, build_model
from grokops.specs.run import RunSpec, penalised_layers, strength
from grokops.tasks import splits
from grokops.training.choice import batch_key
from grokops.training.engine import Evaluation, Layout, initial_state
from grokops.training.hardware import processor
from grokops.training.messages import State
from grokops.training.updates import adamw, adamw_factors

# A weight's gradient is a long, thin product that one block of GPU threads would sum alone. So
# the examples are cut into shards, each stacked like a run of its own, and their gradients added.
SHARD_EXAMPLES = 352


class BatchedEngine:
    def __init__(
        self, specs: Sequence[RunSpec], states: Sequence[State | None], device: str
    ) -> None:
        # A stack of one would need a compilation of its own, so a lone run goes twice.
        if len(specs) == 1:
            specs, states = [*specs] * 2, [*states] * 2
        self.specs = specs
        self.hardware = processor(device)
        self.program = _program(specs[0], device)
        begun = [
            state or initial_state(build_model(spec))
            for spec, state in zip(specs, states, strict=True)
        ]
        self.steps = [state.step for state in begun]
        self.stepper = _stepper(self.program, len(specs))
        self.packed = self.stepper.packed
        self.packed.copy_(torch.stack([self.program.layout.pack(state) for state in begun], dim=1))
        layers = range(specs[0].model.hidden_layers)
        ranks = [[spec.regularizer.d_star if spec.regularizer else 0] for spec in specs]
        penalised = [[layer in penalised_layers(spec) for layer in layers] for spec in specs]
        self.stepper.ranks.copy_(torch.tensor(ranks))
        self.stepper.penalised.copy_(torch.tensor(penalised))

    def train(self, steps: int) -> None:
        # All that changes from step to step goes to the device in one copy.
        schedule = [
            [
                (strength(spec, step + i), *adamw_factors(spec.optimizer, step + i + 1))
                for spec, step in zip(self.specs, self.steps, strict=True)
            ]
            for i in range(steps)
        ]
        for factors in torch.tensor(schedule).to(self.packed.device):
            self.stepper.factors.copy_(factors)
            self.stepper.step()
        self.steps = [step + steps for step in self.steps]

    @torch.no_grad()
    def evaluate(self) -> Evaluation:
        program, weights, scores = self.program, self.packed[0], {}
        for name, shards in program.data.items():
            losses, right, hidden = program.run_shards(weights, shards)
            scores[f"{name}/loss"] = losses.double().sum(1) / shards.count
            scores[f"{name}/acc"] = right.double().sum(1) / shards.count
            if name == "train":
                covariances = program.covariances(program.centred(hidden))
        return Evaluation(scores, covariances, weights.norm(dim=1))

    def state(self, run: int) -> State:
        return State(self.steps[run], *self.program.layout.unpack(self.packed[:, run]))


class _Shards:
    """A split as (shards, size) examples; `real` is 0 for those that pad the last shard."""

    def __init__(self, pairs: Tensor, labels: Tensor, device: str) -> None:
        self.count = len(labels)
        shards = -(-self.count // SHARD_EXAMPLES)
        size = -(-self.count // shards)
        index = torch.arange(shards * size).view(shards, size)
        self.real = (index < self.count).float().to(device)
        self.pairs, self.labels = (x[index % self.count].to(device) for x in (pairs, labels))


class _Activations(nn.Module):
    def __init__(self, model: Network) -> None:
        super().__init__()
        self.model = model

    def forward(self, pairs: Tensor) -> tuple[Tensor, list[Tensor]]:
        return self.model.activations(pairs)


class _Program:
    """The arithmetic of a step for one shape, and any number of runs."""

    def __init__(self, spec: RunSpec, device: str) -> None:
        self.spec, self.device = spec, device
        self.module = _Activations(build_model(spec).to(device))
        self.layout = Layout(self.module.model)
        self.data = {
            name: _Shards(torch.tensor(pairs), torch.tensor(labels), device)
            for name, (pairs, labels) in splits(spec.task).items()
        }
        tokens = 2 if spec.model.kind == "transformer" else 1
        train = self.data["train"]
        self.rows = tokens * train.count
        self.real_rows = train.real.repeat(1, tokens)[..., None]  # (shards, rows, 1)
        on_gpu = device.startswith("cuda")
        jit: Callable[[Any], Any] = (
            functools.partial(torch.compile, fullgraph=True) if on_gpu else lambda f: f
        )
        self.forward, self.purify, self.update = jit(self._forward), jit(purify), jit(self._update)

    def run_shards(self, weights: Tensor, shards: _Shards) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Summed losses and right answers (runs, shards); layers as (runs, shards, rows, width)."""
        runs, count = weights.shape[0], shards.pairs.shape[0]
        copies = weights[:, None].expand(-1, count, -1).flatten(0, 1)
        named = {f"model.{name}": view for name, view in self.layout.views(copies).items()}
        pairs = shards.pairs.repeat(runs, 1, 1)
        logits, hidden = torch.func.functional_call(self.module, named, pairs)
        logits = logits.unflatten(0, (runs, count))
        losses = cross_entropy(logits, shards.labels, self.spec.loss) * shards.real
        right = (logits.argmax(-1) == shards.labels) * shards.real
        return losses.sum(-1), right.sum(-1), [rows.unflatten(0, (runs, count)) for rows in hidden]

    def centred(self, hidden: list[Tensor]) -> Tensor:
        """(runs, layers, shards, rows, width), zero in the padding."""
        real = self.real_rows
        means = [
            (h.detach() * real).sum(2, keepdim=True).sum(1, keepdim=True) / self.rows
            for h in hidden
        ]
        return torch.stack(
            [(h - mean) * real for h, mean in zip(hidden, means, strict=True)], dim=1
        )

    def covariances(self, centred: Tensor) -> Tensor:
        return (centred.mT @ centred).sum(2) / max(self.rows - 1, 1)

    def _forward(self, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        train = self.data["train"]
        losses, _, hidden = self.run_shards(weights, train)
        centred = self.centred(hidden)
        return losses.sum(1) / train.count, centred, self.covariances(centred.detach())

    def gradient(self, weights: Tensor, ranks: Tensor, strengths: Tensor) -> Tensor:
        """(runs, parameters), given each run's d* and λ for each layer, (runs, layers)."""
        weights = weights.detach().requires_grad_()
        losses, centred, covariances = self.forward(_any_count(weights))
        flat, rank = _any_count(covariances.flatten(0, 1)), _any_count(ranks.flatten())
        leading = leading_projector(flat, rank, lambda x, r: self.purify(_any_count(x), r))
        # GeomDR's gradient, 2λ / (n − 1) · (H − mean)(I − U Uᵀ), enters at the centred layers.
        tail = torch.eye(leading.shape[-1], device=self.device) - leading.view_as(covariances)
        tail = tail * (strengths * (2 / max(self.rows - 1, 1)))[..., None, None]
        pushes = (centred.detach().flatten(2, 3) @ tail).view_as(centred)
        upstream = [torch.ones_like(losses), pushes]
        return torch.autograd.grad([losses, centred], weights, upstream)[0]

    def _update(self, packed: Tensor, gradient: Tensor, factors: Tensor) -> None:
        adamw(
            packed, gradient, self.spec.optimizer, factors[:, 1:2], factors[:, 2:3], factors[:, 3:4]
        )


def _any_count(tensor: Tensor, dim: int = 0) -> Tensor:
    """Have one compilation serve every number of runs."""
    if tensor.is_cuda:
        torch._dynamo.maybe_mark_dynamic(tensor, dim)
    return tensor


class _Stepper:
    """A step over fixed buffers. On a GPU it is a CUDA graph: one launch, no host round trip."""

    def __init__(self, program: _Program, runs: int) -> None:
        self.program = program
        layers, device = program.spec.model.hidden_layers, program.device
        self.packed = torch.zeros(3, runs, sum(program.layout.sizes), device=device)
        self.ranks, self.penalised = (torch.zeros(runs, layers, device=device) for _ in range(2))
        self.factors = torch.ones(runs, 4, device=device)  # λ, then `adamw_factors`
        self.step: Callable[[], None] = self._step
        if self.packed.is_cuda:
            torch.cuda.set_device(self.packed.device)
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            graph = torch.cuda.CUDAGraph()
            # Each shape in a study gets code of its own, general only in the number of runs.
            with torch._dynamo.config.patch(automatic_dynamic_shapes=False, recompile_limit=256):
                with torch.cuda.stream(stream):  # nothing can be compiled during a capture
                    self._step()
                with torch.cuda.graph(graph, stream=stream):
                    self._step()
            self.step = graph.replay

    def _step(self) -> None:
        strengths = self.penalised * self.factors[:, :1]
        gradient = self.program.gradient(self.packed[0], self.ranks, strengths)
        self.program.update(
            _any_count(self.packed, 1), _any_count(gradient), _any_count(self.factors)
        )


_programs: dict[tuple[str | None, str], _Program] = {}


def _program(spec: RunSpec, device: str) -> _Program:
    key = (batch_key(spec), device)
    if key not in _programs:
        _programs[key] = _Program(spec, device)
    return _programs[key]


def _stepper(program: _Program, runs: int) -> _Stepper:
    return (
        _captured(program, runs) if program.device.startswith("cuda") else _Stepper(program, runs)
    )


_captured = functools.lru_cache(maxsize=2)(_Stepper)
