"""Figures of grok steps, in which each seed is a dot."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from grokops.reports import statistics
from grokops.reports.figures.style import (
    GREY,
    WIDTH,
    Plot,
    key_label,
    stage_title,
    step_axis,
    value_axis,
    wrapped,
)
from grokops.reports.question import Question, Result
from grokops.study.stages import Stage
from grokops.tracking.naming import BASELINE, settings_label

_MOST_ROWS = 30
_MARKS: dict[str, dict[str, Any]] = {
    "one seed": {"ms": 4.5, "alpha": 0.75, "mew": 0},
    "not grokked by then": {"ms": 5.5, "mfc": "none"},
    "mean": {"ms": 15, "mew": 1.8},
    "the paper's mean": {"ms": 9, "mec": "black", "mfc": "black", "mew": 0},
}


def by_row(name: str, caption: str, panels: Mapping[str, Sequence[tuple[str, Result]]]) -> Plot:
    """Draw a row for each labelled result, in a panel for each title."""
    heights = [len(rows) + 0.5 for rows in panels.values()]
    figure = Figure((WIDTH, 0.8 + 0.3 * len(panels) + 0.3 * sum(heights)))
    grid = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, (title, rows) in zip(grid, panels.items(), strict=True):
        for place, (_, result) in enumerate(rows):
            _draw(axes, result, place + _fan(result, 0.2), place, across=True)
        axes.set_yticks(range(len(rows)), [wrapped(label, 38, 2) for label, _ in rows])
        axes.set_title(wrapped(title, 60), loc="left")
        axes.set_ylim(len(rows) - 0.4, -0.6)
        axes.grid(axis="y", color="#EEEEEE")
    grid[-1].set_xlabel("grok step")
    step_axis(grid[-1].xaxis, _extent([result for rows in panels.values() for _, result in rows]))
    _add_legend(figure)
    return Plot(name, caption, figure)


def stage_plot(question: Question, stage: Stage, number: int) -> Plot:
    """Draw a stage's trials against the number that it sweeps, or else one beside the other."""
    name, caption = f"stage-{number}", f"The grok step of each seed in stage {stage.spec.title}."
    results, title = question.results_of(stage), stage_title(question, stage)
    key, *more = stage.spec.axes
    values = [trial.configuration.params[key] for trial in stage.trials]
    numeric = not more and statistics.are_numbers(values)
    if not (numeric or stage.spec.ranges or len(results) > _MOST_ROWS):
        swept = [
            settings_label(r.trial.configuration.params) if r.reference else "" for r in results
        ]
        rows = [
            (label or result.title, result) for label, result in zip(swept, results, strict=True)
        ]
        return by_row(name, caption, {title: rows})
    figure = Figure((WIDTH, 3.6))
    if stage.baseline and not stage.spec.paired:
        side, axes = figure.subplots(1, 2, sharey=True, width_ratios=(1, 8))
        _draw(side, results[0], _fan(results[0], 0.4), 0, across=False)
        side.set(xlim=(-1, 1), xticks=[0], xticklabels=[BASELINE])
        if stage.baseline.state == "COMPLETE":
            mean = statistics.steps(stage.baseline).mean
            axes.axhline(mean, color=results[0].arm.colour, ls="--", lw=0.8)
    else:
        side = axes = figure.subplots()
    side.set_ylabel("grok step")
    axes.set_title(wrapped(title, 70))
    if numeric:
        value_axis(axes.xaxis, values, marked=not stage.spec.ranges)
        axes.set_xlabel(key_label(key))
    else:
        values = list(range(1, len(values) + 1))
        axes.set_xlabel("trial, as numbered in the table")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _against_values(axes, stage, results, values, joined=numeric and not stage.spec.ranges)
    step_axis(axes.yaxis, _extent(results))
    _add_legend(figure)
    return Plot(name, caption, figure)


def _against_values(
    axes: Axes, stage: Stage, results: list[Result], values: list[float], joined: bool
) -> None:
    scale = axes.xaxis.get_transform()
    places = scale.transform(np.array(values, np.float64))
    room = (np.ptp(places) or 1) / max(len(places), 8)  # along the axis, for a trial's dots

    def at(positions: Any) -> Any:
        return scale.inverted().transform(np.atleast_1d(positions))

    by_trial = {id(result.trial): result for result in results}
    series = [("", stage.trials, 0.0, "-")]
    if stage.spec.paired:
        pairs = tuple(trial.plain for trial in stage.trials if trial.plain)
        method = by_trial[id(stage.trials[0])].arm.method
        series = [
            ("baseline (left)", pairs, -0.25, "--"),
            (f"{method} (right)", stage.trials, 0.25, "-"),
        ]
    for label, trials, shift, dashes in series:
        centres = places + shift * room
        for trial, centre in zip(trials, centres, strict=True):
            result = by_trial[id(trial)]
            _draw(axes, result, at(centre + _fan(result, 0.1 * room)), at(centre)[0], across=False)
            if result.role == "winner" and not stage.spec.paired:
                top = (at(centre)[0], statistics.steps(trial).values.max())
                axes.annotate("winner", top, (0, 6), textcoords="offset points", ha="center")
        means = np.array(
            [statistics.steps(t).mean if t.state == "COMPLETE" else np.nan for t in trials]
        )
        order = np.argsort(centres)
        look: dict[str, Any] = {"ls": dashes if joined else "", "lw": 0.8, "c": GREY, "zorder": 1}
        axes.plot(at(centres[order]), means[order], label=wrapped(label, 30), **look)


def _fan(result: Result, reach: float) -> Any:
    """Return an offset for each seed, so that equal values do not hide each other."""
    count = len(result.seeds)
    return np.linspace(-reach, reach, count) if count > 1 else np.zeros(1)


def _draw(axes: Axes, result: Result, places: Any, centre: float, across: bool) -> None:
    """Draw a result's seeds and mean. With `across`, the steps run along the x axis."""
    sample = statistics.steps(result.trial)
    stopped = ~sample.grokked & (sample.values > 0)
    has_mean = result.trial.state == "COMPLETE" and sample.grokked.any()
    published = result.paper.mean if result.paper else None
    points: tuple[tuple[Any, Any, str], ...] = (
        (places[sample.grokked], sample.values[sample.grokked], "o"),
        (places[stopped], sample.values[stopped], ">" if across else "^"),
        ([centre], [sample.mean] if has_mean else [], "|" if across else "_"),
        ([centre], [published] if published else [], "*"),
    )
    for (label, look), (where, steps, marker) in zip(_MARKS.items(), points, strict=True):
        if len(steps):
            xy = (steps, where) if across else (where, steps)
            axes.plot(*xy, marker=marker, c=result.arm.colour, ls="", label=label, **look)


def _extent(results: Sequence[Result]) -> list[float]:
    published = [result.paper.mean for result in results if result.paper and result.paper.mean]
    return [*published, *(step for r in results for step in statistics.steps(r.trial).values)]


def _add_legend(figure: Figure) -> None:
    """Explain each kind of mark once, and in grey, since the colours belong to the arms."""
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.lines}
    handles = {
        label: Line2D([], [], c=GREY, ls="", marker=lines[label].get_marker(), **look)
        for label, look in _MARKS.items()
        if label in lines
    }
    handles |= {k: line for k, line in lines.items() if k not in _MARKS and not k.startswith("_")}
    if handles:
        figure.legend(
            handles.values(), handles, loc="outside lower center", ncols=min(len(handles), 5)
        )
