"""A few steps on a few examples, so that a plug-in's fault shows before hours are spent."""

import numpy as np
import torch

from grokops.errors import InputError, cause_of
from grokops.models import missing_weights
from grokops.models.forward import forward
from grokops.specs import limits
from grokops.specs.isolation import undisturbed
from grokops.specs.lineage import without_regularizer
from grokops.specs.regularizer import method_section
from grokops.specs.run import RunSpec, penalised_layers
from grokops.tasks import Examples, splits
from grokops.training.engines.torch_engine import TorchEngine
from grokops.training.slips import slips

_EXAMPLES = 67  # a prime, so that no other size of a model's is likely to pass for it


def rehearse(spec: RunSpec) -> list[str]:
    """Returns the model's slips, or raises an InputError with the cause of a fault. A method is
    left out: its faults fail only its own runs."""
    plain = without_regularizer(spec)
    try:
        with undisturbed():
            torch.set_num_threads(1)
            sample = {
                name: Examples(inputs[:_EXAMPLES], labels[:_EXAMPLES])
                for name, (inputs, labels) in splits(spec.task, spec.seed).items()
            }
            engine = TorchEngine(plain, None, examples=sample)
            engine.train(2)
            _check_layers(spec, engine)
            engine.evaluate()
            if not (spec.model.built_in and spec.optimizer.built_in and spec.loss.built_in):
                _check_resuming(engine, TorchEngine(plain, engine.state(), examples=sample))
            found = []
            if missing := ", ".join(missing_weights(spec)):
                found.append(f"{spec.model.weights} lacks these, which start as usual: {missing}")
            if spec.model.hidden or not spec.model.built_in:
                found += slips(spec, engine.model.eval(), engine.data["train"][0])
            return found
    except Exception as error:  # a user's plug-in may raise anything
        own = (s for s in plain.plugins if s.built_in is None or s is plain.model)
        names = ", ".join(f"{s.REGISTRY.section}.{s.REGISTRY.key} = {s.which}" for s in own)
        raise InputError(f"{names}: {cause_of(error)}") from error


def _check_layers(spec: RunSpec, engine: TorchEngine) -> None:
    inputs = engine.data["train"][0]
    with torch.no_grad():
        layers = forward(spec, engine.model, inputs.clone(), with_hidden=True)[1]
        of_one = forward(spec, engine.model, inputs[:1], True)[1] if spec.model.built_in else []
    for i, (name, rows) in enumerate(zip(spec.model.hidden_names, layers, strict=True)):
        if spec.model.built_in and len(rows) != len(inputs) * len(of_one[i]):
            raise InputError(
                f"model.hidden names {name}, which training computes once for each token, and not "
                "for each example; name a later submodule"
            )
        if (width := rows.shape[1]) > limits.FEEDFORWARD:
            limit = f"{limits.FEEDFORWARD:,}"
            raise InputError(f"model.hidden names {name}, of width {width:,}; the limit is {limit}")
        for key, method in spec.named_methods.items():
            acts = method.is_geomdr and i in penalised_layers(spec.model, method)
            if acts and method.d_star >= width:
                raise InputError(
                    f"{method_section(key)}.d_star = {method.d_star} must be below {width}, "
                    f"the width of {name!r}"
                )


def _check_resuming(going_on: TorchEngine, resumed: TorchEngine) -> None:
    """For what no object holds, such as a global counter or a generator that nothing seeds."""
    going_on.train(2)
    resumed.train(2)
    theirs = resumed.state().weights
    for name, array in going_on.state().weights.items():
        if not np.array_equal(array, theirs[name], equal_nan=True):
            raise InputError(
                f"training does not repeat itself after a resume ({name} differs). Keep what "
                "changes on `self`, not in a global or on a class, and draw random numbers "
                "from the global generators"
            )
