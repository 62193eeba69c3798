"""The order of a report's tables and figures. The first figure is that of the finding."""

from collections.abc import Iterator
from dataclasses import replace

from grokops.reports.figures import dynamics, grids, seeds, timing
from grokops.reports.figures.joint import speed_up_plots
from grokops.reports.figures.probes import layer_plots, probe_plots
from grokops.reports.figures.style import Plot
from grokops.reports.joint import JointStudy
from grokops.reports.question import Question
from grokops.reports.tables import conclusions
from grokops.reports.tables.joint import joint_tables, settings_tables
from grokops.reports.tables.stages import detailed_stages, stage_table
from grokops.reports.tables.table import Table
from grokops.study.stages import Stage
from grokops.study.state import StudyState

Blocks = Iterator[Table | Plot]


def study_blocks(study_state: StudyState, rescored: bool) -> Blocks:
    """Yield what answers the study's question, then each stage, then how the runs unfold."""
    question = Question(study_state)
    lag = conclusions.lag_table(question)
    if lag.rows and question.asks_for_lag:
        yield timing.collapse_and_grok(question.shown)
        yield lag
    for stage in question.sweeps:
        plots = list(_stage_plots(question, stage))
        yield from plots[:1]
        yield stage_table(question, stage)
        yield from plots[1:]
    groups = {"On fresh seeds": question.fresh, "On the study's seeds": question.headline}
    if panels := {title: [(r.name, r) for r in rows] for title, rows in groups.items() if rows}:
        yield seeds.by_row("grok-steps", "The step at which each seed grokked.", panels)
    yield from conclusions.headline_tables(question)
    if question.study.reference:
        joint = JointStudy.of(study_state)
        yield from joint_tables(joint)
        yield from speed_up_plots(joint)
    if (names := conclusions.names_table(question)).rows:
        yield names
    if rescored:
        yield conclusions.unfinished_table(study_state)
    for stage in detailed_stages(question):
        yield stage_table(question, stage)
        yield from _stage_plots(question, stage)
    if len(question.fresh) > 2 and (seconds := conclusions.seconds_table(question)).rows:
        yield seconds
    if question.shown:
        count = len({study_state.arm(trial) for _, trial in study_state.groups()})
        note = f"These figures show {len(question.shown)} of the study's {count} configurations."
        yield Table("How the runs unfold", notes=[note] if len(question.shown) < count else [])
        yield from _curves(question)
    if lag.rows and not question.asks_for_lag:
        yield lag
        yield timing.collapse_and_grok(question.shown)
    if inside := [*layer_plots(question), *_portraits(question)]:
        note = "Each panel shows one run: the median seed of the configuration that it names."
        yield Table("Inside the network", notes=[note])
        yield from inside


def joint_blocks(joint: JointStudy) -> Blocks:
    panels = {}
    for name, study_state in joint.started.items():
        question = Question(study_state)
        trials = [(row.title, row.entries[name].trial) for row in joint.rows]
        panels[name] = [
            (title, replace(question.result(t), paper=None)) for title, t in trials if t
        ]
    yield from speed_up_plots(joint)
    yield from joint_tables(joint)
    if panels := {name: rows for name, rows in panels.items() if rows}:
        yield seeds.by_row("grok-steps", "The step at which each seed grokked, by setting.", panels)
    yield from (table for table in settings_tables(joint) if table.rows)


def _stage_plots(question: Question, stage: Stage) -> Iterator[Plot]:
    spec, number = stage.spec, list(question.study_state.stages).index(stage.spec.name) + 1
    if len(stage.trials) < 2 or not any(trial.started for trial in stage.trials):
        return
    if spec.survey and len(spec.grid) in (1, 2):
        yield grids.phase_diagram(question, stage, number)
    elif len(spec.grid) == 2 and not spec.paired and spec.size <= grids.MOST_CELLS:
        yield grids.heat_map(question, stage, number)
    yield seeds.stage_plot(question, stage, number)


def _curves(question: Question) -> Iterator[Plot]:
    yield dynamics.curves(question.shown)
    yield timing.fraction_grokked("fraction-grokked", "the study's seeds", question.shown)
    if question.fresh:
        yield timing.fraction_grokked("fraction-grokked-fresh", "fresh seeds", question.fresh)


def _portraits(question: Question) -> Iterator[Plot]:
    """Yield the figures that show one run of the baseline and one of the best trial."""
    runs = question.portrayed
    # A minimal archive has the spectra of only some runs.
    known = [(title, run) for title, run in runs if run.stored and run.stored.load().spectra]
    yield from [dynamics.spectra(known)] if known else []
    yield from probe_plots(runs)
