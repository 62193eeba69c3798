"""Figures of timing across seeds: the fraction grokked, and grok step against collapse step."""

import itertools

import numpy as np
from matplotlib.figure import Figure

from grokops.reports import statistics
from grokops.reports.figures.style import COLOURS, DASHES, GREY, Arm, Plot, plain_ticks, wrapped

_WIDE = 20  # grok steps that differ by this factor go on logarithmic axes


def fraction_grokked(name: str, seeds: str, arms: list[Arm]) -> Plot:
    figure = Figure((6.4, 3.8))
    axes = figure.subplots()
    for arm, colour, dashes in zip(arms, itertools.cycle(COLOURS), itertools.cycle(DASHES)):
        sample = statistics.steps(arm.trial)
        times, fraction = statistics.fraction_grokked(sample)
        x, y = np.r_[0, times, sample.values.max()], np.r_[0, fraction, fraction.max(initial=0)]
        label = wrapped(f"{arm.label} ({sample.grokked.sum()}/{len(sample.values)})")
        axes.step(x, y, where="post", color=colour, linestyle=dashes, label=label)
        stopped = sample.values[~sample.grokked]
        axes.scatter(
            stopped, y[np.searchsorted(x[:-1], stopped, "right") - 1], c=colour, marker="|"
        )
    axes.set(xlabel="step", ylabel="fraction grokked", ylim=(-0.03, 1.03), xlim=(0, None))
    plain_ticks(axes.xaxis)
    figure.legend(loc="outside lower center", ncols=3 if len(arms) > 2 else 2)
    caption = f"The fraction of runs grokked (Kaplan–Meier); a tick is a run that stopped. {seeds}"
    return Plot(name, caption, figure)


def collapse_and_grok(arms: list[Arm]) -> Plot:
    figure = Figure((6.4, 3.8))
    axes = figure.subplots()
    uncollapsed = 0
    for arm, colour, marker in zip(arms, COLOURS, "soDPXv*", strict=False):
        collapsed = [s for s in arm.started if s.outcome.collapse_step is not None]
        uncollapsed += len(arm.started) - len(collapsed)
        for reached, shape, face in ((True, marker, colour), (False, "^", "none")):
            runs = [s for s in collapsed if (s.outcome.grok_step is not None) == reached]
            x = np.array([s.outcome.collapse_step for s in runs])
            y = np.array([s.at_least(s.outcome.grok_step) for s in runs])
            label = wrapped(arm.label + ("" if reached else ", did not grok"))
            if runs:
                axes.scatter(
                    x, y, marker=shape, facecolors=face, edgecolors=colour, alpha=0.8, label=label
                )
    groks = [s.at_least(s.outcome.grok_step) for arm in arms for s in arm.started]
    if not axes.collections:
        axes.text(0.5, 0.5, "no run collapsed", ha="center", transform=axes.transAxes)
    else:
        if 0 < _WIDE * min(groks) < max(groks):
            axes.set(xscale="log", yscale="log")
            axes.autoscale_view()
        else:
            axes.set(xlim=(0, 1.1 * axes.get_xlim()[1]), ylim=(0, 1.05 * axes.get_ylim()[1]))
        across = axes.get_xlim()
        axes.plot(across, across, c=GREY, lw=0.8, label="no lag", scalex=False, scaley=False)
        figure.legend(loc="outside lower center", ncols=2)
    axes.set(xlabel="collapse step", ylabel="grok step")
    plain_ticks(axes.xaxis)
    plain_ticks(axes.yaxis)
    missing = f" Not shown: {uncollapsed} run(s) with no collapse step." if uncollapsed else ""
    caption = f"Grok step against collapse step; the height above the line is the lag.{missing}"
    return Plot("collapse", caption, figure)
