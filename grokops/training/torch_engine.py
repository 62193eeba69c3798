"""The torch engine: the definition of a training step, for any run on any device."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor

from grokops.geometry import centre, covariance
from grokops.losses import cross_entropy
from grokops.regularizers.geomdr import geomdr_penalty
from grokops.specs.methods import Regularizer
from grokops.specs.run import RunSpec, layers_with_a_tail, penalised_layers, strength
from grokops.tasks import splits
from grokops.training.engine import Evaluation
from grokops.training.hardware import processor
from grokops.training.messages import State
from grokops.training.onednn import fastest_linears
from grokops.training.updates import Learner


class TorchEngine:
    notices: Sequence[str] = ()

    def __init__(self, spec: RunSpec, state: State | None, device: str = "cpu") -> None:
        self.spec = spec
        self.hardware = processor(device)
        self.learner = Learner(spec, state, device)
        self.model = self.learner.model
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
        loss = cross_entropy(logits, labels, self.spec.loss).mean()
        if weight := strength(self.spec, self.learner.step):
            loss = loss + weight * self._penalty(hidden, self.learner.method_state[""])
        gradients = torch.autograd.grad(loss, list(self.model.parameters()))
        torch.cat([gradient.flatten() for gradient in gradients], out=self.learner.gradient)

    def train(self, steps: int) -> None:
        for _ in range(steps):
            self.compute_gradient()
            self.learner.shape_gradient()
            self.learner.update()

    def _penalty(self, hidden: list[Tensor], state: dict[str, Tensor]) -> Tensor | float:
        method, section = self.learner.method, self.spec.regularizer
        if section and section.kind == "geomdr":
            return sum(
                geomdr_penalty(hidden[layer], section.d_star, normalize=section.normalize)
                for layer in layers_with_a_tail(self.spec)
            )
        if not isinstance(method, Regularizer):
            return 0.0
        self.learner.seed_method()
        penalty = method.penalty([hidden[i] for i in penalised_layers(self.spec)], state)
        if not isinstance(penalty, Tensor) or penalty.numel() != 1:
            raise TypeError(f"{type(method).__name__}.penalty must return a scalar tensor")
        # What the method keeps must not hold on to this step's graph.
        state.update({key: torch.as_tensor(value).detach() for key, value in state.items()})
        return penalty

    @torch.no_grad()
    def evaluate(self) -> Evaluation:
        scores = {}
        train_size = len(self.data["train"][1])
        for name, (pairs, labels) in self.data.items():
            # In pieces, so that evaluating takes no more memory than a training step does.
            logits = [self.model(part) for part in pairs.split(max(train_size, 4096))]
            pieces = list(zip(logits, labels.split(max(train_size, 4096)), strict=True))
            losses = torch.cat([cross_entropy(z, y, self.spec.loss) for z, y in pieces])
            right = torch.cat([z.argmax(-1) == y for z, y in pieces])
            scores[f"{name}/loss"] = losses.cpu().double().mean()[None]
            scores[f"{name}/acc"] = right.cpu().double().mean()[None]
        hidden = self.model.hidden(self.data["train"][0])
        own = None
        if isinstance(self.learner.method, Regularizer) and strength(self.spec, self.learner.step):
            with torch.enable_grad():
                own = float(self._penalty(hidden, copy.deepcopy(self.learner.method_state[""])))
        covariances = torch.stack([covariance(centre(rows)) for rows in hidden])
        return Evaluation(scores, covariances[None], self.learner.packed[0].norm()[None], own)

    def state(self, run: int = 0) -> State:
        return self.learner.state()
