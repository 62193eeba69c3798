"""The torch engine: the definition of a training step, for any run on any device."""

import copy
import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from grokops.geometry import centre, covariance
from grokops.losses import example_losses
from grokops.specs.interfaces import Regularizer
from grokops.specs.run import RunSpec, layers_with_a_tail, penalised_layers
from grokops.specs.schedules import strength
from grokops.tasks import splits
from grokops.training.engine import Evaluation
from grokops.training.engines.onednn import fastest_linears
from grokops.training.hardware import processor
from grokops.training.jobs import State
from grokops.training.method_state import Kept
from grokops.training.updates import Learner

_IDLE_STEPS_ALLOWED = 10


class TorchEngine:
    notices: Sequence[str] = ()

    def __init__(self, spec: RunSpec, state: State | None, device: str = "cpu") -> None:
        self.spec = spec
        self.hardware = processor(device)
        self.learner = Learner(spec, state, device)
        self.model = self.learner.model
        self.example_losses = functools.partial(example_losses, spec.loss.plugin(), spec.loss.dtype)
        for name, parameter in self.model.named_parameters():
            parameter.data = self.learner.weights[name]
        self.data = {
            name: (torch.tensor(pairs, device=device), torch.tensor(labels, device=device))
            for name, (pairs, labels) in splits(spec.task).items()
        }

    def compute_gradient(self) -> None:
        """Of cross-entropy + λ(t) · penalty on the whole training set."""
        pairs, labels = self.data["train"]
        with fastest_linears(self.hardware):
            logits, hidden = self.model.activations(pairs)
        loss = self.example_losses(logits, labels).mean()
        if weight := strength(self.spec, self.learner.step):
            loss = loss + weight * self._penalty(hidden)
        gradients = torch.autograd.grad(loss, list(self.model.parameters()))
        torch.cat([gradient.flatten() for gradient in gradients], out=self.learner.gradient)

    def train(self, steps: int) -> None:
        for _ in range(steps):
            self.compute_gradient()
            self.learner.shape_gradient()
            self.learner.update()

    def _penalty(self, hidden: list[Tensor]) -> Tensor | float:
        learner, section = self.learner, self.spec.regularizer
        if not (section and isinstance(learner.method, Regularizer)):
            return 0.0
        if section.is_geomdr:  # which needs no watching
            return learner.method.penalty([hidden[i] for i in layers_with_a_tail(self.spec)], {})
        penalty = self._own_penalty(learner.method, hidden, learner.method_state[""])
        learner.method_state.settle("")
        self._check_gradient(penalty, hidden)
        return penalty

    def _own_penalty(self, method: Regularizer, hidden: list[Tensor], state: Kept) -> Tensor:
        with self.learner.calling_method():
            penalty: object = method.penalty(
                [hidden[i] for i in penalised_layers(self.spec)], state
            )
        if isinstance(penalty, int | float):
            return hidden[0].new_tensor(penalty)
        if not isinstance(penalty, Tensor) or penalty.numel() != 1:
            raise TypeError(f"{type(method).__name__}.penalty must return a scalar tensor")
        return penalty

    def _check_gradient(self, penalty: Tensor, hidden: list[Tensor]) -> None:
        """Without one, the baseline would be trained under the method's name."""
        learner = self.learner
        if (learner.idle_steps < 0 and penalty.requires_grad) or penalty.item() == 0:
            return
        gradients: Sequence[Tensor | None] = ()
        if penalty.requires_grad:
            gradients = torch.autograd.grad(penalty, hidden, retain_graph=True, allow_unused=True)
        reached = [gradient for gradient in gradients if gradient is not None]
        learner.idle_steps = -1 if any(g.any() for g in reached) else learner.idle_steps + 1
        if not reached or learner.idle_steps >= _IDLE_STEPS_ALLOWED:
            cause = (
                "its gradient has only ever been zero, as that of a count, a sign or a rounding is"
                if reached
                else "it is cut off from `hidden`: detached, a constant, a rank or made in NumPy"
            )
            raise TypeError(
                f"{type(learner.method).__name__}.penalty is {penalty.item():.3g} at step "
                f"{learner.step}, but has no gradient; {cause}"
            )

    @torch.no_grad()
    def evaluate(self) -> Evaluation:
        scores = {}
        train_size = len(self.data["train"][1])
        for name, (pairs, labels) in self.data.items():
            # In pieces, so that evaluating takes no more memory than a training step does.
            logits = [self.model(part) for part in pairs.split(max(train_size, 4096))]
            pieces = list(zip(logits, labels.split(max(train_size, 4096)), strict=True))
            losses = torch.cat([self.example_losses(z, y) for z, y in pieces])
            right = torch.cat([z.argmax(-1) == y for z, y in pieces])
            scores[f"{name}/loss"] = losses.cpu().double().mean()[None]
            scores[f"{name}/acc"] = right.cpu().double().mean()[None]
        method, own = self.learner.method, None
        acting = self.learner.own_penalty and bool(strength(self.spec, self.learner.step))
        with torch.set_grad_enabled(acting):  # a penalty may differentiate the hidden layers
            hidden = self.model.hidden(self.data["train"][0])
            if acting and isinstance(method, Regularizer):
                state = copy.deepcopy(self.learner.method_state[""])
                own = self._own_penalty(method, hidden, state).item()
        covariances = torch.stack([covariance(centre(rows)) for rows in hidden])
        return Evaluation(scores, covariances[None], self.learner.packed[0].norm()[None], own)

    def state(self, run: int = 0) -> State:
        return self.learner.state()
