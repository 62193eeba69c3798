"""What a user is told of some runs before they are trained."""

import logging

from grokops.api.checks import check_plugins
from grokops.specs.regularizer import method_section
from grokops.specs.run import RunSpec
from grokops.specs.task import TaskSpec
from grokops.tasks import splits
from grokops.training.engines.choice import announce_engines
from grokops.training.jobs import Compute

log = logging.getLogger("grokops")
_SYMBOLS_SHOWN = 12


def announce(specs: list[RunSpec], compute: Compute) -> None:
    for task in {spec.task.path: spec.task for spec in reversed(specs)}.values():
        _announce_table(task)
    for spec in {spec.task.data: spec for spec in reversed(specs) if spec.task.data}.values():
        _announce_examples(spec)
    check_plugins(specs)
    announce_engines(specs, compute)
    if any((s.loss.kind, s.loss.dtype) == ("stablemax", "float32") for s in specs):
        log.warning(
            "StableMax's authors compute it in float64: add loss.dtype=float64. In float32 its "
            "gradient is far off at logits of 1e4, and zero at 1e5."
        )
    never = {
        (n, c.at, s.steps) for s in specs for n, c in s.changes.items() if (c.at or 0) >= s.steps
    }
    for name, at, steps in sorted(never):
        log.warning(f"changes.{name}.at = {at} is not below the budget, {steps}: it never fires.")
    late = {
        (method_section(name), method.start, spec.steps)
        for spec in specs
        for name, method in spec.named_methods.items()
        if method.start >= spec.steps
    }
    for section, start, steps in sorted(late):
        log.warning(f"{section}.start = {start} is not below the budget, {steps}: it never acts.")


def _sizes(task: TaskSpec) -> str:
    sizes = zip(task.sizes, ("train", "validation", "test"), strict=True)
    return ", ".join(f"{count:,} {name}" for count, name in sizes if count)


def _announce_examples(spec: RunSpec) -> None:
    task, shape = spec.task, spec.task.shape
    inputs = "real values" if shape.vocabulary is None else f"tokens below {shape.vocabulary}"
    own = task.data and task.data.train is not None
    log.info(
        f"{task.short_name} has inputs of {shape.length} {inputs} and {shape.classes} classes, "
        f"split {'by the task' if own else 'at random'} into {_sizes(task)}."
    )
    parts = splits(task, spec.seed)
    trained_on = {row.tobytes() for row in parts["train"].inputs}
    if leaked := sum(row.tobytes() in trained_on for row in parts["test"].inputs):
        log.warning(f"{task.short_name}: {leaked:,} of the test inputs are also train inputs.")


def _announce_table(task: TaskSpec) -> None:
    if (table := task.table) is None:
        return
    shown = ", ".join(map(repr, table.symbols[:_SYMBOLS_SHOWN]))
    if len(table.symbols) > _SYMBOLS_SHOWN:
        shown += ", …"
    log.info(
        f"Read {task.path} as {'a square table' if table.layout == 'square' else 'rows'}: "
        f"{len(table.symbols)} symbols ({shown}) and {task.examples:,} pairs, split "
        f"{f'by the column {task.split_column!r}' if task.split_column else 'at random'} "
        f"into {_sizes(task)}."
    )
    for notice in table.notices:
        log.warning(f"{task.path}: {notice}")
