"""A study's figures, for whichever of them it has data."""

from collections.abc import Iterator

from grokops.reports.figures import dynamics, sweeps, timing
from grokops.reports.figures.layers import layer_plots
from grokops.reports.figures.phase_diagram import phase_diagram
from grokops.reports.figures.progress import probe_plots
from grokops.reports.figures.style import COLOURS, Arm, Plot
from grokops.study.standing import Standing


def plots(standing: Standing) -> Iterator[Plot]:
    """Must be drawn and saved under `style.STYLE`."""
    arms = arms_of(standing)
    if arms:
        yield dynamics.curves(arms)
    for number, stage in enumerate(standing.stages.values(), start=1):
        if len(stage.trials) > 1 and any(s.run for trial in stage.trials for s in trial.runs):
            if stage.spec.survey and len(stage.spec.grid) in (1, 2):
                yield phase_diagram(stage, number)
            yield sweeps.sweep(standing, stage, number)
    if arms:
        yield timing.fraction_grokked("fraction-grokked", "On the study's own seeds.", arms)
    if standing.confirmation and (fresh := standing.fresh_baseline):
        named = [Arm(standing.label(trial), trial) for trial in standing.confirmation.values()]
        everyone = [Arm("baseline", fresh), *named]
        yield timing.fraction_grokked("fraction-grokked-fresh", "On fresh seeds.", everyone)
    if arms:
        yield timing.collapse_and_grok(_every_arm(standing) or arms)
    yield from layer_plots(standing)
    # A minimal archive has the spectra of only some runs.
    if known := [arm for arm in arms if arm.typical.run and arm.typical.run.load().spectra]:
        yield dynamics.spectra(known)
    yield from probe_plots([(arm.label, arm.typical) for arm in arms])


def _every_arm(standing: Standing) -> list[Arm]:
    """The baseline and each distinct trial, if there are colours enough for them."""
    tried = (trial for stage in standing.stages.values() for trial in stage.trials)
    named = {standing.label(t): t for t in (standing.baseline, *tried) if t and t.started}
    paired = any(stage.spec.paired for stage in standing.stages.values())
    return [] if paired or len(named) > len(COLOURS) else [Arm(*pair) for pair in named.items()]


def arms_of(standing: Standing) -> list[Arm]:
    arms = (Arm(standing.label(trial), trial) for trial in standing.compared)
    return [arm for arm in arms if arm.started]
