"""Figures with a cell for each trial of a grid: the heat map and the phase diagram."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from grokops.reports import cells, statistics
from grokops.reports.figures.style import (
    WIDTH,
    Plot,
    key_label,
    plain_ticks,
    stage_title,
    value_axis,
    wrapped,
)
from grokops.reports.question import Question
from grokops.study.stages import Stage
from grokops.tracking.naming import show

MOST_CELLS = 150
_FILLS = dict(zip(statistics.REGIMES, ("#D9D9D9", "#E69F00", "#0072B2", "#9FD8C4"), strict=True))


def phase_diagram(question: Question, stage: Stage, number: int) -> Plot:
    """Colour each cell by how most of its runs ended."""
    endings = [(*statistics.commonest(trial), len(trial.runs)) for trial in stage.trials]
    filled = [(_FILLS[name], f"{k}/{n}") if k else ("white", cells.NONE) for name, k, n in endings]
    figure = _grid(question, stage, filled)
    handles = [Patch(facecolor=fill, label=name) for name, fill in _FILLS.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles))
    caption = (
        f"How the runs of {stage.spec.title} ended within {stage.trials[0].spec.steps:,} steps. A "
        "cell's colour is its commonest ending, and its fraction says how many runs ended so."
    )
    return Plot(f"phases-{number}", caption, figure)


def heat_map(question: Question, stage: Stage, number: int) -> Plot:
    """Colour each cell by its mean grok step."""
    samples = [statistics.steps(trial) for trial in stage.trials]
    means = [sample.mean for sample in samples if sample.mean] or [1]
    scale = LogNorm(min(means), max(*means, 1.5 * min(means)))
    colours = ScalarMappable(scale, matplotlib.colormaps["viridis_r"])
    filled = [
        (colours.cmap(scale(s.mean)), f"{cells.mean(s)}\n{s.grokked.sum()}/{len(s.values)}")
        if s.mean
        else ("white", cells.NONE)
        for s in samples
    ]
    figure = _grid(question, stage, filled)
    plain_ticks(figure.colorbar(colours, ax=figure.axes[0], label="mean grok step").ax.yaxis)
    caption = f"The mean grok step in stage {stage.spec.title}, and how many runs grokked."
    return Plot(f"heat-map-{number}", caption, figure)


def _grid(question: Question, stage: Stage, filled: Sequence[tuple[Any, str]]) -> Figure:
    """Draw each trial's colour and text, with the first key across and the second upwards."""
    (across, columns), (up, rows) = [*stage.spec.grid.items(), ("", [""])][:2]
    figure = Figure((WIDTH, 1.5 + 0.5 * min(max(len(rows), 1.5), 12)))
    axes = figure.subplots()
    xs, ys = _spans(axes.xaxis, columns), _spans(axes.yaxis, rows)
    size = min(9, math.floor(64 / len(columns)))
    for trial, (fill, text) in zip(stage.trials, filled, strict=True):
        params = trial.configuration.params
        left, x, right = xs[columns.index(params[across])]
        bottom, y, top = ys[rows.index(params.get(up, ""))]
        axes.add_patch(Rectangle((left, bottom), right - left, top - bottom, fc=fill, ec="white"))
        ink = "white" if sum(to_rgb(fill)) < 1.3 else "black"
        weight = "bold" if trial is stage.winner else "normal"
        axes.text(x, y, text, ha="center", va="center", c=ink, size=max(size, 4), weight=weight)
    axes.set(xlim=(xs.min(), xs.max()), ylim=(ys.min(), ys.max()))
    axes.set(xlabel=key_label(across), ylabel=key_label(up))
    axes.set_title(wrapped(stage_title(question, stage), 80))
    return figure


def _spans(axis: Axis, values: list[Any]) -> Any:
    """Lay values along an axis, and return the start, the middle and the end of each one's cell."""
    numeric = statistics.are_numbers(values) and len(values) > 1
    if numeric:
        value_axis(axis, values)
    else:
        axis.set_ticks(range(len(values)), [wrapped(show(value), 14) for value in values])
    scale = axis.get_transform()
    places = scale.transform(np.array(values if numeric else range(len(values)), np.float64))
    rising = np.sort(places)
    gaps = np.diff(rising) if len(values) > 1 else np.ones(1)
    edges = np.r_[
        rising[0] - gaps[0] / 2, (rising[1:] + rising[:-1]) / 2, rising[-1] + gaps[-1] / 2
    ]
    cell = np.searchsorted(rising, places)
    spans = np.stack([edges[cell], (edges[cell] + edges[cell + 1]) / 2, edges[cell + 1]], axis=1)
    return scale.inverted().transform(spans.ravel()).reshape(-1, 3)
