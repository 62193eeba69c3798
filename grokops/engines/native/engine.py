"""The native engine. C++ takes the examples through the network, and knows GeomDR, the usual
losses and AdamW. All else is left to torch, so that a user's own idea costs only its own time."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from grokops.engines.base import Evaluation
from grokops.engines.native.handover import Chain, NeedsAutogradError
from grokops.engines.native.library import (
    LOGITS,
    Floats,
    Handover,
    Kernel,
    Penalty,
    instruction_sets,
    load,
)
from grokops.engines.penalties import penalty_term
from grokops.engines.torch_engine import TorchEngine
from grokops.plugins.interfaces import Regularizer
from grokops.specs.run import RunSpec, layers_with_a_tail, penalised_layers
from grokops.tasks import Examples
from grokops.updates.methods import ActiveMethod
from grokops.updates.schedules import minibatch, sampled, strength
from grokops.updates.state import State


class NativeEngine(TorchEngine):
    def __init__(
        self, spec: RunSpec, state: State | None, instruction_set: str = "", threads: int = 1
    ) -> None:
        super().__init__(spec, state)
        instruction_set = instruction_set or instruction_sets()[0]
        self.hardware = f"{self.hardware}, {instruction_set}"
        library = load(instruction_set)
        self.kernel = Kernel(spec.model, spec.task.shape, spec.loss, library, threads)
        self._geomdr = next((m for m in spec.named_methods.values() if m.is_geomdr), None)
        # These arrays share their memory with tensors.
        self.packed, self.gradient = self.learner.packed.numpy(), self.learner.gradient.numpy()
        self.examples = {name: Examples(x.numpy(), y.numpy()) for name, (x, y) in self.data.items()}

    def compute_gradient(self) -> Tensor:
        """Store this step's gradient in the learner. The loss that is returned is NaN, unless a
        user's optimiser may ask for it."""
        chosen = minibatch(self.spec, self.learner.step, len(self.examples["train"].labels))
        examples = Examples(*(column[chosen] for column in self.examples["train"]))
        own = [acting for acting in self.learner.acting(Regularizer) if acting[0].is_own_penalty]
        if self.kernel.has_loss and not own:
            return torch.tensor(self._native_gradient(examples, None))
        undo = self.learner.undo_point(method for method, _ in own)
        try:
            return self._shared_gradient(examples, own)
        except NeedsAutogradError:
            undo()
        return super().compute_gradient()

    def _native_gradient(self, examples: Examples, handover: Handover | None) -> float:
        spec, step, method, penalty = self.spec, self.learner.step, self._geomdr, None
        if method and (weight := strength(method, step)):
            drawn = sampled(spec, method, step, len(examples.labels)) if method.sample < 1 else None
            layers = layers_with_a_tail(spec.model, method)
            penalty = Penalty(weight, method.d_star, layers, method.normalize, drawn)
        weights, own = self.packed[0], self.learner.has_own_optimizer
        if own:  # before it calls a closure, it may have pointed the parameters at other memory
            weights = torch.cat(
                [p.data.flatten() for p in self.learner.parameters.values()]
            ).numpy()
        return self.kernel.gradient(weights, examples, self.gradient, penalty, handover, own)

    def _shared_gradient(
        self, examples: Examples, penalties: list[tuple[ActiveMethod, float]]
    ) -> Tensor:
        """Compute the gradient with autograd for the penalties, and for a loss that C++ lacks."""
        learner, labels = self.learner, torch.from_numpy(examples.labels)
        wanted = {i for m, _ in penalties for i in penalised_layers(self.spec.model, m.spec)}
        if not self.kernel.has_loss or any(method.with_context for method, _ in penalties):
            wanted.add(LOGITS)
        value, direct = torch.zeros(()), list[Tensor | None]()

        def gradients(activations: dict[int, Floats]) -> dict[int, Floats]:
            nonlocal value
            with Chain(activations, learner.parameters.values()) as chain:
                logits = chain.tensors.get(LOGITS)
                if logits is not None and not self.kernel.has_loss:
                    value = self._mean_loss(logits, labels)
                for method, weight in penalties:
                    term = penalty_term(learner, method, chain.tensors, logits, labels)
                    value = value + weight * term
            arrived, direct[:] = chain.gradients(value)
            return arrived

        with learner.drawing("model"), torch.enable_grad():
            native = self._native_gradient(examples, Handover(wanted, gradients))
        for slot, gradient in zip(learner.gradients.values(), direct, strict=True):
            if gradient is not None:
                slot.add_(gradient)
        return value.detach() + native

    def train(self, steps: int) -> None:
        learner, optimizer = self.learner, self.spec.optimizer
        if not learner.optimizer.is_plain:
            super().train(steps)
            return
        for _ in range(steps):
            self.compute_gradient()
            learner.shape_gradient()
            self.kernel.adamw(self.packed, self.gradient, optimizer, learner.step + 1)
            learner.finish_step()

    @torch.no_grad()
    def evaluate(self) -> Evaluation:
        layers, width = self.spec.model.hidden_layers, self.spec.model.width
        covariances = torch.empty(1, layers, width, width, dtype=torch.float64)
        scores = {}
        with self.learner.evaluating():
            for name, examples in self.examples.items():
                wanted = covariances[0].numpy() if name == "train" else None
                loss, accuracy = self.kernel.evaluate(self.packed[0], examples, wanted)
                if not self.kernel.has_loss:
                    loss = (
                        self._score(*self.data[name], with_hidden=False)[0].double().mean().item()
                    )
                scores[f"{name}/loss"] = torch.tensor([loss], dtype=torch.float64)
                scores[f"{name}/acc"] = torch.tensor([accuracy], dtype=torch.float64)
            norm = self.learner.packed[0].norm()[None]
            return Evaluation(scores, covariances.unbind(1), norm, self._own_penalties())

    def mistakes(self, split: str, chosen: NDArray[np.int64]) -> list[int]:
        examples = Examples(*(column[chosen] for column in self.examples[split]))
        with self.learner.evaluated_weights():
            accuracy = self.kernel.evaluate(self.packed[0], examples)[1]
        return [round((1 - accuracy) * len(chosen))]
