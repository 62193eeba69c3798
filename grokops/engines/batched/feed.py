"""What a batch's steps are fed: each run's own examples, λ and learning rate."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from grokops.engines.batched.optimizers import factors_at
from grokops.specs.run import RunSpec
from grokops.tasks import splits
from grokops.updates.schedules import minibatch, strength

# The host works out this many steps at a time, as each copy to the device makes it wait.
_STEPS_AHEAD, _INDICES_AHEAD = 100, 2**22


class Data:
    """Every run's examples on the device. Runs with the same split share one copy of it."""

    def __init__(self, specs: Sequence[RunSpec], device: str) -> None:
        task = specs[0].task
        seeds = [spec.seed if task.split_seed == "seed" else 0 for spec in specs]
        distinct = {seed: splits(task, seed) for seed in dict.fromkeys(seeds)}
        self._owners = torch.tensor([[list(distinct).index(seed)] for seed in seeds], device=device)
        self.sizes = {name: len(examples.labels) for name, examples in distinct[seeds[0]].items()}
        self._columns = {
            name: [
                torch.tensor(np.stack(column), device=device)
                for column in zip(*(each[name] for each in distinct.values()), strict=True)
            ]
            for name in self.sizes
        }

    def take(self, split: str, chosen: Tensor, runs: slice = slice(None)) -> list[Tensor]:
        """Return the runs' inputs and labels. `chosen` has indices as (n,) or as (runs, n)."""
        return [column[self._owners[runs], chosen] for column in self._columns[split]]


def schedule(
    specs: Sequence[RunSpec], steps: Sequence[int], device: str
) -> Iterator[tuple[bool, Tensor, Tensor | None]]:
    """Yield for each coming step whether any run is penalised, each run's λ and optimiser's
    factors, and the indices of each run's minibatch if there are minibatches."""
    size, count = specs[0].examples_per_step, specs[0].task.sizes[0]
    ahead = max(1, min(_STEPS_AHEAD, _INDICES_AHEAD // (size * len(specs))))
    for done in itertools.count(0, ahead):
        runs = [
            (spec, range(step + done, step + done + ahead))
            for spec, step in zip(specs, steps, strict=True)
        ]
        numbers = [
            [(strength(spec.regularizer, t), *factors_at(spec.optimizer, t)) for t in coming]
            for spec, coming in runs
        ]
        factors = torch.from_numpy(np.array(numbers, np.float32))
        chosen: Sequence[Tensor | None] = [None] * ahead
        if size < count:
            drawn = [[minibatch(spec, t, count) for t in coming] for spec, coming in runs]
            chosen = torch.from_numpy(np.array(drawn)).to(device).unbind(1)
        penalised = factors[..., 0].any(dim=0).tolist()
        yield from zip(penalised, factors.to(device).unbind(1), chosen, strict=True)
