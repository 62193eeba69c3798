"""The figure of each method's speed-up in each setting, and over all of them."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter

from grokops.reports.figures.style import GREY, WIDTH, Plot, plain_ticks, wrapped
from grokops.reports.inference import SpeedUp
from grokops.reports.joint import JointStudy


def speed_up_plots(joint: JointStudy) -> Iterator[Plot]:
    """Yield a forest plot with the table's rows, unless there is no speed-up to show yet."""
    # Colours belong to the methods, so the settings differ in shape.
    markers: dict[str | None, str] = dict(zip(joint.settings, itertools.cycle("osPXv^*")))
    if len(markers) > 1:
        markers[None] = "D"  # the geometric mean
    figure = Figure((WIDTH, 1.0 + len(joint.rows) * (0.2 + 0.06 * len(markers))))
    axes = figure.subplots()
    offsets = (np.arange(len(markers)) - (len(markers) - 1) / 2) * 0.8 / len(markers)
    for place, row in enumerate(joint.rows):
        if place % 2 == 0:
            axes.axhspan(place - 0.5, place + 0.5, color="#F2F2F2", lw=0, zorder=0)
        for (setting, marker), offset in zip(markers.items(), offsets, strict=True):
            if row is not joint.reference and (found := joint.speed_up(row, setting)):
                _draw(axes, found, place + offset, joint.colour(row), marker)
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
    marks = {
        setting or "geometric mean": Line2D([], [], color=GREY, marker=marker, ls="", ms=5)
        for setting, marker in markers.items()
        if len(markers) > 1
    }
    marks["95% interval"] = Line2D([], [], color=GREY, lw=1)
    marks["a bound"] = Line2D([], [], color=GREY, marker="o", mfc="white", ls="", ms=5)
    figure.legend(marks.values(), marks, loc="outside lower center", ncols=min(len(marks), 4))
    seeds = "fresh seeds" if joint.fresh else "the seeds that the methods were tuned on"
    caption = (
        f"Speed-up over {joint.over} on {seeds}. An open mark is a bound: some runs did not grok, "
        "and the true value lies in the direction of its arrow."
    )
    yield Plot("speed-ups", caption, figure)


def _draw(axes: Axes, found: SpeedUp, height: float, colour: str, marker: str) -> None:
    is_mean = marker == "D"
    if found.interval and found.has_spread:
        axes.plot(found.interval, [height, height], color=colour, lw=2 if is_mean else 0.8)
    face = "white" if found.bound else colour
    axes.plot(found.value, height, marker, c=colour, mfc=face, ms=6 if is_mean else 4.5)
    if found.bound:
        beside, arrow = (9, "→") if found.bound == "≥" else (-9, "←")
        place: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "va": "center"}
        axes.annotate(arrow, (found.value, height), (beside, 0), color=colour, **place)
