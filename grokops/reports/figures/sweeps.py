"""Figures of a stage's trials: a heat map for a grid of two keys, or else a point for each seed."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from grokops.reports import statistics
from grokops.reports.figures.style import COLOURS, GREY, Plot, plain_ticks, thousands, wrapped
from grokops.reports.tables.rows import paper_figure
from grokops.study.stages import Stage, Trial
from grokops.study.state import StudyState
from grokops.tracking.naming import arm, differences, parameters, settings_label, short_key, show

Points = list[tuple[float, float]]
_MOST_LABELS = 16
_MOST_CELLS = 150


def sweep(study_state: StudyState, stage: Stage, number: int) -> Plot:
    figure = Figure((6.4, 3.8))
    axes = figure.subplots()
    axes.set_title(wrapped(_title(study_state, stage), 70))
    if len(stage.spec.grid) == 2 and not stage.spec.paired and len(stage.trials) <= _MOST_CELLS:
        _heat_map(figure, axes, stage)
        caption = "Mean grok step, and runs grokked. ≥ marks a lower bound."
    else:
        _points(study_state, axes, stage)
        figure.legend(loc="outside lower center", ncols=3)
        caption = (
            "Grok steps, a point a seed. A run that did not grok is a triangle, as far as it got, "
            "and makes its mean a lower bound."
        )
    return Plot(f"stage-{number}", f"Stage {stage.spec.title}. {caption}", figure)


def _title(study_state: StudyState, stage: Stage) -> str:
    """Return a title that names the swept keys and the settings that are held fixed."""
    spec, swept = stage.trials[0].spec, tuple(stage.spec.axes)
    fixed = differences(spec, parameters(study_state.record.baseline.spec))
    every = [parameters(trial.spec) for trial in stage.trials]  # a default may follow a swept key
    held = {
        key: value
        for key, value in fixed.items()
        if not key.startswith((*swept, "regularizer.source"))
        and all(own.get(key) == value for own in every)
    }
    one_method = spec.named_methods and len({arm(trial.spec) for trial in stage.trials}) == 1
    setting = f"{arm(spec) if one_method else ''} {settings_label(held)}".strip()
    return f"By {' and '.join(map(short_key, swept))}{f', at {setting}' if setting else ''}"


def _points(study_state: StudyState, axes: Axes, stage: Stage) -> None:
    trials, keys = stage.trials, list(stage.spec.axes)
    groups = [(list(trials), COLOURS[1], "o", 0.16 if stage.spec.paired else 0.0)]
    if stage.spec.paired:
        groups.insert(0, ([trial.plain for trial in trials if trial.plain], COLOURS[0], "s", -0.16))
    elif stage.baseline and (base := statistics.steps(stage.baseline)).values.any():
        label = "baseline mean" if base.exact else "baseline mean (lower bound)"
        axes.axhline(base.mean, color=COLOURS[0], linestyle="--", label=label)
    censored: Points = []
    published: Points = []
    for members, colour, marker, shift in groups:
        grokked: Points = []
        means = []
        for i, trial in enumerate(members):
            sample = statistics.steps(trial)
            spread = np.linspace(-0.09, 0.09, len(sample.values)) if len(sample.values) > 1 else [0]
            for offset, value, reached in zip(spread, sample.values, sample.grokked, strict=True):
                if value:
                    (grokked if reached else censored).append((i + shift + offset, value))
            means.append(sample.mean if trial.state == "COMPLETE" and sample.mean else np.nan)
            if (figure := paper_figure(study_state, trial)) and figure.mean:
                published.append((i + shift, figure.mean))
        name = arm(members[0].runs[0].spec) if stage.spec.paired else "grokked"
        if members[0].plain and not members[0].spec.every_method:  # such as another optimiser
            name = f"stage {wrapped(stage.spec.name, 30)}"
        _scatter(axes, grokked, name, c=colour, marker=marker, alpha=0.75, s=18)
        line = "none" if stage.spec.ranges else "-"
        label = f"{name} mean" if stage.spec.paired else "mean"
        positions = np.arange(len(means)) + shift
        axes.plot(
            positions,
            means,
            marker="_",
            markersize=16,
            linestyle=line,
            linewidth=0.8,
            color=colour,
            label=label,
        )
    _scatter(axes, censored, "did not grok", facecolors="none", edgecolors=GREY, marker="^", s=26)
    _scatter(axes, published, "paper's mean", c="black", marker="*", s=60)
    if stage.spec.ranges or len(keys) > 1:
        labels, title = [str(i + 1) for i in range(len(trials))], "trial, as numbered in the table"
    else:
        labels = [wrapped(show(t.configuration.params[keys[0]]), 14) for t in trials]
        title = short_key(keys[0])
    if stage.spec.competes:
        labels = [
            f"{text}\nwinner" if trials[i] is stage.winner else text
            for i, text in enumerate(labels)
        ]
    every = math.ceil(len(trials) / _MOST_LABELS)
    axes.set_xticks(range(0, len(trials), every), labels[::every])
    axes.set(xlabel=title, ylabel="steps to grok", xlim=(-0.5, len(trials) - 0.5))
    if any(statistics.steps(trial).values.any() for trial in trials):
        axes.set_yscale("log")
    plain_ticks(axes.yaxis)


def _scatter(axes: Axes, points: Points, label: str, **look: object) -> None:
    if points:
        axes.scatter(*zip(*points, strict=True), label=label, zorder=3, **look)  # type: ignore[arg-type]


def _heat_map(figure: Figure, axes: Axes, stage: Stage) -> None:
    (down, rows), (across, columns) = stage.spec.grid.items()
    means = np.array([statistics.steps(t).mean or np.nan for t in stage.trials])
    known = means[~np.isnan(means)] if not np.isnan(means).all() else np.ones(1)
    scale = LogNorm(known.min(), max(known.max(), 1.5 * known.min()))
    image = axes.imshow(
        means.reshape(len(rows), -1), cmap="viridis_r", norm=scale, aspect="auto", origin="lower"
    )
    for i, (trial, mean) in enumerate(zip(stage.trials, means, strict=True)):
        if not np.isnan(mean):
            colour = "white" if scale(mean) > 0.5 else "black"
            weight = "bold" if trial is stage.winner else "normal"
            row, column = divmod(i, len(columns))
            size = 8 if max(len(rows), len(columns)) <= 7 else 5
            axes.text(
                column,
                row,
                _cell(trial),
                ha="center",
                va="center",
                c=colour,
                size=size,
                weight=weight,
            )
    axes.set_xticks(range(len(columns)), [wrapped(show(value), 14) for value in columns])
    axes.set_yticks(range(len(rows)), [wrapped(show(value), 20) for value in rows])
    axes.set(xlabel=short_key(across), ylabel=short_key(down))
    plain_ticks(figure.colorbar(image, label="mean steps to grok").ax.yaxis)


def _cell(trial: Trial) -> str:
    sample = statistics.steps(trial)
    mean = thousands(float(f"{sample.mean:.3g}"))
    return f"{'' if sample.exact else '≥ '}{mean}\n{sample.grokked.sum()}/{len(trial.runs)}"
