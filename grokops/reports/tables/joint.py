"""The tables that set methods against each other in several settings."""

import itertools
from collections.abc import Iterator

from grokops.reports import cells, statistics
from grokops.reports.joint import Entry, JointStudy, Row
from grokops.reports.tables.table import MOST_COLUMNS, Table, comparison

_OWN_COLUMNS = ("Method", "Speed-up", "Verdict")


def joint_tables(joint: JointStudy) -> list[Table]:
    """Return the table for a paper, with a row for each method and a column for each setting.

    With four settings it has no room for the verdicts. With more, the steps get separate tables.
    """
    headers = {
        name: f"{name} (setting)" if name in _OWN_COLUMNS else name for name in joint.settings
    }
    if len(headers) == 1:
        headers = dict.fromkeys(headers, "Grok step")

    def table(title: str, settings: tuple[str, ...], judged: bool) -> Table:
        rows = [
            {"Method": row.title}
            | {headers[name]: _steps(row.entries[name]) for name in settings}
            | (_comparison(joint, row) if judged else {})
            for row in joint.rows
        ]
        return Table(title, rows, [*_notes(joint)] if judged else []).narrowed()

    if len(headers) <= MOST_COLUMNS - 2:
        return [table(f"Steps to grok, and speed-up over {joint.over}", (*headers,), judged=True)]
    batches = itertools.batched(headers, MOST_COLUMNS - 1, strict=False)
    steps = [table("Steps to grok", settings, judged=False) for settings in batches]
    return [table(f"Speed-up over {joint.over}", (), judged=True), *steps]


def settings_tables(joint: JointStudy) -> list[Table]:
    """Return a table for each setting, of what each method was tuned to and its speed-up there."""
    tables = []
    for name, study_state in joint.started.items():
        rows = [
            {
                "Method": row.title,
                "Settings": study_state.arm(trial).settings,
                "Grokked": cells.grokked(trial) + _mark(row.entries[name]),
                **_comparison(joint, row, name),
            }
            for row in joint.rows
            if (trial := row.entries[name].trial)
        ]
        tables.append(Table(f"{name}: speed-up over {joint.over}", rows))
    return tables


def _mark(entry: Entry) -> str:
    return "†" if entry.unconfirmed else ""


def _steps(entry: Entry) -> str:
    if entry.trial is None:
        return entry.missing
    sample = statistics.steps(entry.trial)
    if sample.exact:
        return cells.mean_and_sd(entry.trial) + _mark(entry)
    return f"{cells.mean(sample)} ({sample.grokked.sum()}/{len(sample.values)}{_mark(entry)})"


def _comparison(joint: JointStudy, row: Row, setting: str | None = None) -> dict[str, str]:
    if row is joint.reference:
        return {"Speed-up": "1×", "Verdict": "reference"}
    return comparison(joint.speed_up(row, setting))


def _notes(joint: JointStudy) -> Iterator[str]:
    entries = [entry for row in joint.rows for entry in row.entries.values()]
    counts = sorted({len(e.trial.runs) for e in entries if e.trial and not e.unconfirmed})
    if not counts:
        return
    seeds = "seed" if counts == [1] else "seeds"
    seeds = f"fresh {seeds}" if joint.fresh else f"{seeds}, on which each method was also tuned"
    yield f"The means are over {' or '.join(map(str, counts))} {seeds}."
    if len(joint.settings) > 1:
        yield "The speed-up is the geometric mean over the settings."
    if any(entry.unconfirmed for entry in entries):
        yield "† Nothing grokked in tuning, so these are the tuning seeds."
