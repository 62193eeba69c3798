"""The torch engine, which defines a training step and can train any run on any device."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from grokops.engines.base import Evaluation, evaluated_at_once
from grokops.engines.devices import processor
from grokops.engines.onednn import fastest_linears
from grokops.engines.penalties import penalty_term, penalty_value
from grokops.errors import InputError
from grokops.losses import as_logits, example_losses
from grokops.methods.geomdr import centre, covariance
from grokops.models.forward import forward
from grokops.plugins.interfaces import Regularizer
from grokops.specs.method import MethodSpec
from grokops.specs.run import RunSpec
from grokops.tasks import Examples, splits
from grokops.updates.learner import Learner
from grokops.updates.methods import ActiveMethod
from grokops.updates.schedules import minibatch, sampled
from grokops.updates.state import State


class TorchEngine:
    notices: Sequence[str] = ()

    def __init__(
        self,
        spec: RunSpec,
        state: State | None,
        device: str = "cpu",
        examples: Mapping[str, Examples] | None = None,
    ) -> None:
        """If `examples` are given, they are used in place of the task's splits."""
        self.spec = spec
        self.hardware = processor(device)
        self.learner = Learner(spec, state, device)
        self.model = self.learner.model.train()
        self.loss = self.learner.loss
        self.data = {
            name: (torch.tensor(inputs, device=device), torch.tensor(labels, device=device))
            for name, (inputs, labels) in (examples or splits(spec.task, spec.seed)).items()
        }

    def _losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        with self.spec.loss.calling():
            return example_losses(self.loss, self.spec.loss.dtype, outputs, labels)

    def _mean_loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        loss = self._losses(outputs, labels).mean()
        if not loss.requires_grad:
            raise InputError("the loss has no gradient: the model or the loss detaches it")
        return loss

    def _forward(self, inputs: Tensor, with_hidden: bool) -> tuple[Tensor, list[Tensor]]:
        if not self.spec.model.built_in:  # a user's model may change its inputs in place
            return forward(self.spec, self.model, inputs.clone(), with_hidden)
        with fastest_linears(inputs, len(self.learner.gradient)):
            return forward(self.spec, self.model, inputs, with_hidden)

    def _sampled_rows(
        self, method: MethodSpec, inputs: Tensor, hidden: list[Tensor]
    ) -> list[Tensor]:
        """Return the hidden layers of the examples that GeomDR has sampled for this step."""
        if method.sample == 1:
            return hidden
        drawn = torch.from_numpy(sampled(self.spec, method, self.learner.step, len(inputs)))
        if all(len(rows) == len(inputs) for rows in hidden):
            return [rows[drawn] for rows in hidden]
        # An example has several rows, and only the model knows which, so run it on the sample.
        return self._forward(inputs[drawn], with_hidden=True)[1]

    def compute_gradient(self) -> Tensor:
        """Return this step's mean loss + λ(t) · penalty, and store its gradient in the learner."""
        spec, learner = self.spec, self.learner
        chosen = minibatch(spec, learner.step, len(self.data["train"][1]))
        inputs, labels = (column[chosen] for column in self.data["train"])
        penalties = learner.acting(Regularizer)
        with learner.drawing("model"), torch.enable_grad():
            outputs, hidden = self._forward(inputs, with_hidden=bool(penalties))
            loss = self._mean_loss(outputs, labels)
            for method, weight in penalties:
                rows = self._sampled_rows(method.spec, inputs, hidden)
                loss = loss + weight * penalty_term(
                    learner, method, rows, as_logits(outputs), labels
                )
            found = torch.autograd.grad(loss, list(learner.parameters.values()), allow_unused=True)
        learner.unused.clear()
        for (name, slot), gradient in zip(learner.gradients.items(), found, strict=True):
            if gradient is None:
                learner.unused.add(name)
                slot.zero_()
            else:
                slot.copy_(gradient.to_dense())
        return loss.detach()

    def train(self, steps: int) -> None:
        for _ in range(steps):
            loss = self.compute_gradient()
            self.learner.shape_gradient()
            self.learner.update(self.compute_gradient, loss)

    @torch.no_grad()
    def evaluate(self) -> Evaluation:
        learner, scores = self.learner, {}
        with learner.evaluating():
            for name, (inputs, labels) in self.data.items():
                losses, right, layers = self._score(inputs, labels, with_hidden=name == "train")
                scores[f"{name}/loss"] = losses.cpu().double().mean()[None]
                scores[f"{name}/acc"] = right.cpu().double().mean()[None]
                if name == "train":
                    covariances = [covariance(centre(rows))[None] for rows in layers]
            norm = learner.packed[0].norm()[None]
            return Evaluation(scores, covariances, norm, self._own_penalties())

    @torch.no_grad()
    def mistakes(self, split: str, chosen: NDArray[np.int64]) -> list[int]:
        inputs, labels = (column[chosen] for column in self.data[split])
        with self.learner.evaluating():
            right = self._score(inputs, labels, with_hidden=False)[1]
        return [int((~right).sum())]

    def _score(
        self, inputs: Tensor, labels: Tensor, with_hidden: bool
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Return each example's loss, whether it is classified correctly, and the hidden layers.

        The examples go through in pieces, so that evaluating takes no more memory than a step does.
        """
        size = evaluated_at_once(self.spec)
        losses, right, hidden = [], [], []
        for x, y in zip(inputs.split(size), labels.split(size), strict=True):
            outputs, layers = forward(self.spec, self.model, x.clone(), with_hidden)
            losses.append(self._losses(outputs, y))
            right.append(as_logits(outputs).argmax(-1) == y)
            hidden.append(layers if with_hidden else [])
        layers = [torch.cat(pieces) for pieces in zip(*hidden, strict=True)]
        return torch.cat(losses), torch.cat(right), layers

    def _own_penalties(self) -> dict[str, float]:
        acting = (method for method, _ in self.learner.acting(Regularizer) if method.is_own_penalty)
        return {method.name: self._own_penalty(method) for method in acting}

    def _own_penalty(self, method: ActiveMethod) -> float:
        """Return the value of a user's penalty on the examples of the next step."""
        chosen = minibatch(self.spec, self.learner.step, len(self.data["train"][1]))
        inputs, labels = (column[chosen] for column in self.data["train"])
        with torch.enable_grad():  # a penalty may differentiate the hidden layers
            outputs, hidden = forward(self.spec, self.model, inputs.clone(), with_hidden=True)
            return penalty_value(self.learner, method, hidden, as_logits(outputs), labels)

    def state(self, run: int = 0) -> State:
        return self.learner.state()
