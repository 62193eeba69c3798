"""A stage's table, and the notes under it."""

from collections.abc import Iterator

from grokops.reports import findings
from grokops.reports.statistics import regime_counts
from grokops.reports.tables.rows import paper_figure, trial_row
from grokops.reports.tables.table import Table
from grokops.specs.lineage import without_regularizer
from grokops.specs.study import Range
from grokops.study.stages import Stage, Trial, best
from grokops.study.state import StudyState
from grokops.tracking.naming import differences, parameters, settings_label, short_key, show


def stage_table(study_state: StudyState, stage: Stage) -> Table:
    rows = []
    if stage.baseline and not stage.spec.paired:
        rows.append(
            trial_row("baseline", stage.baseline, None, study_state.record.study.paper.baseline)
        )
    for number, trial in enumerate(stage.trials, start=1):
        name = settings_label(trial.configuration.params) or study_state.label(trial)
        if stage.spec.ranges or len(stage.spec.grid) > 1:  # as the stage's figure numbers them
            name = f"{number}: {name}"
        if plain := trial.plain:
            shared = settings_label(plain.configuration.params)
            own = name if plain.configuration.params == trial.configuration.params else shared
            title = f"{own}, baseline" if own else "baseline"
            rows.append(trial_row(title, plain, None, paper_figure(study_state, plain)))
        if trial is stage.winner and stage.spec.competes:
            name += " (winner)"
        elif trial.state == "PRUNED":
            name += " (pruned)"
        rows.append(
            trial_row(name, trial, plain or stage.baseline, paper_figure(study_state, trial))
        )
        if stage.spec.survey:
            ended = regime_counts(trial).items()
            rows[-1]["Ended"] = ", ".join(f"{count} {how}" for how, count in ended if count)
    seeds = ", ".join(map(str, study_state.record.study.seeds_of(stage.spec)))
    kind = "Survey" if stage.spec.survey else "Control" if stage.spec.control else "Stage"
    return Table(
        f"{kind}: {stage.spec.title} (seeds {seeds})", rows, list(_notes(study_state, stage))
    )


def _notes(study_state: StudyState, stage: Stage) -> Iterator[str]:
    if not stage.trials:
        yield f"Waits for the winner of {stage.spec.after}."
        return
    if left_out := _left_out_of_pairs(stage):
        yield f"Apart from any method, a trial differs from its baseline in {', '.join(left_out)}."
    if not stage.decided:
        leader = None if stage.spec.survey else best(stage.trials)
        yield (
            f"Unfinished. The leader so far is {study_state.label(leader)}."
            if leader
            else "Unfinished."
        )
        return
    followers = [s.name for s in study_state.record.stages if s.after == stage.spec.name]
    if stage.winner:
        yield from _winner_notes(study_state, stage, stage.winner)
    elif not stage.spec.survey:
        yield "No winner: nothing grokked."
        if stage.carried and followers:
            yield f"Carried on for its final accuracy: {study_state.label(stage.carried)}."
    if stage.failed:
        yield _failure_note(study_state, stage, followers)
    pairs = ((trial, trial.plain or stage.baseline) for trial in stage.trials)
    if any(reference and not trial.compares_with(reference) for trial, reference in pairs):
        yield (
            "A trial with another task or criterion than the baseline's has no speed-up; "
            "[across] compares methods on several tasks."
        )
    if early := sum(s.outcome.grokked_before_start for trial in stage.trials for s in trial.runs):
        yield f"{early} run(s) grokked before their regulariser started, and say nothing about it."


def _left_out_of_pairs(stage: Stage) -> list[str]:
    """Return the keys in which a paired stage's trials, methods aside, differ from their pairs."""
    keys = (
        key
        for trial in stage.trials
        if trial.plain
        for key in differences(without_regularizer(trial.spec), parameters(trial.plain.spec))
    )
    return [key for key in dict.fromkeys(keys) if not key.endswith(".source")]


def _failure_note(study_state: StudyState, stage: Stage, followers: list[str]) -> str:
    waiting = [f"stage {name}" for name in followers if not study_state.stages[name].trials]
    if any(stage is other for other in study_state.unconfirmed):
        waiting.append("the confirmation")
    held = f", which holds up {' and '.join(waiting)}" if waiting else ""
    return (
        f"{len(stage.failed)} trial(s) failed{held}. Run the same command to try again; if it "
        "fails for good, mend the cause, or take that setting out of the stage."
    )


def _winner_notes(study_state: StudyState, stage: Stage, winner: Trial) -> Iterator[str]:
    if stage.spec.competes:
        reference = winner.plain or stage.baseline
        among = " of those that did not fail" if stage.failed else ""
        judged = findings.against(reference, winner)
        yield f"Winner{among}: {study_state.label(winner)}{f'; {judged}' if judged else ''}."
        yield from findings.doubts(winner, reference)
    if all(run_state.outcome.grokked_before_start for run_state in winner.runs):
        return
    for key, axis in stage.spec.axes.items():
        value = winner.configuration.params[key]
        values = [axis.low, axis.high] if isinstance(axis, Range) else axis
        numeric = len(values) > 1 and all(type(v) in (int, float) for v in values)
        if numeric and value in (min(values), max(values)):
            yield f"{short_key(key)} = {show(value)} lies on the grid's edge: try beyond it."
