"""The checks and notices that come before any run is trained."""

import logging

from grokops.engines.choice import Compute, announce_engines
from grokops.specs.method import method_section
from grokops.specs.overrides import digest
from grokops.specs.run import RunSpec
from grokops.specs.task import TaskSpec
from grokops.tasks import splits
from grokops.updates.periods import every_period
lazy from grokops.tracking.packaging import packaging_fault
lazy from grokops.training.plugin_checks import try_out

log = logging.getLogger("grokops")

_SYMBOLS_SHOWN = 12


def announce(specs: list[RunSpec], compute: Compute) -> None:
    """Describe the runs' data and engines, check their plug-ins, and warn of likely mistakes."""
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
    for threshold in sorted({s.grok.train_threshold for s in specs if _must_fit_noise(s)}):
        log.warning(
            f"With grok.train_threshold = {threshold:g}, a run groks only if it also memorises "
            "wrong labels of task.label_noise. A train threshold of 0 goes by the test set alone."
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


def _must_fit_noise(spec: RunSpec) -> bool:
    return spec.grok.train_threshold > 1 - spec.task.label_noise


def _sizes(task: TaskSpec) -> str:
    sizes = [*zip(task.sizes, ("train", "validation", "test"), strict=True)]
    sizes += [(count, name) for name, count in task.named_sizes.items() if name != "val"]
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
    for name in ("test", *task.named_sizes):
        if leaked := sum(row.tobytes() in trained_on for row in parts[name].inputs):
            log.warning(
                f"{task.short_name}: {leaked:,} of the {name} inputs are also train inputs."
            )


def _announce_table(task: TaskSpec) -> None:
    if (table := task.table) is None:
        return
    shown = ", ".join(map(repr, table.symbols[:_SYMBOLS_SHOWN]))
    if len(table.symbols) > _SYMBOLS_SHOWN:
        shown += ", …"
    read = f"Read {task.path} as {'a square table' if table.layout == 'square' else 'rows'}"
    log.info(
        f"{read if table.layout else f'Using the stored copy of {task.path}'}: "
        f"{len(table.symbols)} symbols ({shown}) and {task.examples:,} pairs, split "
        f"{f'by the column {task.split_column!r}' if task.split_column else 'at random'} "
        f"into {_sizes(task)}."
    )
    for notice in table.notices:
        log.warning(f"{task.path}: {notice}")


def check_plugins(specs: list[RunSpec]) -> None:
    """Refuse runs that cannot train, and warn of those whose models cannot be registered."""
    periods = (period for spec in specs for period in every_period(spec))
    distinct = {_parts(spec): spec for spec in periods if _needs_trying_out(spec)}
    if not distinct:
        return

    likely_mistakes = [
        f"{spec.model.kind}: {mistake}" for spec in distinct.values() for mistake in try_out(spec)
    ]
    for mistake in dict.fromkeys(likely_mistakes):
        log.warning(mistake)
    own = {spec.model.kind: spec for spec in distinct.values() if not spec.model.built_in}
    for kind, spec in own.items():
        if fault := packaging_fault(spec):
            log.warning(
                f"{kind} cannot be exported, so its runs will have checkpoints but no version in "
                f"the registry: {fault}"
            )


def _needs_trying_out(spec: RunSpec) -> bool:
    """Return whether the run has anything that validating its spec could not check."""
    model, usual = spec.model, spec.model.traits.is_papers and spec.task.data is None
    named = model.hidden or model.weights or spec.optimizer.no_decay or spec.optimizer.groups
    return bool(named or not (usual and spec.loss.built_in and spec.optimizer.built_in))


def _parts(spec: RunSpec) -> str:
    """Return a key that runs share if trying out one of them covers the others."""
    optimizer, groups = spec.optimizer, spec.optimizer.groups.values()
    stepping = [optimizer.kind, optimizer.params, optimizer.no_decay, optimizer.batch_size]
    sections = [section.model_dump(mode="json") for section in (spec.task, spec.model, spec.loss)]
    return digest(
        [
            sections,
            stepping,
            [[g.match, g.kind, g.params, g.lr is None, bool(g.weight_decay)] for g in groups],
            bool(optimizer.weight_decay),
            [[method.d_star, method.layers] for method in spec.named_methods.values()],
        ]
    )
