"""The tables that sum a study up."""

from grokops.outcomes.scoring import Outcome
from grokops.reports import cells, findings, inference, statistics
from grokops.reports.tables.rows import comparison, paper_figure, trial_row
from grokops.reports.tables.table import Table
from grokops.study.stages import Trial
from grokops.study.state import StudyState
from grokops.tracking.naming import settings_label


def headline_table(study_state: StudyState) -> Table:
    """Return the table that compares the baseline, the winner and the paper's figures."""
    paper, winner, label = study_state.record.study.paper, study_state.winner, study_state.label
    reference = study_state.reference(winner) if winner else study_state.baseline
    rows, notes = [], []
    if reference:
        rows.append(
            trial_row(label(reference), reference, None, paper_figure(study_state, reference))
        )
    if winner:
        same = paper_figure(study_state, winner)
        rows.append(trial_row(label(winner), winner, reference, same or paper.best))
        notes += findings.doubts(winner, reference)
        if paper.best and not same:
            notes.append(
                f"The paper's figure is for its own winner: {settings_label(paper.winner)}."
            )
        if fresh := study_state.confirmation.get(study_state.stage_of(winner).spec.name):
            base = fresh.plain or study_state.fresh_baseline
            assert base
            rows.append(trial_row(f"{label(base)}, fresh seeds", base, None, None))
            rows.append(trial_row(f"{label(fresh)}, fresh seeds", fresh, base, None))
        elif study_state.was_picked:
            notes.append(
                "The winner was picked on the seeds it is scored on, which flatters it; "
                "--confirm tests it on fresh ones."
            )
    study = study_state.record.study
    used = sorted({*study.confirm.seeds} - {*study.fresh_seeds}) if study.confirm else []
    if used and study_state.record.confirming:
        notes.append(f"The stages now use the seeds {used}, so those confirm nothing.")
    if study_state.record.overrides and (paper.baseline or paper.best or paper.figures):
        changed = " ".join(f"{key}={value}" for key, value in study_state.record.overrides.items())
        notes.append(f"Run with {changed}; the paper's figures are for the study as written.")
    return Table("Baseline against winner", rows, notes)


def ranking_table(study_state: StudyState) -> Table | None:
    """Return the table that ranks the confirmed methods on fresh seeds, by steps and seconds."""
    baseline = study_state.fresh_baseline
    if baseline is None or len(study_state.confirmation) < 2:
        return None
    entries = {"baseline": baseline} | {
        f"{study_state.stages[name].spec.title}: {study_state.label(trial)}": trial
        for name, trial in study_state.confirmation.items()
    }
    order = sorted(
        entries.items(), key=lambda e: (e[1].state != "COMPLETE", statistics.steps(e[1]).mean)
    )
    rows = [
        {"Method": name} | _ranked(trial, baseline, [*entries.values()]) for name, trial in order
    ]
    notes = [
        "Ranks order the means, and do not say that neighbours are told apart. A lower bound "
        "leaves open every place from its own down.",
        "Seconds are compared only among runs of one engine on one kind of processor.",
    ]
    if not statistics.clock(*entries.values()):
        notes.append(
            "These used several: for one, run the study with --engine torch in a new store."
        )
    confirm = study_state.record.study.confirm
    unconfirmed = [
        study_state.stages[name].spec.title
        for name in (confirm.stages if confirm else ())
        if name in study_state.stages and not study_state.stages[name].winner
    ]
    if unconfirmed:
        notes.append(f"No winner to confirm in: {', '.join(unconfirmed)}.")
    return Table("Methods on fresh seeds", rows, notes)


def _ranked(trial: Trial, baseline: Trial, everyone: list[Trial]) -> dict[str, str]:
    steps, seconds = statistics.steps(trial), statistics.seconds(trial)
    complete = [other for other in everyone if other.state == "COMPLETE" and other is not trial]
    rivals = [other for other in complete if other.compares_with(trial)]
    peers = [other for other in rivals if statistics.clock(trial, other)]
    has_rank, engine = trial.state == "COMPLETE" and steps.grokked.any(), statistics.clock(trial)
    by_steps = cells.rank(inference.rank(steps, [statistics.steps(other) for other in rivals]))
    by_seconds = cells.rank(inference.rank(seconds, [statistics.seconds(other) for other in peers]))
    reference = None if trial is baseline else trial.plain or baseline
    quicker = None
    if reference and inference.compare(reference, trial) and statistics.clock(trial, reference):
        quicker = inference.speed_up(statistics.seconds(reference), seconds)
    return {
        "Rank by steps": by_steps if has_rank else cells.NONE,
        "Grok step": cells.estimate(inference.mean_estimate(steps), 0, ""),
        "Grokked": cells.grokked(trial),
        **comparison(reference, trial),
        "Rank by seconds": f"{by_seconds} of {len(peers) + 1} ({engine})"
        if has_rank and engine
        else cells.NONE,
        "Seconds to grok": cells.estimate(inference.mean_estimate(seconds), 1, ""),
        "Speed-up in seconds": cells.estimate(quicker),
    }


def unfinished_table(study_state: StudyState) -> Table:
    """Return the table of runs that a new grok criterion leaves undecided after rescoring."""
    rows = [
        {
            "Run": run_state.stored.name,
            "Stopped at": cells.count(run_state.outcome.steps),
            "Needs": _need(run_state.outcome),
        }
        for run_state in study_state.runs.values()
        if run_state.stored and run_state.outcome.status == "unfinished"
    ]
    note = "`grokops study` with the same overrides trains them on." if rows else "None."
    return Table("Runs that would need more steps", rows, [note])


def _need(outcome: Outcome) -> str:
    if outcome.lacks_checks:
        return "a replay, for the checks from there on"
    return "more steps to grok" if outcome.grok_step is None else "its tail"


def lag_table(study_state: StudyState) -> Table:
    """Return the table of memorise, collapse and grok steps, and of the lag from collapse to grok.

    It lists the baselines, the winners, and every trial whose lag the paper gives.
    """
    tried = [trial for stage in study_state.stages.values() for trial in stage.trials]
    paper = {
        id(trial): paper_figure(study_state, trial) for trial in (*study_state.featured, *tried)
    }
    shown = {id(trial): trial for trial in study_state.featured}
    shown |= {id(t): t for t in tried if (figure := paper[id(t)]) and figure.lag}
    rows = [
        {
            "Configuration": study_state.label(trial),
            "Seeds": cells.seeds(trial),
            "Memorise step": cells.mean_where_known(trial, "memorize_step"),
            "Collapse step": cells.mean_where_known(trial, "collapse_step"),
            "Lasting collapse": cells.mean_where_known(trial, "lasting_collapse_step"),
            "Grok step": cells.mean_where_known(trial, "grok_step"),
            "Lag": cells.mean_where_known(trial, "lag"),
            "Lasting lag": cells.mean_where_known(trial, "lasting_lag"),
            "Paper's collapse": cells.paper_steps(figure.collapse if figure else None),
            "Paper's lag": cells.paper_steps(figure.lag if figure else None),
            "Crashes": cells.mean_where_known(trial, "crashes", digits=1),
            "Relapses": cells.mean_where_known(trial, "relapses", digits=1),
        }
        for trial in shown.values()
        for figure in [paper[id(trial)]]
    ]
    note = "Each mean is over the k of n runs that have one."
    return Table("Collapse and lag", rows, [note], dash="no run has one")
