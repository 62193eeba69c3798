"""From a gradient to new weights: clipping, the transforms, the optimiser, then the constraints."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from grokops.errors import InputError
from grokops.models.building import build_model, fill, tensors_of
from grokops.models.layers import Network
from grokops.plugins.attributes import Attributes
from grokops.plugins.interfaces import Constraint, Context, GradientTransform
from grokops.plugins.isolation import seeded
from grokops.specs.run import RunSpec
from grokops.updates.groups import hidden_matrices, trained
from grokops.updates.layout import FlatLayout, initial_state, to_arrays
from grokops.updates.methods import ActiveMethod
from grokops.updates.optimizers import Optimizers
from grokops.updates.schedules import strength
from grokops.updates.state import Arrays, State

# The streams differ in a seed's low 32 bits, which are all that torch's generator reads.
_STREAMS = {"model": 2**30, "optimizer": 2**31}
# These keys of `State.optimizer` hold the loss's attributes, and the weights from which training
# continues if they differ from the weights that are evaluated.
_LOSS, _TRAINING = "loss/", "training/weights"


class Learner:
    """One run's state as tensors, and all that happens to it once a gradient is known."""

    def __init__(self, spec: RunSpec, state: State | None, device: str) -> None:
        self.spec = spec
        state = state or initial_state(spec)
        self.step = state.step
        self.model, self.loss = build_model(spec), spec.loss.plugin()
        fill(self.model, state.weights)
        self.model.to(device).eval()
        self.parameters = trained(self.model)
        self.layout = FlatLayout(self.model)
        if {parameter.dtype for parameter in self.parameters.values()} != {torch.float32}:
            raise InputError("the model must have parameters to train, all of them in float32")
        self.packed = self.layout.pack(state).to(device)
        if _TRAINING in state.optimizer:
            self.packed[0] = torch.tensor(state.optimizer[_TRAINING])
        self.gradient = torch.zeros_like(self.packed[0])
        self.weights = self.layout.views(self.packed[0])
        self.gradients = self.layout.views(self.gradient)
        self.unused: set[str] = set()  # the parameters that this step's loss does not depend on
        self._point_at_flat_weights()
        self.methods = [
            ActiveMethod(name, method, self.parameters, state, device)
            for name, method in spec.named_methods.items()
        ]
        self._hidden_matrices = frozenset(hidden_matrices(spec.model, self.model))
        self._initial = self._initial_weights(device)
        self.has_own_optimizer = not all(kind.built_in for kind in spec.optimizer.every_kind)
        has_own_network = not (spec.model.built_in and spec.loss.built_in)
        self.has_own_code = self.has_own_optimizer or has_own_network
        with self.drawing("optimizer"):
            self.optimizer = Optimizers(
                spec, self.model, self.packed, self.gradient, state.optimizer
            )
        # A built-in model never changes its attributes, so they need not be tracked.
        own_model = None if spec.model.built_in else self.model
        self._of_model = Attributes(own_model, tensors_of(self.model), device)
        self._of_model.restore(state.weights)
        self._of_loss = Attributes(self.loss, device=device)
        kept = state.optimizer.items()
        self._of_loss.restore({k.removeprefix(_LOSS): a for k, a in kept if k.startswith(_LOSS)})

    def _initial_weights(self, device: str) -> dict[str, Tensor]:
        """Return the weights of step 0, if a method can ask for them. They are made again from the
        spec, so that a run has them even if it forks from a run without methods."""
        loaded = self.spec.model.loaded
        is_lost = loaded is not None and not loaded.arrays  # as in the replay of an imported run
        if is_lost or not any(method.with_context for method in self.methods):
            return {}
        weights = initial_state(self.spec).weights
        return {name: torch.tensor(weights[name], device=device) for name in self.parameters}

    def _point_at_flat_weights(self) -> None:
        for name, parameter in self.parameters.items():
            parameter.data = self.weights[name]

    def _link(self) -> None:
        """Put each parameter back in the flat vector, if a user's code assigned to its `data`."""
        for name, parameter in self.parameters.items():
            if parameter.data_ptr() != self.weights[name].data_ptr():
                self.weights[name].copy_(parameter.detach())
                parameter.data = self.weights[name]

    def drawing(self, stream: str) -> AbstractContextManager[None]:
        """Seed the draws of the model, loss or optimiser from the run's seed and the step."""
        # Seeding takes time, so it is skipped for a network of two forms, which never draws.
        may_draw = self.has_own_code or not isinstance(self.model, Network)
        return self._seeded(_STREAMS[stream]) if may_draw else nullcontext()

    @contextmanager
    def _seeded(self, stream: int) -> Iterator[None]:
        seed = (self.spec.seed * 2_654_435_761 + self.step + stream) % 2**63
        with seeded(seed):
            if self.packed.is_mps:
                torch.mps.manual_seed(seed)
            yield

    @contextmanager
    def calling(self, method: ActiveMethod) -> Iterator[None]:
        """Seed the random numbers for a call of the method, and let it import its local modules."""
        with self._seeded(method.stream), method.spec.calling():
            yield
        # torch counts the changes made to a tensor in place. A resume would undo such a change.
        if any(weight._version for weight in self._initial.values()):
            raise TypeError(f"{method.spec.short_name} changed context.initial; clone it first")

    def context(self, weights: Mapping[str, Tensor], **more: Any) -> Context:
        """Return a method's context at this step."""
        hidden = self._hidden_matrices
        return Context(self.step, weights, initial=self._initial, hidden_matrices=hidden, **more)

    def _context_for(self, method: ActiveMethod, name: str) -> dict[str, Context]:
        """Return the keyword argument for a call on one parameter, if the method declares it."""
        return {"context": self.context(self.weights, name=name)} if method.with_context else {}

    def acting(self, kind: type) -> list[tuple[ActiveMethod, float]]:
        """Return the methods of this kind whose λ is above zero at this step, each with its λ."""
        strengths = ((method, strength(method.spec, self.step)) for method in self.methods)
        return [(m, weight) for m, weight in strengths if weight and isinstance(m.plugin, kind)]

    def shape_gradient(self) -> None:
        """Clip the gradient, then move it a share λ(t) of the way to each transform in turn."""
        if limit := self.spec.optimizer.clip_norm:
            self.gradient.mul_((limit / (self.gradient.norm() + 1e-6)).clamp_max(1))
        for method, share in self.acting(GradientTransform):
            with self.calling(method):
                for name in self.gradients:
                    if name not in self.unused:
                        self._transform(method, name, share)

    def _transform(self, method: ActiveMethod, name: str, share: float) -> None:
        assert isinstance(method.plugin, GradientTransform)
        gradient = self.gradients[name]
        extra = self._context_for(method, name)
        # The method gets a copy of the gradient, which it may change in place.
        new = method.plugin.transform(
            self.weights[name], gradient.clone(), method.state[name], **extra
        )
        if not isinstance(new, Tensor) or new.shape != gradient.shape:
            raise TypeError(f"transform must return a tensor shaped like {name}'s gradient")
        method.state.settle(name)
        gradient.copy_(new if share == 1 else gradient.lerp(new.to(gradient), share))

    def update(self, compute_gradient: Callable[[], Tensor], loss: Tensor | None = None) -> None:
        """Take one optimiser step. An optimiser such as L-BFGS may call `compute_gradient`."""

        def again() -> Tensor:
            loss = compute_gradient()
            self.shape_gradient()
            return loss

        # A user's optimiser may move a weight even at a learning rate of zero.
        frozen = {name: self.weights[name].clone() for name in self.optimizer.frozen}
        with self.drawing("optimizer"):
            self.optimizer.update(self.step, self.unused, loss, again)
        if self.has_own_code:
            self._link()
        self._assign(frozen)
        self.finish_step()

    def finish_step(self) -> None:
        """Apply each constraint in turn to the updated weights, and count the step."""
        for method, weight in self.acting(Constraint):
            free = (name for name in self.weights if name not in self.optimizer.frozen)
            # Nothing is assigned until every call is made, so that all see the same weights.
            with self.calling(method):
                self._assign({name: self._project(method, name, min(weight, 1)) for name in free})
        self.step += 1

    def _project(self, method: ActiveMethod, name: str, share: float) -> Tensor:
        assert isinstance(method.plugin, Constraint)
        weight, extra = self.weights[name], self._context_for(method, name)
        # The method gets a copy of the weight, which it may change in place.
        new = method.plugin.project(weight.clone(), method.state[name], **extra)
        if not isinstance(new, Tensor) or new.shape != weight.shape:
            raise TypeError(f"project must return a tensor shaped like {name}")
        method.state.settle(name)
        return weight.lerp(new.detach().to(weight), share)

    def _assign(self, weights: Mapping[str, Tensor]) -> None:
        for name, weight in weights.items():
            self.weights[name].copy_(weight)

    def undo_point(self, methods: Iterable[ActiveMethod] = ()) -> Callable[[], None]:
        """Return a function that puts users' objects, and the state of `methods`, back as now."""
        followed = [self._of_model, self._of_loss, *(method.attributes for method in self.methods)]
        before = [attributes.arrays() for attributes in followed]
        states = [(method, method.state.copy()) for method in methods]

        def undo() -> None:
            for attributes, arrays in zip(followed, before, strict=True):
                attributes.restore(arrays)
            for method, state in states:
                method.state = state

        return undo

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Put the model in evaluation mode. Afterwards, undo any change that users' objects made to
        their attributes, so that a run does not depend on how often it is measured."""
        undo = self.undo_point()
        self.model.eval()
        with self.evaluated_weights(), self.drawing("model"):
            yield
        self.model.train()
        undo()

    @contextmanager
    def evaluated_weights(self) -> Iterator[Arrays]:
        """Swap in the weights that the optimiser wants evaluated, and yield the displaced ones."""
        if not self.optimizer.has_modes:
            yield {}
            return
        training = self.packed[0].clone()
        with self.optimizer.evaluating():
            self._link()
            yield {_TRAINING: training.cpu().numpy()}
        self.packed[0] = training

    def state(self) -> State:
        optimizer, kept = dict(self.optimizer.arrays()), dict[str, Any]()
        optimizer |= {_LOSS + key: array for key, array in self._of_loss.arrays().items()}
        for method in self.methods:
            optimizer |= method.counters()
            kept |= method.arrays()
        with self.evaluated_weights() as displaced:
            weights = to_arrays(tensors_of(self.model)) | self._of_model.arrays()
        return State(self.step, weights, {**optimizer, **displaced}, kept)
