"""The torch engine: the definition of a training step, for any run on any device."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor

from grokops.errors import InputError
from grokops.geometry import centre, covariance
from grokops.losses import as_logits, example_losses
from grokops.models.forward import forward
from grokops.specs.interfaces import Regularizer
from grokops.specs.run import RunSpec
from grokops.specs.schedules import minibatch, strength
from grokops.tasks import Examples, splits
from grokops.training.engine import Evaluation
from grokops.training.engines.onednn import fastest_linears
from grokops.training.engines.penalties import penalty_term, penalty_value
from grokops.training.hardware import processor
from grokops.training.jobs import State
from grokops.training.updates import Learner

_PIECE = 4096  # examples evaluated at once, unless a training step takes more


class TorchEngine:
    notices: Sequence[str] = ()

    def __init__(
        self,
        spec: RunSpec,
        state: State | None,
        device: str = "cpu",
        examples: Mapping[str, Examples] | None = None,
    ) -> None:
        """`examples` stand in for the task's splits."""
        self.spec = spec
        self.hardware = processor(device)
        self.learner = Learner(spec, state, device)
        self.model = self.learner.model.train()
        self.loss = spec.loss.plugin()
        self.data = {
            name: (torch.tensor(inputs, device=device), torch.tensor(labels, device=device))
            for name, (inputs, labels) in (examples or splits(spec.task, spec.seed)).items()
        }

    def _losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        with self.spec.loss.calling():
            return example_losses(self.loss, self.spec.loss.dtype, outputs, labels)

    def compute_gradient(self) -> Tensor:
        """Of the mean loss + λ(t) · penalty on the step's examples. Returns that sum."""
        spec, learner = self.spec, self.learner
        chosen = minibatch(spec, learner.step, len(self.data["train"][1]))
        inputs, labels = (column[chosen] for column in self.data["train"])
        weight = strength(spec, learner.step) if isinstance(learner.method, Regularizer) else 0
        with learner.drawing("model"), torch.enable_grad():
            if not spec.model.built_in:
                inputs = inputs.clone()  # which a user's model may change in place
            with fastest_linears(self.hardware) if spec.model.built_in else nullcontext():
                outputs, hidden = forward(spec, self.model, inputs, with_hidden=bool(weight))
            loss = self._losses(outputs, labels).mean()
            if not loss.requires_grad:
                raise InputError("the loss has no gradient: the model or the loss detaches it")
            if weight:
                loss = loss + weight * penalty_term(learner, hidden, as_logits(outputs), labels)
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
            self.compute_gradient()
            self.learner.shape_gradient()
            self.learner.update(self.compute_gradient)

    @torch.no_grad()
    def evaluate(self) -> Evaluation:
        learner, scores = self.learner, {}
        self.model.eval()
        with learner.drawing("model"):
            for name, (inputs, labels) in self.data.items():
                losses, right, layers = self._score(inputs, labels, with_hidden=name == "train")
                scores[f"{name}/loss"] = losses.cpu().double().mean()[None]
                scores[f"{name}/acc"] = right.cpu().double().mean()[None]
                if name == "train":
                    covariances = [covariance(centre(rows))[None] for rows in layers]
            acting = learner.own_penalty and strength(self.spec, learner.step)
            own = self._own_penalty() if acting else None
        self.model.train()
        return Evaluation(scores, covariances, learner.packed[0].norm()[None], own)

    def _score(
        self, inputs: Tensor, labels: Tensor, with_hidden: bool
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """In pieces, so that evaluating takes no more memory than a training step does."""
        count = len(self.data["train"][1])
        size = max(min(count, self.spec.optimizer.batch_size or count), _PIECE)
        losses, right, hidden = [], [], []
        for x, y in zip(inputs.split(size), labels.split(size), strict=True):
            outputs, layers = forward(self.spec, self.model, x.clone(), with_hidden)
            losses.append(self._losses(outputs, y))
            right.append(as_logits(outputs).argmax(-1) == y)
            hidden.append(layers if with_hidden else [])
        layers = [torch.cat(pieces) for pieces in zip(*hidden, strict=True)]
        return torch.cat(losses), torch.cat(right), layers

    def _own_penalty(self) -> float:
        """On the examples of the coming step. A penalty may differentiate the hidden layers."""
        chosen = minibatch(self.spec, self.learner.step, len(self.data["train"][1]))
        inputs, labels = (column[chosen] for column in self.data["train"])
        with torch.enable_grad():
            outputs, hidden = forward(self.spec, self.model, inputs.clone(), with_hidden=True)
            return penalty_value(self.learner, hidden, as_logits(outputs), labels)

    def state(self, run: int = 0) -> State:
        return self.learner.state()
