"""A table of text, and a trial as one of its rows."""

from dataclasses import dataclass, field

from grokops.reports import cells
from grokops.reports.inference import SpeedUp
from grokops.reports.question import Result

MOST_COLUMNS = 6  # what a report's table may have, so as to fit MLflow's viewer


@dataclass(frozen=True)
class Table:
    title: str
    rows: list[dict[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def columns(self) -> list[str]:
        """The names of the columns that hold something other than dashes."""
        names = dict.fromkeys(name for row in self.rows for name in row)
        return [n for n in names if any(row.get(n, cells.NONE) != cells.NONE for row in self.rows)]

    @property
    def cells(self) -> list[list[str]]:
        columns = self.columns
        return [[row.get(name, cells.NONE) for name in columns] for row in self.rows]

    def narrowed(self) -> Table:
        """Return the table without its columns after the sixth. The CSV files have those too."""
        kept = self.columns[:MOST_COLUMNS]
        rows = [{name: row.get(name, cells.NONE) for name in kept} for row in self.rows]
        return Table(self.title, rows, self.notes)


def comparison(found: SpeedUp | None) -> dict[str, str]:
    return {"Speed-up": cells.estimate(found), "Verdict": found.verdict if found else cells.NONE}


def result_row(name: str, result: Result) -> dict[str, str]:
    trial = result.trial
    validated = trial.spec.task.has_validation
    return {
        "Configuration": name,
        "Grok step": cells.mean_and_sd(trial),
        "Grokked": cells.grokked(trial),
        **comparison(result.speed_up),
        "Paper": cells.paper(result.paper),
        "Validation step": cells.mean_and_sd(trial, "validation_step") if validated else cells.NONE,
    }
