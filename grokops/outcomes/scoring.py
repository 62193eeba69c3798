"""A run's outcomes, which are pure functions of its curve and a grok criterion."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from grokops.outcomes.curve import Column, Curve, Ending
from grokops.specs.changes import Condition
from grokops.specs.run import RunSpec

Status = Literal["grokked", "censored", "diverged", "failed", "unfinished"]
CROSSING = 0.99  # the accuracy at which much of the field calls a run grokked


@dataclass(frozen=True)
class Outcome:
    status: Status
    steps: int
    memorize_step: int | None
    collapse_step: int | None
    grok_step: int | None
    validation_step: int | None
    sustained_step: int | None
    lag: int | None
    relapses: int | None
    grokked_before_start: bool
    train_accuracy: float | None
    test_accuracy: float | None
    lasting_collapse_step: int | None
    lasting_lag: int | None
    crashes: int | None
    crossing_step: int | None
    # Whether the run, trained under another criterion, is scored only up to a check that it lacks.
    lacks_checks: bool


# The names of the outcomes that are steps or counts, and are None until they are known.
COUNTS = tuple(item.name for item in fields(Outcome) if item.type == int | None)


def dimension_key(spec: RunSpec) -> str | None:
    """Return the column of the deepest hidden layer's effective dimension, if there is one."""
    layers = spec.model.hidden_layers
    return f"effective_dim/layer{layers - 1}" if layers else None


def judged_splits(spec: RunSpec) -> tuple[str, ...]:
    """Return the splits on which a run must meet the grok criterion before it can end early."""
    return ("test", "val") if spec.task.has_validation else ("test",)


def _reaching(curve: Curve, train: float, test: float) -> NDArray[np.bool_]:
    return (curve["train/acc"] >= train) & (curve["test/acc"] >= test)


def grok_step(curve: Curve, spec: RunSpec) -> int | None:
    """Return the first step of `hold` successive checks that reach both accuracy thresholds."""
    return curve.all_checks.first_held(spec.grok, "test")


def validation_step(curve: Curve, spec: RunSpec) -> int | None:
    """Return the grok step as judged on the validation set, if the task has one."""
    return curve.all_checks.first_held(spec.grok, "val") if spec.task.has_validation else None


def undecided_checks(curve: Curve, spec: RunSpec, reached: int) -> list[range]:
    """Return the checks still needed to score a run that got to `reached` without diverging."""
    end = min(reached, end_step(curve, spec))
    checks, splits = curve.until(end).all_checks, judged_splits(spec) if curve else ()
    return [steps for split in splits for steps in checks.undecided(spec.grok, split, end)]


def _collapsed(curve: Curve, spec: RunSpec) -> NDArray[np.bool_]:
    if (key := dimension_key(spec)) is None:
        return np.zeros(len(curve), bool)
    dimension = curve[key]
    return dimension < spec.grok.collapse_ratio * dimension[:1]


def collapse_step(curve: Curve, spec: RunSpec) -> int | None:
    """Return the first step with an effective dimension under `collapse_ratio` of step 0's."""
    return curve.first(_collapsed(curve, spec))


def memorize_step(curve: Curve, spec: RunSpec) -> int | None:
    """Return the step of the first evaluation whose train accuracy reaches the threshold."""
    return curve.first(curve["train/acc"] >= spec.grok.memorized_at)


def train_fit(curve: Curve, spec: RunSpec) -> Column:
    """Return the train accuracy as a share of what the task's own rule would score.

    With a fifth of the labels replaced, an accuracy of 0.8 is a full fit, and no crash.
    """
    task = spec.task
    if not 0 < task.label_noise < 1:
        return curve["train/acc"]
    return curve["train/acc"] / (1 - task.wrong_labels / task.sizes[0])


def condition_step(curve: Curve, condition: Condition) -> int | None:
    """Return the step of the first evaluation at which a change's condition holds."""
    values = curve[condition.metric]
    unit = values[:1] if condition.relative else 1
    if condition.above is not None:
        return curve.first(values >= condition.above * unit)
    return curve.first(values <= (condition.below or 0) * unit)


def end_step(curve: Curve, spec: RunSpec) -> int:
    """Return the step at which the run ends, which is min(grok step + tail, budget).

    A short tail is extended to the last of the successive checks. With a validation set, the tail
    follows the later of the grok step and the validation step.
    """
    grok = spec.grok
    held = [curve.all_checks.first_held(grok, split) for split in judged_splits(spec)]
    if grok.tail == "all" or None in held:
        return spec.steps
    return min(max(step or 0 for step in held) + max(grok.tail, grok.span), spec.steps)


def spec_reaching(step: int, curve: Curve, spec: RunSpec) -> RunSpec:
    """Return the spec with a tail long enough that the run does not end before `step`."""
    grok, beyond = spec.grok, step - end_step(curve, spec)
    if grok.tail == "all" or beyond <= 0:
        return spec
    longer = grok.model_copy(update={"tail": max(grok.tail, grok.span) + beyond})
    return spec.model_copy(update={"grok": longer})


def milestones(curve: Curve, spec: RunSpec) -> Curve:
    """Return the few rows and checks that a segment needs in place of the whole curve."""
    found = [collapse_step(curve, spec), memorize_step(curve, spec)]
    found += [condition_step(curve, c.when) for c in spec.changes.values() if c.when]
    rows = curve.where(np.isin(curve["step"], [0, *filter(None, found)]))
    checks, grok = curve.all_checks, spec.grok
    keep = checks.steps >= checks.steps.max(initial=0) - grok.span
    for split in judged_splits(spec):
        if (held := checks.first_held(grok, split)) is not None:
            keep |= (held <= checks.steps) & (checks.steps <= held + grok.span)
    return Curve(rows.columns, checks.where(keep))


def outcome(
    curve: Curve,
    spec: RunSpec,
    step: int,
    diverged: bool = False,
    failed: bool = False,
    endings: Sequence[Ending] = (),
) -> Outcome:
    """Score a run that has reached `step`, where it may have diverged or raised an error.

    Rows past the end that `spec` gives are ignored, so a run that went further under another
    budget or criterion scores as if it had stopped.
    """
    end = end_step(curve, spec)
    undecided = undecided_checks(curve, spec, step - 1 if diverged else step)
    if undecided:
        step = min(steps.start for steps in undecided)
    curve = curve.until(step if undecided else end)
    grok, collapse = grok_step(curve, spec), collapse_step(curve, spec)
    status: Status
    if undecided:
        status = "unfinished"
    elif (step < end or not curve) and not diverged:
        status = "failed" if failed else "unfinished"
    elif grok is not None:
        status = "grokked"
    else:
        status = "diverged" if diverged and step <= end else "censored"
    validation, criterion = validation_step(curve, spec), spec.grok
    first_held = min((step for step in (grok, validation) if step is not None), default=math.inf)
    starts = [method.start for method in spec.named_methods.values()]
    generalised = _reaching(curve, criterion.train_threshold, criterion.test_threshold)
    lasting = _first_lasting(curve, _collapsed(curve, spec), spec)
    before_grok = curve if grok is None else curve.until(grok)
    final = _final(curve, min(step, end), endings, ended=status not in ("unfinished", "failed"))
    return Outcome(
        status=status,
        steps=min(step, end),
        memorize_step=memorize_step(curve, spec),
        collapse_step=collapse,
        grok_step=grok,
        validation_step=validation,
        sustained_step=_first_lasting(curve, generalised, spec),
        lag=None if grok is None or collapse is None else grok - collapse,
        relapses=None if grok is None else _falls(curve["test/acc"][curve["step"] >= grok], spec),
        grokked_before_start=bool(starts) and first_held <= min(starts),
        train_accuracy=final.train_accuracy if final else None,
        test_accuracy=final.test_accuracy if final else None,
        lasting_collapse_step=lasting,
        lasting_lag=None if grok is None or lasting is None else grok - lasting,
        crashes=_falls(train_fit(before_grok, spec), spec) if curve else None,
        crossing_step=curve.first(
            _reaching(curve, min(CROSSING, criterion.train_threshold), CROSSING)
        ),
        lacks_checks=bool(undecided),
    )


def _final(curve: Curve, step: int, endings: Sequence[Ending], ended: bool) -> Ending | None:
    """Return the accuracies at exactly `step` if the run has ended, and else the latest known."""
    if curve and (not ended or curve["step"][-1] == step):
        return Ending(step, float(curve["train/acc"][-1]), float(curve["test/acc"][-1]))
    return next((ending for ending in endings if ending.step == step), None)


def _first_lasting(curve: Curve, met: NDArray[np.bool_], spec: RunSpec) -> int | None:
    """Return the first step of `sustain` successive evaluations that all meet a condition."""
    window = spec.grok.sustain
    if len(met) < window:
        return None
    return curve.first(np.convolve(met, np.ones(window), "valid") == window)


def _falls(accuracy: Column, spec: RunSpec) -> int:
    """Count how often the accuracy drops below `relapse_below` from one evaluation to the next."""
    high = accuracy >= spec.grok.relapse_below
    return int((high[:-1] & ~high[1:]).sum())
