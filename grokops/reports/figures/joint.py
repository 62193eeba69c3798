"""The figure of each method's speed-up in each setting, and over all of them."""

import itertools
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter

from grokops.reports.figures.style import COLOURS, GREY, Plot, plain_ticks, wrapped
from grokops.reports.inference import SpeedUp
from grokops.reports.joint import JointStudy

_ARROWS = {"≥": ">", "≤": "<"}


def speed_up_plots(joint: JointStudy) -> Iterator[Plot]:
    """Yield a forest plot with the table's rows, unless there is no speed-up to show yet."""
    styles = zip(itertools.cycle(COLOURS[:-1]), itertools.cycle("osPXv^*"))
    series: dict[str | None, tuple[str, str]] = dict(zip(joint.settings, styles, strict=False))
    if len(series) > 1:
        series[None] = ("black", "D")  # the geometric mean
    figure = Figure((5.5, 1.0 + len(joint.rows) * (0.16 + 0.06 * len(series))))
    axes = figure.subplots()
    offsets = (np.arange(len(series)) - (len(series) - 1) / 2) * 0.8 / len(series)
    for place, row in enumerate(joint.rows):
        if place % 2 == 0:
            axes.axhspan(place - 0.5, place + 0.5, color="#F2F2F2", lw=0, zorder=0)
        for (setting, style), offset in zip(series.items(), offsets, strict=True):
            if row is not joint.reference and (found := joint.speed_up(row, setting)):
                _draw(axes, found, place + offset, *style)
    if not axes.lines:
        return
    axes.axvline(1, color=GREY, lw=0.8, zorder=1)
    axes.set(xscale="log", ylim=(len(joint.rows) - 0.5, -0.5))
    axes.set_xlabel(wrapped(f"speed-up over {joint.over}", 60))
    titles = [r.title + (" (reference)" if r is joint.reference else "") for r in joint.rows]
    axes.set_yticks(range(len(titles)), [wrapped(title, 24) for title in titles])
    axes.tick_params(axis="y", length=0)
    plain_ticks(axes.xaxis)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}×"))
    _add_legend(figure, axes, series)
    seeds = "fresh seeds" if joint.fresh else "the seeds that the methods were tuned on"
    caption = (
        f"Speed-up over {joint.over} on {seeds}, with 95% intervals. An open arrowhead is a "
        "bound: some runs did not grok, and the true value lies in its direction."
    )
    yield Plot("speed-ups", caption, figure)


def _add_legend(figure: Figure, axes: Axes, series: dict[str | None, tuple[str, str]]) -> None:
    """Explain each mark, so that the figure can be pasted without its caption."""
    marks = {
        setting or "geometric mean": Line2D([], [], color=colour, marker=marker, ls="", ms=4)
        for setting, (colour, marker) in series.items()
        if len(series) > 1
    }
    marks["95% interval"] = Line2D([], [], color=GREY, lw=1)
    open_marks = {line.get_marker() for line in axes.lines if line.get_markerfacecolor() == "white"}
    for arrow, meaning in ((">", "at least"), ("<", "at most")):
        if arrow in open_marks:
            marks[meaning] = Line2D([], [], color=GREY, marker=arrow, mfc="white", ls="", ms=4.5)
    figure.legend(marks.values(), marks, loc="outside upper center", ncols=min(len(marks), 4))


def _draw(axes: Axes, found: SpeedUp, height: float, colour: str, marker: str) -> None:
    if found.interval:
        axes.plot(found.interval, [height, height], color=colour, lw=1)
    face = "white" if found.bound else colour
    axes.plot(found.value, height, _ARROWS.get(found.bound, marker), c=colour, mfc=face, ms=4.5)
