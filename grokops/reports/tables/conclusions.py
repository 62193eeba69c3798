"""The tables that sum a study up."""

from grokops.outcomes.scoring import Outcome
from grokops.reports import cells, inference, statistics
from grokops.reports.question import Question, Result
from grokops.reports.tables.table import Table, result_row
from grokops.study.state import StudyState


def headline_tables(question: Question) -> list[Table]:
    """Return the main results on the fresh seeds, and then on the study's own."""
    study, record = question.study, question.study_state.record
    used = sorted({*study.confirm.seeds} - {*study.fresh_seeds}) if study.confirm else []
    notes = []
    if used and record.confirming:
        notes.append(f"The stages now use the seeds {used}, so those confirm nothing.")
    ranks = _ranks(question.fresh)
    fresh = [
        {"Configuration": result.name, "Rank": rank} | result_row(result.name, result)
        for result, rank in zip(question.fresh, ranks, strict=True)
    ]
    own = [result_row(result.name, result) for result in question.headline]
    seeds = ", ".join(map(str, study.fresh_seeds))
    tables = [
        Table(f"On fresh seeds ({seeds})", fresh).narrowed(),
        Table("On the study's seeds", own, notes).narrowed(),
    ]
    return [table for table in tables if table.rows]


def _ranks(results: list[Result]) -> list[str]:
    """Return each result's rank by steps, if there are several methods to rank."""
    complete = [r.trial for r in results if r.trial.state == "COMPLETE"]
    ranks = []
    for trial in (result.trial for result in results):
        others = [
            statistics.steps(t) for t in complete if t is not trial and t.compares_with(trial)
        ]
        has_rank = len(others) > 1 and trial.state == "COMPLETE" and trial.crossed
        ranks.append(
            cells.rank(inference.rank(statistics.steps(trial), others)) if has_rank else cells.NONE
        )
    return ranks


def names_table(question: Question) -> Table:
    """Return the table of the settings behind the names in the finding."""
    arms = dict.fromkeys(result.arm for result in (*question.shown, *question.fresh))
    rows = [
        {"Name": arm.name, "Settings": arm.settings} for arm in arms if arm.settings not in arm.name
    ]
    return Table("How each differs from the baseline", rows)


def seconds_table(question: Question) -> Table:
    """Return the table of the confirmed winners' training time."""
    complete = [r for r in question.fresh if r.trial.state == "COMPLETE" and r.trial.crossed]
    rows = []
    for result in complete:
        trial, reference, own = result.trial, result.reference, statistics.seconds(result.trial)
        peers = [
            statistics.seconds(other.trial)
            for other in complete
            if other is not result and statistics.clock(trial, other.trial)
        ]
        quicker = None
        if reference and result.speed_up and statistics.clock(trial, reference):
            quicker = inference.speed_up(statistics.seconds(reference), own)
        rank = f"{cells.rank(inference.rank(own, peers))} of {len(peers) + 1}"
        rows.append(
            {
                "Configuration": result.name,
                "Rank": rank if peers else cells.NONE,
                "Seconds": cells.estimate(inference.mean_estimate(own), ""),
                "Speed-up": cells.estimate(quicker),
                "Engine": statistics.clock(trial) or "several",
            }
        )
    notes = ["Seconds are compared only among runs of one engine on one kind of processor."]
    if not statistics.clock(*(result.trial for result in complete)):
        notes.append("To put all on one, run the study with --engine torch in a new store.")
    return Table("Seconds to grok, on fresh seeds", rows, notes)


def lag_table(question: Question) -> Table:
    """Return the table of collapse and grok steps, and of the lag between them."""
    rows = [
        {
            "Configuration": result.title,
            "Collapse step": cells.among(statistics.collapses(result.trial), result.trial),
            "Grok step": cells.mean_and_sd(result.trial),
            "Lag": cells.among(statistics.lags(result.trial), result.trial),
            "Paper's collapse": cells.paper(result.paper and result.paper.collapse),
            "Paper's lag": cells.paper(result.paper and result.paper.lag),
        }
        for result in question.shown
    ]
    collapsed = any(row["Collapse step"] != cells.NONE for row in rows)
    return Table("Collapse and lag", rows if collapsed else [])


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
