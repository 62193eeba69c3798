"""The settings in force at each step of a run with changes.

The changes divide the run into periods, and an engine sees one period at a time. The step at which
a change fires follows from the run's curve, which every snapshot holds.
"""

import numpy as np

from grokops.outcomes.curve import Curve
from grokops.outcomes.scoring import condition_step
from grokops.specs.changes import ChangeSpec
from grokops.specs.method import MethodSpec, method_column
from grokops.specs.optimizer import GroupSpec
from grokops.specs.overrides import Document, override
from grokops.specs.run import RunSpec
from grokops.updates.schedules import learning_rate, strength


def firings(spec: RunSpec, curve: Curve) -> dict[str, int]:
    """Return the step of each change that is known to fire, ordered by step and then by name."""
    steps = {
        name: condition_step(curve, change.when) if change.when else change.at
        for name, change in spec.changes.items()
    }
    known = sorted((step, name) for name, step in steps.items() if step is not None)
    return {name: step for step, name in known}


def in_force(spec: RunSpec, curve: Curve, step: int) -> RunSpec:
    """Return a spec without changes that makes the same update at `step` as this run does."""
    return _latest(_periods(spec, curve), step) if spec.changes else spec


def _periods(spec: RunSpec, curve: Curve) -> dict[int, RunSpec]:
    """Return each period's spec by the step at which it begins. The first begins at step −1."""
    period = spec.model_copy(update={"changes": {}})
    periods = {-1: period}
    for name, fired in firings(spec, curve).items():
        periods[fired] = period = _after(period, spec.changes[name], fired)
    return periods


def _latest(periods: dict[int, RunSpec], step: int) -> RunSpec:
    return periods[max(begun for begun in periods if begun <= step)]


def every_period(spec: RunSpec) -> list[RunSpec]:
    """Return the first period, and the period that each change would start from it. These cover
    every kind of step that an engine may be asked to take."""
    first = spec.model_copy(update={"changes": {}})
    return [first, *(_after(first, change, 0) for change in spec.changes.values())]


def _after(period: RunSpec, change: ChangeSpec, step: int) -> RunSpec:
    numbers: Document = {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in change.set.get("optimizer", {}).items()
    }
    if "params" in numbers:
        numbers["params"] = override(period.optimizer.params, numbers["params"])
    if "groups" in numbers:
        groups = {name: group.model_dump() for name, group in period.optimizer.groups.items()}
        changed = override(groups, numbers["groups"])
        numbers["groups"] = {name: GroupSpec(**group) for name, group in changed.items()}
    method = _method(period.regularizer, change, step) if change.sets_method else period.regularizer
    return period.model_copy(
        update={"optimizer": period.optimizer.model_copy(update=numbers), "regularizer": method}
    )


def _method(current: MethodSpec | None, change: ChangeSpec, step: int) -> MethodSpec | None:
    given, new = change.set["regularizer"], change.method
    if new is None:
        return None
    start = {"start": step + given.get("start", 0)}
    if current is None or current.kind != new.kind:
        return new.model_copy(update=start)
    values = {key: getattr(new, key) for key in given}
    if "params" in given:
        values["params"] = override(current.params, given["params"])
    return current.model_copy(update=values | (start if given.keys() & {"start", "ramp"} else {}))


def changed_numbers(spec: RunSpec) -> set[str]:
    """Return the optimiser's keys that any change sets."""
    return {key for change in spec.changes.values() for key in change.set.get("optimizer", ())}


def applied(spec: RunSpec, period: RunSpec, step: int) -> dict[str, float]:
    """Return a row's `lr` and `weight_decay` at `step`, each only if it varies in this run."""
    changed, row = changed_numbers(spec), {}
    if spec.optimizer.is_scheduled or "lr" in changed:
        row["lr"] = learning_rate(period.optimizer, step)
    if "weight_decay" in changed:
        row["weight_decay"] = period.optimizer.weight_decay
    return row


def as_own(prefix: Curve, spec: RunSpec) -> Curve:
    """Return the curve of a run that this run forks from, with the columns that this run has."""
    steps, periods = prefix["step"].astype(np.int64).tolist(), _periods(spec, prefix)
    own = Curve.from_rows([applied(spec, _latest(periods, step), step) for step in steps])
    varying = ("lr", "weight_decay", "methods/")
    columns = {key: c for key, c in prefix.columns.items() if not key.startswith(varying)}
    for name, method in spec.methods.items():
        penalty = method_column(name, "penalty")
        columns[penalty] = prefix.columns.get(penalty, np.full(len(steps), np.nan))
        columns[method_column(name, "lambda")] = np.array([strength(method, s) for s in steps])
    return Curve(columns | dict(own.columns), prefix.checks)
