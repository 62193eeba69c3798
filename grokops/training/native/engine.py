"""The native engine: C++ supplies the gradient and AdamW, and torch any other kind of update."""

import torch

from grokops.specs.run import RunSpec, penalised_layers, strength
from grokops.tasks import splits
from grokops.training.engine import Evaluation
from grokops.training.hardware import processor
from grokops.training.messages import State
from grokops.training.native.library import Kernel, instruction_sets, load
from grokops.training.updates import Learner


class NativeEngine:
    def __init__(self, spec: RunSpec, state: State | None, instruction_set: str = "") -> None:
        instruction_set = instruction_set or instruction_sets()[0]
        self.spec = spec
        self.hardware = f"{processor()}, {instruction_set}"
        self.learner = Learner(spec, state, "cpu")
        self.kernel = Kernel(spec.model, spec.task.vocabulary, spec.loss, load(instruction_set))
        self.data = splits(spec.task)
        # The learner's own memory.
        self.packed, self.gradient = self.learner.packed.numpy(), self.learner.gradient.numpy()

    def compute_gradient(self) -> None:
        spec, arguments = self.spec, (self.packed[0], self.data["train"], self.gradient)
        if spec.regularizer and spec.regularizer.kind == "geomdr":
            weight = strength(spec, self.learner.step)
            self.kernel.gradient(
                *arguments, weight, spec.regularizer.d_star, penalised_layers(spec)
            )
        else:
            self.kernel.gradient(*arguments)

    def train(self, steps: int) -> None:
        learner, optimizer = self.learner, self.spec.optimizer
        for _ in range(steps):
            self.compute_gradient()
            learner.shape_gradient()
            if optimizer.kind == "adamw":
                learner.step += 1
                self.kernel.adamw(self.packed, self.gradient, optimizer, learner.step)
            else:
                learner.update()

    def evaluate(self) -> Evaluation:
        model = self.spec.model
        covariances = torch.empty(1, model.depth, model.width, model.width, dtype=torch.float64)
        scores = {}
        for name, examples in self.data.items():
            wanted = covariances[0].numpy() if name == "train" else None
            loss, accuracy = self.kernel.evaluate(self.packed[0], examples, wanted)
            scores[f"{name}/loss"] = torch.tensor([loss], dtype=torch.float64)
            scores[f"{name}/acc"] = torch.tensor([accuracy], dtype=torch.float64)
        return Evaluation(scores, covariances, self.learner.packed[0].norm()[None])

    def state(self, run: int = 0) -> State:
        return self.learner.state()
