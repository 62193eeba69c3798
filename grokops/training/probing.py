"""Measuring probes on copies of a run's model, so that a faulty probe cannot harm the run."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from grokops.errors import InputError, cause_of
from grokops.losses import example_losses
from grokops.models.activations import activations_of
from grokops.models.building import load_model
from grokops.models.forward import forward
from grokops.plugins.attributes import Attributes
from grokops.plugins.interfaces import ProbeContext, takes_context
from grokops.plugins.isolation import seeded, undisturbed
from grokops.probes.readings import Reading, Readings
from grokops.specs import limits
from grokops.specs.probe import ProbeSpec
from grokops.tasks import splits
from grokops.training.jobs import Inspection
from grokops.updates.state import Arrays

_KEY = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*", re.ASCII)  # as MLflow allows


def inspect_weights(job: Inspection) -> dict[str, Readings]:
    """Measure the job's probes on each of its weights, and return the readings by probe."""
    with undisturbed():
        torch.set_num_threads(1)
        return {probe.short_name: _read(job, probe) for probe in job.probes}


def _read(job: Inspection, probe: ProbeSpec) -> Readings:
    rows: dict[int, Reading] = {}
    faults = []
    final = job.final if probe.needs_last_weights else None
    measure = None
    for step, weights in job.weights.items():
        rows[step] = {}
        try:
            with seeded(step), probe.calling(), job.spec.model.calling():
                measure = measure or _measurer(job, probe, final)
                found = measure(load_model(job.spec, weights), step)
            rows[step] = {key: value for key, value in found.items() if np.isfinite(value).all()}
            faults += [
                f"{key} is {value[~np.isfinite(value)][0]} at step {step:,}"
                for key, value in found.items()
                if key not in rows[step]
            ]
        except InputError as error:
            faults.append(str(error))
        except (Exception, SystemExit) as error:  # a user's probe may raise anything
            faults.append(f"at step {step:,}, {cause_of(error)}")
    version = probe.version(on_own_model=not job.spec.model.built_in)
    fault, landmarks = next(iter(faults), None), job.landmarks.intersection(rows)
    return Readings(version, final[0] if final else None, rows, fault, landmarks)


def _measurer(
    job: Inspection, probe: ProbeSpec, final: tuple[int, Arrays] | None
) -> Callable[[nn.Module, int], Reading]:
    plugin, task = probe.plugin(), job.spec.task
    if getattr(plugin, "needs_true_labels", False):
        task = task.model_copy(update={"label_noise": 0.0})
    parts = splits(task, job.spec.seed)

    def data() -> dict[str, tuple[Tensor, Tensor]]:  # copies, as a probe may change them
        return {name: (torch.tensor(x), torch.tensor(y)) for name, (x, y) in parts.items()}

    attributes, cache = Attributes(plugin), dict[str, Any]()
    last = load_model(job.spec, final[1]) if final else None

    def losses(outputs: Tensor, labels: Tensor) -> Tensor:
        loss = job.spec.loss
        # In float32 a softmax loses its curvature at small losses. A user's loss may need float32.
        dtype = "float64" if loss.built_in else loss.dtype
        with loss.calling():
            return example_losses(loss.plugin(), dtype, outputs.reshape(len(labels), -1), labels)

    def measure(model: nn.Module, step: int) -> Reading:
        def hidden(inputs: Tensor) -> list[Tensor]:
            return forward(job.spec, model, inputs, with_hidden=True, fast=False)[1]

        activations = functools.partial(activations_of, model)
        context = ProbeContext(
            step, hidden, activations, losses, last, step in job.landmarks, cache
        )
        extra = {"context": context} if takes_context(plugin) else {}
        found = plugin.measure(model, data(), **extra)
        if changed := attributes.changed():
            raise InputError(
                f"it changes {changed[0]}, but a probe can keep nothing, since steps are measured "
                "in any order and by any worker"
            )
        return _checked(found)

    return measure


def _checked(found: object) -> Reading:
    if not isinstance(found, Mapping):
        kind = type(found).__name__
        raise InputError(f"measure must return a dict of numbers or arrays, not {kind}")
    for key in found:
        if not (isinstance(key, str) and len(key) <= 100 and _KEY.fullmatch(key)):
            raise InputError(f"the key {key!r} should be letters, digits and _ . - /")
    return {key: _as_array(key, value) for key, value in found.items()}


def _as_array(key: str, value: Any) -> NDArray[Any]:
    """Return a copy of a probe's value. A number becomes a float64 array without axes."""
    try:
        if isinstance(value, Tensor):
            value = value.item() if value.numel() == 1 else value.numpy(force=True)
        array = np.array(value)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"it holds {array.dtype.name}")
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{key} should be a real number or an array of them: {error}") from None
    if not 0 < array.size <= limits.PROBE_VALUES:
        raise InputError(
            f"{key} has {array.size:,} entries, and an array may have 1 to {limits.PROBE_VALUES:,}"
        )
    is_storable = array.ndim > 0 and array.dtype in (np.float32, np.int64)
    return array if is_storable else array.astype(np.float64)
