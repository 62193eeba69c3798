"""The native engine. C++ computes the gradient and AdamW, and torch makes any other update."""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np
import torch
from numpy.typing import NDArray

from grokops.engines.base import Evaluation
from grokops.engines.devices import processor
from grokops.engines.native.library import Kernel, Penalty, instruction_sets, load
from grokops.specs.run import RunSpec, layers_with_a_tail
from grokops.tasks import Examples, splits
from grokops.updates.learner import Learner
from grokops.updates.schedules import minibatch, sampled, strength
from grokops.updates.state import State


def _no_loss() -> NoReturn:
    raise NotImplementedError("no optimiser that the native engine accepts asks for the loss")


class NativeEngine:
    notices: Sequence[str] = ()

    def __init__(
        self,
        spec: RunSpec,
        state: State | None,
        instruction_set: str = "",
    ) -> None:
        instruction_set = instruction_set or instruction_sets()[0]
        self.spec = spec
        self.hardware = f"{processor()}, {instruction_set}"
        self.learner = Learner(spec, state, "cpu")
        library = load(instruction_set)
        self.kernel = Kernel(spec.model, spec.task.vocabulary, spec.loss, library)
        self.data = splits(spec.task, spec.seed)
        self._geomdr = next((m for m in spec.named_methods.values() if m.is_geomdr), None)
        # These arrays share their memory with the learner's tensors.
        self.packed, self.gradient = self.learner.packed.numpy(), self.learner.gradient.numpy()

    def compute_gradient(self) -> None:
        spec, step, method, penalty = self.spec, self.learner.step, self._geomdr, None
        chosen = minibatch(spec, step, len(self.data["train"].labels))
        examples = Examples(*(column[chosen] for column in self.data["train"]))
        if method and (weight := strength(method, step)):
            count, layers = len(examples.labels), layers_with_a_tail(spec.model, method)
            if method.sample < 1:  # the kernel takes the covariance from the first examples
                drawn = sampled(spec, method, step, count)
                order = np.concatenate([np.flatnonzero(drawn), np.flatnonzero(~drawn)])
                examples = Examples(*(column.take(order, axis=0) for column in examples))
            size = method.sample_size(count)
            penalty = Penalty(weight, method.d_star, layers, method.normalize, size)
        self.kernel.gradient(self.packed[0], examples, self.gradient, penalty)

    def train(self, steps: int) -> None:
        learner, optimizer = self.learner, self.spec.optimizer
        for _ in range(steps):
            self.compute_gradient()
            learner.shape_gradient()
            if learner.optimizer.is_plain:
                self.kernel.adamw(self.packed, self.gradient, optimizer, learner.step + 1)
                learner.finish_step()
            else:
                learner.update(_no_loss)

    def evaluate(self) -> Evaluation:
        layers, width = self.spec.model.hidden_layers, self.spec.model.width
        covariances = torch.empty(1, layers, width, width, dtype=torch.float64)
        scores = {}
        for name, examples in self.data.items():
            wanted = covariances[0].numpy() if name == "train" else None
            loss, accuracy = self.kernel.evaluate(self.packed[0], examples, wanted)
            scores[f"{name}/loss"] = torch.tensor([loss], dtype=torch.float64)
            scores[f"{name}/acc"] = torch.tensor([accuracy], dtype=torch.float64)
        return Evaluation(scores, covariances.unbind(1), self.learner.packed[0].norm()[None])

    def mistakes(self, split: str, chosen: NDArray[np.int64]) -> list[int]:
        examples = Examples(*(column[chosen] for column in self.data[split]))
        accuracy = self.kernel.evaluate(self.packed[0], examples)[1]
        return [round((1 - accuracy) * len(chosen))]

    def state(self, run: int = 0) -> State:
        return self.learner.state()
