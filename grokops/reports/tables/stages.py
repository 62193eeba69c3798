"""A stage's table, and the notes under it."""

from collections.abc import Iterator

from grokops.reports import cells, inference
from grokops.reports.question import Question
from grokops.reports.statistics import are_numbers, regime_counts
from grokops.reports.tables.table import Table, result_row
from grokops.specs.lineage import without_regularizer
from grokops.specs.study import Range
from grokops.study.stages import Stage, Trial, best
from grokops.study.state import StudyState
from grokops.tracking.naming import differences, parameters, settings_label, short_key, show


def detailed_stages(question: Question) -> list[Stage]:
    """Return the stages of which there is more to say than the report's opening does."""
    opening = [result.trial for result in question.headline]
    return [
        stage
        for stage in question.study_state.stages.values()
        if not question.sweeps_over(stage)
        if any(_notes(question.study_state, stage))
        or not all(any(t.run_ids == shown.run_ids for shown in opening) for t in stage.trials)
    ]


def stage_table(question: Question, stage: Stage) -> Table:
    rows, results = [], question.results_of(stage)
    numbers = {id(trial): number for number, trial in enumerate(stage.trials, start=1)}
    for result in results:
        name = f"{result.title} ({result.role})" if result.role else result.title
        if id(result.trial) in numbers and (stage.spec.ranges or len(stage.spec.grid) > 1):
            name = f"{numbers[id(result.trial)]}: {name}"  # as the stage's figure numbers them
        rows.append(result_row(name, result))
        if stage.spec.survey:
            ended = regime_counts(result.trial).items()
            rows[-1]["Ending"] = ", ".join(f"{count} {how}" for how, count in ended if count)
    # The paper's tuning may have taken another path than ours.
    matched = [result.paper for result in results]
    rows += [
        {"Configuration": f"{settings_label(figure.set)} (not run)", "Paper": cells.paper(figure)}
        for figure in question.study.paper.figures
        if stage.trials and figure.stage == stage.spec.name and figure not in matched
    ]
    seeds = ", ".join(map(str, question.study.seeds_of(stage.spec)))
    kind = "Survey" if stage.spec.survey else "Control" if stage.spec.control else "Stage"
    notes = list(_notes(question.study_state, stage))
    return Table(f"{kind}: {stage.spec.title} (seeds {seeds})", rows, notes).narrowed()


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
    if stage.winner and stage.spec.size > 1:
        yield from _winner_notes(stage, stage.winner)
    elif stage.spec.size > 1 and not stage.spec.survey:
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
        yield f"{early} of the runs grokked before their method started, and say nothing about it."


def _left_out_of_pairs(stage: Stage) -> list[str]:
    """Return the keys in which a paired stage's trials, methods aside, differ from their pairs."""
    keys = (
        key
        for trial in stage.trials
        if trial.plain
        for key in differences(without_regularizer(trial.spec), parameters(trial.plain.spec))
    )
    return list(dict.fromkeys(keys))


def _failure_note(study_state: StudyState, stage: Stage, followers: list[str]) -> str:
    waiting = [f"stage {name}" for name in followers if not study_state.stages[name].trials]
    if any(stage is other for other in study_state.unconfirmed):
        waiting.append("the confirmation")
    held = f", which holds up {' and '.join(waiting)}" if waiting else ""
    return (
        f"{len(stage.failed)} trial(s) failed{held}. Run the same command to try again; if it "
        "fails for good, mend the cause, or take that setting out of the stage."
    )


def _winner_notes(stage: Stage, winner: Trial) -> Iterator[str]:
    """Yield reasons to doubt a winner, which only has its stage's lowest mean."""
    if stage.spec.paired:  # the sweep is over conditions, and is no search for the best one
        return
    if stage.spec.competes and winner.crossed < len(winner.runs):
        yield (
            f"Only {winner.crossed} of the winner's {len(winner.runs)} runs grokked, so a larger "
            "budget may make another trial the winner."
        )
    found = inference.compare(stage.baseline, winner)
    if stage.spec.competes and found and found.value < 1 and found.bound != "≥":
        yield "The winner is only the best of those tried: the baseline's mean is lower."
    if all(run_state.outcome.grokked_before_start for run_state in winner.runs):
        return
    for key, axis in stage.spec.axes.items():
        value = winner.configuration.params[key]
        values = [axis.low, axis.high] if isinstance(axis, Range) else axis
        if len(values) > 1 and are_numbers(values) and value in (min(values), max(values)):
            yield f"{short_key(key)} = {show(value)} lies on the grid's edge: try beyond it."
