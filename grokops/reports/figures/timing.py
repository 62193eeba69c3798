"""Figures of timing across seeds: the fraction grokked, and grok step against collapse step."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from grokops.reports import statistics
from grokops.reports.figures.style import DASHES, GREY, WIDTH, Plot, step_axis, wrapped
from grokops.reports.question import Result


def fraction_grokked(name: str, seeds: str, results: Sequence[Result]) -> Plot:
    figure = Figure((WIDTH, 3.4))
    axes = figure.subplots()
    samples = [statistics.steps(result.trial) for result in results]
    for result, sample, dashes in zip(results, samples, itertools.cycle(DASHES)):
        times, fraction = statistics.fraction_grokked(sample)
        x, y = np.r_[0, times, sample.values.max()], np.r_[0, fraction, fraction.max(initial=0)]
        colour = result.arm.colour
        axes.step(x, y, where="post", c=colour, ls=dashes, label=wrapped(result.arm.name, 28))
        stopped = sample.values[~sample.grokked]
        axes.plot(stopped, y[np.searchsorted(x[:-1], stopped, "right") - 1], "|", c=colour)
    axes.set(xlabel="step", ylabel="fraction grokked", ylim=(-0.03, 1.03))
    step_axis(axes.xaxis, [step for sample in samples for step in sample.values])
    figure.legend(loc="outside right upper")
    caption = (
        f"The fraction of runs that have grokked, on {seeds} (Kaplan–Meier). A tick is a run that "
        "stopped without grokking."
    )
    return Plot(name, caption, figure)


def collapse_and_grok(results: Sequence[Result]) -> Plot:
    """Draw each run that has collapsed. There must be one."""
    figure = Figure((WIDTH, 3.6))
    axes = figure.subplots()
    across, up, left_out = list[float](), list[float](), 0
    for result, marker in zip(results, itertools.cycle("soDPXv*")):
        x, lags = statistics.collapses(result.trial).values, statistics.lags(result.trial)
        y, done = x + lags.values, lags.grokked
        look: dict[str, Any] = {"c": result.arm.colour, "ms": 5.5}
        if len(x):
            axes.plot(
                x[done], y[done], marker, label=wrapped(result.arm.name, 28), alpha=0.8, **look
            )
            axes.plot(x[~done], y[~done], "^", mfc="none", **look)
        across, up = [*across, *x], [*up, *y]
        left_out += len(result.trial.started) - len(x)
    for axis in (axes.xaxis, axes.yaxis):
        step_axis(axis, across + up)
    axes.set_xlim(right=1.5 * max(1, *across))
    line = axes.get_xlim()
    axes.plot(line, line, c=GREY, lw=0.8, label="no lag", scalex=False, scaley=False)
    axes.set(xlabel="collapse step", ylabel="grok step")
    figure.legend(loc="outside right upper")
    caption = (
        "Each seed's grok step against its collapse step. The height above the line is the lag. An "
        "open triangle is a run that had not grokked by then."
    )
    missing = f" Runs with no collapse are not shown ({left_out})." if left_out else ""
    return Plot("collapse", caption + missing, figure)
