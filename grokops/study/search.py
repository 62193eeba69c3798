"""Optuna's view of a stage's axes, and TPE's proposals within ranges."""

import json
from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from grokops.specs.dotted import Document, flatten
from grokops.specs.run import RunSpec
from grokops.specs.study import Range, StageSpec

optuna.logging.set_verbosity(optuna.logging.WARNING)


def as_choice(value: object) -> Any:
    """Optuna's parameters are scalars."""
    return value if isinstance(value, str | int | float) else json.dumps(value, sort_keys=True)


def distributions(stage: StageSpec, example: RunSpec) -> dict[str, BaseDistribution]:
    """`example`, any run of the stage, tells which keys are whole numbers."""
    resolved = flatten(example.model_dump(mode="json"))
    found: dict[str, BaseDistribution] = {}
    for key, axis in stage.axes.items():
        if isinstance(axis, Range):
            low, high, log = axis.low, axis.high, axis.log
        elif stage.grid and all(type(value) in (int, float) for value in axis):
            low, high = min(axis), max(axis)
            log = low > 0 and high / low >= 20
        else:
            found[key] = CategoricalDistribution([as_choice(value) for value in axis])
            continue
        whole = type(resolved.get(key)) is int
        found[key] = (
            IntDistribution(int(low), int(high), log)
            if whole
            else FloatDistribution(low, high, log)
        )
    return found


def propose(
    stage: StageSpec, example: RunSpec, tried: Sequence[tuple[Document, float | None]]
) -> list[Document]:
    """The batch that follows the points `tried`, each with its value (None if it failed).

    A sampler is made anew for each batch and sees whole batches only, so the proposals depend on
    neither the number of workers nor on interruptions.
    """
    space = distributions(stage, example)
    seed = (stage.sampler_seed * 100_003 + len(tried)) % 2**32
    sampler = optuna.samplers.TPESampler(
        seed=seed, n_startup_trials=stage.batch, constant_liar=True
    )
    study = optuna.create_study(sampler=sampler)
    for params, value in tried:
        if value is not None:
            study.add_trial(optuna.create_trial(params=params, distributions=space, value=value))
    asked = [study.ask(space).params for _ in range(min(stage.batch, stage.size - len(tried)))]
    return [{key: _rounded(point[key], space[key]) for key in space} for point in asked]


def _rounded(value: Any, space: BaseDistribution) -> Any:
    """To three digits, so that a reported setting is exactly the one that ran."""
    if not isinstance(space, FloatDistribution):
        return value
    return min(max(float(f"{value:.3g}"), space.low), space.high)
