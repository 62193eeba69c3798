"""A study's figures."""

from collections.abc import Iterator

from grokops.reports.figures import dynamics, sweeps, timing
from grokops.reports.figures.joint import speed_up_plots
from grokops.reports.figures.phase_diagram import phase_diagram
from grokops.reports.figures.probes import layer_plots, probe_plots
from grokops.reports.figures.style import COLOURS, Arm, Plot
from grokops.reports.joint import JointStudy
from grokops.study.state import StudyState


def plots(study_state: StudyState) -> Iterator[Plot]:
    """Yield each figure that the study has data for. Draw and save them under `style.STYLE`."""
    arms = arms_of(study_state)
    if arms:
        yield dynamics.curves(arms)
    for number, stage in enumerate(study_state.stages.values(), start=1):
        if len(stage.trials) > 1 and any(s.stored for trial in stage.trials for s in trial.runs):
            if stage.spec.survey and len(stage.spec.grid) in (1, 2):
                yield phase_diagram(stage, number)
            yield sweeps.sweep(study_state, stage, number)
    if arms:
        yield timing.fraction_grokked("fraction-grokked", "On the study's own seeds.", arms)
    if study_state.confirmation and (fresh := study_state.fresh_baseline):
        named = [
            Arm(study_state.stages[name].spec.label or study_state.label(trial), trial)
            for name, trial in study_state.confirmation.items()
        ]
        everyone = [Arm("baseline", fresh), *named]
        yield timing.fraction_grokked("fraction-grokked-fresh", "On fresh seeds.", everyone)
    if study_state.record.study.reference:
        yield from speed_up_plots(JointStudy.of(study_state))
    if arms:
        yield timing.collapse_and_grok(_every_arm(study_state) or arms)
    yield from layer_plots(study_state)
    # A minimal archive has the spectra of only some runs.
    if known := [arm for arm in arms if arm.typical.stored and arm.typical.stored.load().spectra]:
        yield dynamics.spectra(known)
    yield from probe_plots([(arm.label, arm.typical) for arm in arms])


def _every_arm(study_state: StudyState) -> list[Arm]:
    """Return the baseline and each distinct trial, unless a stage is paired or colours run out."""
    tried = (trial for stage in study_state.stages.values() for trial in stage.trials)
    named = {study_state.label(t): t for t in (study_state.baseline, *tried) if t and t.started}
    paired = any(stage.spec.paired for stage in study_state.stages.values())
    return [] if paired or len(named) > len(COLOURS) else [Arm(*pair) for pair in named.items()]


def arms_of(study_state: StudyState) -> list[Arm]:
    """Return an arm for each of the study's compared trials that has started."""
    arms = (Arm(study_state.label(trial), trial) for trial in study_state.compared)
    return [arm for arm in arms if arm.started]
