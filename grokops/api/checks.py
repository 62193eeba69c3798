"""Trying out runs with plug-ins before training. For the paper's runs this loads no torch."""

import logging

from grokops.phases import every_phase
from grokops.specs.dotted import digest
from grokops.specs.run import RunSpec

log = logging.getLogger("grokops")


def check_plugins(specs: list[RunSpec]) -> None:
    """Refuses runs that cannot train, and warns of those whose models cannot be registered."""
    phases = (phase for spec in specs for phase in every_phase(spec))
    distinct = {_parts(spec): spec for spec in phases if _needs_rehearsal(spec)}
    if not distinct:
        return
    from grokops.tracking.packaging import packaging_fault
    from grokops.training.rehearsal import rehearse

    slips = [f"{spec.model.kind}: {slip}" for spec in distinct.values() for slip in rehearse(spec)]
    for slip in dict.fromkeys(slips):
        log.warning(slip)
    own = {spec.model.kind: spec for spec in distinct.values() if not spec.model.built_in}
    for kind, spec in own.items():
        if fault := packaging_fault(spec):
            log.warning(
                f"{kind} cannot be exported, so its runs will have checkpoints but no version in "
                f"the registry: {fault}"
            )


def _needs_rehearsal(spec: RunSpec) -> bool:
    """Whether it has anything that validating its spec could not check."""
    model, usual = spec.model, spec.model.is_papers and spec.task.data is None
    named = model.hidden or model.weights or spec.optimizer.no_decay
    return bool(named or not (usual and spec.loss.built_in and spec.optimizer.built_in))


def _parts(spec: RunSpec) -> str:
    """Equal for runs that one rehearsal speaks for."""
    optimizer = spec.optimizer
    stepping = [optimizer.kind, optimizer.params, optimizer.no_decay, optimizer.batch_size]
    sections = [section.model_dump(mode="json") for section in (spec.task, spec.model, spec.loss)]
    return digest(
        [
            sections,
            stepping,
            bool(optimizer.weight_decay),
            [[method.d_star, method.layers] for method in spec.named_methods.values()],
        ]
    )
