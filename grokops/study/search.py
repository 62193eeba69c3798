"""A stage's axes as Optuna distributions, and the points that TPE proposes within ranges."""

import functools
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from grokops.specs.overrides import Document, flatten
from grokops.specs.run import RunSpec
from grokops.specs.study import Range, StageSpec

# If TPE repeats a point, it is asked again, and then points are drawn at random. The tries are
# limited because a small space may have no new point left.
_TPE_TRIES, _RANDOM_TRIES = 3, 100


@contextmanager
def quiet() -> Iterator[None]:
    """Stop Optuna from announcing each study that it opens, then restore the caller's verbosity."""
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)


def as_choice(value: object) -> Any:
    """Return a scalar unchanged and anything else as JSON, since Optuna takes only scalars."""
    return value if isinstance(value, str | int | float) else json.dumps(value, sort_keys=True)


def distributions(stage: StageSpec, example: RunSpec) -> dict[str, BaseDistribution]:
    """Return a distribution for each axis. `example`, any run of the stage, shows integer keys."""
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
        listed = (low, high) if isinstance(axis, Range) else axis
        whole = type(resolved.get(key)) is int and all(value == int(value) for value in listed)
        found[key] = (
            IntDistribution(int(low), int(high), log)
            if whole
            else FloatDistribution(low, high, log)
        )
    return found


class Search:
    """A TPE search over a stage's ranges, which proposes each point once.

    Each batch gets a new sampler, which sees only whole batches. The proposals therefore depend
    neither on the number of workers nor on interruptions.
    """

    def __init__(self, stage: StageSpec, example: RunSpec, recorded: Sequence[Document]) -> None:
        self._stage, self._space = stage, distributions(stage, example)
        self._points = list(recorded)
        self._values: list[float | None] = []
        self._forget()

    def _forget(self) -> None:
        self._study, self._told = _new_study(), 0

    def after(self, values: list[float | None]) -> list[Document]:
        """Return the next batch of points, given the values of all the trials so far.

        The value of a failed trial is None. Batches must be asked for in order.
        """
        count, size = len(values), self._stage.batch
        latest = slice(max(0, count - size), count)
        if self._values[latest] not in ([], values[latest]):  # a failed trial has since succeeded
            del self._points[count:], self._values[count:]
            self._forget()
        self._values[latest] = values[latest]
        if len(self._points) == count:
            self._propose(min(size, self._stage.size - count))
        return self._points[count : count + size]

    def _propose(self, count: int) -> None:
        for point, value in zip(
            self._points[self._told :], self._values[self._told :], strict=True
        ):
            if value is not None:
                params = {key: as_choice(chosen) for key, chosen in point.items()}
                done = optuna.create_trial(params=params, distributions=self._space, value=value)
                self._study.add_trial(done)
        self._told = len(self._points)
        seed = (self._stage.sampler_seed * 100_003 + self._told) % 2**32
        self._study.sampler = optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=self._stage.batch, constant_liar=True
        )
        chance, asked = _new_study(seed), []
        for _ in range(count):
            for attempt in range(_TPE_TRIES + _RANDOM_TRIES):
                study = self._study if attempt < _TPE_TRIES else chance
                asked.append((study, trial := study.ask(self._space)))
                if (point := self._point(trial)) not in self._points:
                    break
            self._points.append(point)
        for study, trial in asked:  # each is replaced by its rounded point, once that has a value
            study.tell(trial, state=optuna.trial.TrialState.FAIL)

    def _point(self, trial: optuna.Trial) -> Document:
        """Return a trial's values as the spec takes them, with a list in place of its JSON."""
        point = {key: _rounded(trial.params[key], space) for key, space in self._space.items()}
        for key, axis in self._stage.axes.items():
            if isinstance(axis, list):
                point[key] = next(choice for choice in axis if as_choice(choice) == point[key])
        return point

    @functools.cached_property
    def guesses(self) -> list[Document]:
        """A random point for each trial, which a forecast uses until the real one is proposed."""
        chance = _new_study()
        return [self._point(chance.ask(self._space)) for _ in range(self._stage.size)]


def _new_study(seed: int = 0) -> optuna.Study:
    with quiet():
        return optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))


def _rounded(value: Any, space: BaseDistribution) -> Any:
    """Round a float to three significant digits, so the reported setting is the one that ran."""
    if not isinstance(space, FloatDistribution):
        return value
    return min(max(float(f"{value:.3g}"), space.low), space.high)
