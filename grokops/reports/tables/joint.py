"""The tables that set methods against each other in several settings."""

from collections.abc import Iterator

from grokops.reports import cells, statistics
from grokops.reports.joint import Entry, JointStudy, Row
from grokops.reports.tables.table import Table

_NO_RATIO = "a result is missing, or both sides have runs that did not grok"
_OWN_COLUMNS = ("Method", "Speed-up", "Verdict")


def joint_table(joint: JointStudy) -> Table:
    """Return the table for a paper, with a row for each method and a column for each setting."""
    headers = {
        name: f"{name} (setting)" if name in _OWN_COLUMNS else name for name in joint.settings
    }
    if len(headers) == 1:
        headers = dict.fromkeys(headers, "Grok step")
    rows = [
        {"Method": row.title}
        | {headers[name]: _steps(entry) for name, entry in row.entries.items()}
        | _comparison(joint, row)
        for row in joint.rows
    ]
    return Table(
        f"Steps to grok, and speed-up over {joint.over}", rows, [*_notes(joint)], _NO_RATIO
    )


def settings_table(joint: JointStudy) -> Table:
    """Return the table of what each method was tuned to in each setting, and its speed-up there."""
    rows = [
        {
            "Setting": name,
            "Method": row.title,
            "Configuration": study_state.label(trial),
            "Grokked": cells.grokked(trial) + _mark(row.entries[name]),
            **_comparison(joint, row, name),
        }
        for name, study_state in joint.started.items()
        for row in joint.rows
        if (trial := row.entries[name].trial)
    ]
    return Table(f"Each setting: speed-up over {joint.over}", rows, dash=_NO_RATIO)


def _mark(entry: Entry) -> str:
    return "†" if entry.unconfirmed else ""


def _steps(entry: Entry) -> str:
    if entry.trial is None:
        return entry.missing
    sample = statistics.steps(entry.trial)
    if sample.exact:
        return cells.mean_and_sd(entry.trial) + _mark(entry)
    count = f"{sample.grokked.sum()}/{len(sample.values)}{_mark(entry)}"
    return f"≥ {cells.count(sample.mean)} ({count})"


def _comparison(joint: JointStudy, row: Row, setting: str | None = None) -> dict[str, str]:
    if row is joint.reference:
        return {"Speed-up": "1×", "Verdict": "reference"}
    found = joint.speed_up(row, setting)
    return {"Speed-up": cells.estimate(found), "Verdict": found.verdict if found else cells.NONE}


def _notes(joint: JointStudy) -> Iterator[str]:
    entries = [entry for row in joint.rows for entry in row.entries.values()]
    counts = sorted({len(e.trial.runs) for e in entries if e.trial and not e.unconfirmed})
    if not counts:
        return
    seeds = "seed" if counts == [1] else "seeds"
    if joint.fresh:
        seeds = f"fresh {seeds}"
    yield f"Mean ± standard deviation over {' or '.join(map(str, counts))} {seeds}."
    criteria = dict.fromkeys(s.record.baseline.spec.grok.in_words for s in joint.started.values())
    yield f"A run has grokked once it has {', or in other settings '.join(criteria)}."
    if not joint.fresh:
        yield "Each method was tuned on these same seeds, which flatters it."
    if any(e.trial and not statistics.steps(e.trial).exact for e in entries):
        yield (
            "Where only k/n runs grokked, the others count at their budget, so ≥ and ≤ mark bounds."
        )
    if any(entry.unconfirmed for entry in entries):
        yield "† Nothing grokked in tuning, so these are the tuning seeds."
    mean = "the geometric mean over the settings of " if len(joint.settings) > 1 else ""
    yield (
        f"The speed-up is {mean}the ratio of mean steps. From three seeds up it has a 95% "
        "jackknife interval, and the verdict says whether that excludes 1."
    )
