"""Figures of accuracy, effective dimension and the spectrum over the steps of training."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from grokops.outcomes.scoring import dimension_key
from grokops.reports.figures.style import WIDTH, Plot, plain_ticks, step_axis, wrapped
from grokops.reports.question import Result
from grokops.tracking.run_state import RunState
from grokops.updates.periods import firings

_DECADES = 6
_MOST_ARMS = 10


def mark_changes(
    axes: Axes, run_state: RunState, colour: str = "black", named: bool = False
) -> None:
    """Draw a dashed line where each method starts (t_s), and a dotted one where a change fired."""
    assert run_state.stored
    spec, end = run_state.spec, run_state.outcome.steps
    for start in {method.start for method in spec.named_methods.values() if method.start <= end}:
        axes.axvline(
            start, color=colour, linestyle="--", linewidth=0.9, label="t_s" if named else ""
        )
    for name, step in firings(spec, run_state.stored.curve).items():
        if step <= end:
            axes.axvline(step, color=colour, linestyle=":", linewidth=1.1)
        if step <= end and named:
            place = axes.get_xaxis_transform()
            axes.text(
                step, 0.5, f"{name} ", transform=place, rotation=90, ha="right", va="center", size=8
            )


def run_ends(runs: Iterable[RunState]) -> list[int]:
    return [run_state.outcome.steps for run_state in runs]


def curves(results: Sequence[Result]) -> Plot:
    """Draw a row for each arm: its accuracy, and its effective dimension if it has layers."""
    results, left_out = results[:_MOST_ARMS], len(results[_MOST_ARMS:])
    layered = any(dimension_key(result.trial.spec) for result in results)
    figure = Figure((WIDTH, 0.8 + 1.6 * len(results)))
    grid = figure.subplots(len(results), 1 + layered, sharex=True, sharey="col", squeeze=False)
    for result, row in zip(results, grid, strict=True):
        accuracy, dimension, typical = row[0], row[-1], result.trial.typical
        for run_state in result.trial.started:
            _draw_run(run_state, accuracy, dimension, result.arm.colour, bold=run_state is typical)
        draw_splits(accuracy, typical)
        for axes in row:
            mark_changes(axes, typical, named=axes is accuracy)
            axes.tick_params(labelbottom=True)
        accuracy.set_title(wrapped(result.title, 50, 2), loc="left", size=9)
        dimension.set_ylabel("effective dimension")
        accuracy.set(ylabel="accuracy", ylim=(-0.05, 1.08))
    if layered:
        grid[0, 1].set_ylim(0, None)
    for axes in grid[-1]:
        axes.set_xlabel("step")
    started = [run_state for result in results for run_state in result.trial.started]
    step_axis(grid[-1, 0].xaxis, run_ends(started), first=started[0].spec.eval_every)
    marker: dict[str, Any] = {"ls": "", "mec": "black", "mfc": "white"}
    handles = {"test": Line2D([], [], color="black", linewidth=1.1)}
    for axes in grid[:, 0]:
        handles |= {
            label: line for line, label in zip(*axes.get_legend_handles_labels(), strict=True)
        }
    handles["grok step"] = Line2D([], [], marker="o", **marker)
    handles |= {"collapse step": Line2D([], [], marker="v", **marker)} if layered else {}
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=6)
    shown = "Accuracy, and the deepest layer's effective dimension" if layered else "Accuracy"
    caption = f"{shown}, unsmoothed. The median seed is bold, and the others are faint."
    more = f" {left_out} more configurations are not drawn." if left_out else ""
    return Plot("dynamics", caption + more, figure)


def draw_splits(axes: Axes, run_state: RunState, with_test: bool = False) -> None:
    """Draw a run's accuracy on the train set, and on any other split that it has, such as `ood`."""
    assert run_state.stored
    curve = run_state.stored.curve.until(run_state.outcome.steps)
    looks: dict[str, Any] = {"train": {"c": "#AAAAAA"}, "test": {"c": "black"}}
    dashes = itertools.cycle((":", "-.", (0, (5, 2))))
    for split in (key.removesuffix("/acc") for key in curve.columns if key.endswith("/acc")):
        if with_test or split != "test":
            look = looks.get(split) or {"c": "black", "ls": next(dashes)}
            axes.plot(curve["step"], curve[f"{split}/acc"], lw=0.8, zorder=1, label=split, **look)


def _draw_run(
    run_state: RunState, accuracy: Axes, dimension: Axes, colour: str, bold: bool
) -> None:
    assert run_state.stored
    curve, key = (
        run_state.stored.curve.until(run_state.outcome.steps),
        dimension_key(run_state.spec),
    )
    for axes, column, step, marker in (
        (accuracy, "test/acc", run_state.outcome.grok_step, "o"),
        (dimension, key, run_state.outcome.collapse_step, "v"),
    ):
        if column is None:
            continue
        width, alpha = (1.1, 1.0) if bold else (0.5, 0.22)
        axes.plot(
            curve["step"],
            curve[column],
            color=colour,
            linewidth=width,
            alpha=alpha,
            zorder=3 if bold else 2,
        )
        if step is not None:
            face = colour if bold else "white"
            # The grok step may lie between two rows of the curve.
            value = (
                curve.at(step, column) if column == key else curve.accuracy_at(step, "test") or 0
            )
            axes.scatter(step, value, 24, face, marker=marker, edgecolors="black", zorder=5)


def spectra(runs: Sequence[tuple[str, RunState]]) -> Plot:
    figure = Figure((WIDTH, 3))
    panels = figure.subplots(1, len(runs), squeeze=False)[0]
    for (label, run_state), axes in zip(runs, panels, strict=True):
        assert run_state.stored
        kept = {
            s: v[-1]
            for s, v in sorted(run_state.stored.load().spectra.items())
            if s <= run_state.outcome.steps
        }
        steps, values = np.array(list(kept)), np.array(list(kept.values()), np.float64)
        shares = values / np.maximum(values.sum(axis=1, keepdims=True), 1e-300)
        edges = np.append(
            steps, max(run_state.outcome.steps, int(steps[-1]) + run_state.spec.eval_every)
        )
        ranks = np.arange(values.shape[1] + 1) + 0.5
        logs = np.log10(np.maximum(shares, 1e-30)).T
        mesh = axes.pcolormesh(
            edges, ranks, logs, vmin=-_DECADES, vmax=0, cmap="viridis", rasterized=True
        )
        mark_changes(axes, run_state, colour="white")
        title = wrapped(f"{label}, seed {run_state.spec.seed}", 32)
        axes.set(title=title, xlabel="step", ylabel="eigenvalue's rank", ylim=(ranks[-1], ranks[0]))
        plain_ticks(axes.xaxis)
    figure.colorbar(mesh, ax=figure.axes, label="log₁₀ share of the variance")
    caption = "The covariance spectrum of the deepest hidden layer. A dashed line is t_s."
    return Plot("spectrum", caption, figure)
