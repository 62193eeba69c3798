"""A table of text, and what its columns and dashes mean."""

from dataclasses import dataclass, field

from grokops.reports import cells

_MEANINGS = {
    "Sustained step": "the first of grok.sustain successive evaluations that all meet the grok "
    "criterion",
    "Median": "the Kaplan–Meier median of the grok step, which allows for runs that did not grok",
    "Seconds": "training time to the grok step, with the engine; “mixed” means several engines or "
    "processors, whose times do not compare",
    "Memorise step": "the first evaluation with train accuracy at the threshold",
    "Collapse step": "the first with the deepest layer's effective dimension under "
    "grok.collapse_ratio of its value at step 0",
    "Lasting collapse": "the first of grok.sustain successive such evaluations",
    "Lag": "grok step minus collapse step",
    "Lasting lag": "grok step minus lasting collapse",
    "Crashes": "falls of train accuracy below grok.relapse_below before the grok step",
    "Relapses": "such falls of test accuracy after it",
}
_NO_RATIO = "a baseline, a trial that has not ended, two lower bounds, or different tasks"
_DASHES = {
    "Validation step": "not started",
    "Grok step": "not started, or failed",
    "Speed-up": _NO_RATIO,
    "Verdict": _NO_RATIO,
    "Speed-up in seconds": "no speed-up in steps, or another engine or processor",
    "Paper": "it gives no figure",
    "Median": "fewer than half grokked",
    "Seconds": "not started",
    "Each seed": "not started",
    "Rank by steps": "not ended, or nothing grokked",
    "Rank by seconds": "no rank by steps, or mixed engines",
}


@dataclass(frozen=True)
class Table:
    title: str
    rows: list[dict[str, str]]
    notes: list[str] = field(default_factory=list)
    dash: str | None = None  # what a dash means in every column, in place of `_DASHES`

    @property
    def columns(self) -> list[str]:
        """The names of the columns that hold something other than dashes."""
        names = dict.fromkeys(name for row in self.rows for name in row)
        return [n for n in names if any(row.get(n, cells.NONE) != cells.NONE for row in self.rows)]

    @property
    def cells(self) -> list[list[str]]:
        columns = self.columns
        return [[row.get(name, cells.NONE) for name in columns] for row in self.rows]

    @property
    def key(self) -> str:
        """The text under the table, which defines its terms and explains its dashes."""
        parts = [f"{name}: {_MEANINGS[name]}." for name in self.columns if name in _MEANINGS]
        dashed: dict[str, list[str]] = {}
        for name in self.columns:
            if any(cells.NONE in row.get(name, cells.NONE) for row in self.rows):
                dashed.setdefault(self.dash or _DASHES.get(name, ""), []).append(name)
        parts += [f"– under {', '.join(names)}: {why}." for why, names in dashed.items() if why]
        return " ".join(parts)
