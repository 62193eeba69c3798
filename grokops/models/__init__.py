"""The built-in models, one a file, and how a run's is built."""

import threading
from collections.abc import Mapping
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray

from grokops.models.network import Network
from grokops.specs.run import RunSpec

_SEEDING = threading.Lock()  # torch's generator is shared by all of a process's threads


def build_model(spec: RunSpec) -> Network:
    """The run's network at step 0, on the CPU. The caller's random state is left alone."""
    with _SEEDING, torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(spec.seed)
        model = cast(Network, spec.model.plugin().build(spec.task.shape))
        for parameter in model.parameters():
            parameter.mul_(spec.model.init_scale)
    return model


def load_model(spec: RunSpec, weights: Mapping[str, NDArray[np.generic]]) -> Network:
    model = build_model(spec)
    model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return model.eval()
