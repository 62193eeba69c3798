"""The phase diagram: a survey's grid of one or two keys, coloured by how its runs ended."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from grokops.reports.figures.style import Plot, wrapped
from grokops.reports.statistics import REGIMES, commonest
from grokops.study.stages import Stage
from grokops.tracking.naming import short_key, show

_FILLS = dict(zip(REGIMES, ("#D9D9D9", "#E69F00", "#0072B2", "#9FD8C4"), strict=True))
_AXES = {"optimizer.lr": "learning rate", "task.train_fraction": "share of the examples trained on"}


def _rising(values: list[Any]) -> list[Any]:
    return sorted(values) if all(type(value) in (int, float) for value in values) else values


def _label(key: str) -> str:
    return _AXES.get(key) or short_key(key).replace("t_s", "tₛ").replace("_", " ")


def phase_diagram(stage: Stage, number: int) -> Plot:
    """Draw the grid with its first key on the x axis and its second on the y axis."""
    (across, columns), *rest = ((key, _rising(values)) for key, values in stage.spec.grid.items())
    up, rows = rest[0] if rest else ("", [None])
    figure = Figure((max(6.4, 0.45 * len(columns)), 1.2 + 0.55 * max(len(rows), 1.5)))
    axes = figure.subplots()
    for trial in stage.trials:
        name, count = commonest(trial)
        params = trial.configuration.params
        x, y = columns.index(params[across]), rows.index(params.get(up))
        fill = _FILLS[name] if count else "white"
        axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=fill, edgecolor="white"))
        text = f"{count}/{len(trial.runs)}" if count else "–"
        axes.text(x, y, text, ha="center", va="center", c="white" if fill == "#0072B2" else "black")
    axes.set_xticks(range(len(columns)), [wrapped(show(value), 14) for value in columns])
    row_labels = [wrapped(show(value), 20) for value in rows] if up else []
    axes.set_yticks(range(len(row_labels)), row_labels)
    axes.set(xlim=(-0.5, len(columns) - 0.5), ylim=(-0.5, len(rows) - 0.5))
    axes.set(xlabel=_label(across), ylabel=_label(up))
    handles = [Patch(facecolor=fill, label=name) for name, fill in _FILLS.items()]
    figure.legend(handles=handles, loc="outside upper center", ncols=len(handles))
    caption = (
        f"Survey {stage.spec.title}, within {stage.trials[0].spec.steps:,} steps. A cell's colour "
        "is how most of its runs ended, and k/n how many did so. At once: within twice the steps "
        "that memorising took."
    )
    return Plot(f"phases-{number}", caption, figure)
