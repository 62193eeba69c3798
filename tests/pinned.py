"""What fixtures/pinned.json records of a run: enough to notice any change under an old hash."""

import hashlib

import numpy as np

from grokops.engines.choice import Compute
from grokops.models.building import build_model
from grokops.tasks import splits
from grokops.training.jobs import Job, Segment
from grokops.training.segments import advance


def initial_weights(spec):
    """In order: each parameter's name, shape, first value, and a sum weighted by place."""
    found = []
    for name, parameter in build_model(spec).named_parameters():
        values = parameter.detach().double().flatten().numpy()
        mixed = values @ np.cos(np.arange(len(values)))
        found.append([name, list(parameter.shape), round(values[0], 7), round(mixed, 6)])
    return found


def split_digests(spec):
    def digest(arrays):
        data = b"".join(np.asarray(array, "<i8").tobytes() for array in arrays)
        return hashlib.sha256(data).hexdigest()[:16]

    return {name: digest(examples) for name, examples in splits(spec.task).items()}


def curve(spec, engine):
    (result,) = advance(Job((Segment(spec),), Compute(engine)))
    keys = ("train/loss", "test/loss", "weight_norm", "total_variance/layer1")
    return {key: [float(f"{value:.6g}") for value in result.curve[key]] for key in keys}
