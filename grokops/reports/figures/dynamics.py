"""Figures of accuracy, effective dimension and the spectrum over the steps of training."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from grokops.outcomes.scoring import dimension_key
from grokops.reports.figures.style import COLOURS, Arm, Plot, plain_ticks, wrapped
from grokops.tracking.run_state import RunState
from grokops.updates.periods import firings

_DECADES = 6


def mark_changes(
    axes: Axes, run_state: RunState, colour: str = "black", named: bool = False
) -> None:
    """Draw a dashed line where each method starts (t_s), and a dotted one where a change fired."""
    assert run_state.stored
    spec, end = run_state.spec, run_state.outcome.steps
    for start in {method.start for method in spec.named_methods.values() if method.start <= end}:
        axes.axvline(start, color=colour, linestyle="--", linewidth=0.9)
    for name, step in firings(spec, run_state.stored.curve).items():
        if step <= end:
            axes.axvline(step, color=colour, linestyle=":", linewidth=1.1)
        if step <= end and named:
            place = axes.get_xaxis_transform()
            axes.text(
                step, 0.5, f"{name} ", transform=place, rotation=90, ha="right", va="center", size=8
            )


def curves(arms: list[Arm]) -> Plot:
    layered = any(dimension_key(arm.trial.spec) for arm in arms)
    figure = Figure((9, 5.2 if layered else 3.4))
    grid = figure.subplots(2 if layered else 1, len(arms), sharex=True, sharey="row", squeeze=False)
    for arm, colour, column in zip(arms, COLOURS, grid.T, strict=False):
        accuracy, dimension = column[0], column[-1]
        for run_state in arm.started:
            _draw_run(run_state, accuracy, dimension, colour, bold=run_state is arm.typical)
        for axes in column:
            mark_changes(axes, arm.typical, named=axes is accuracy)
        accuracy.set(title=wrapped(arm.label), ylim=(-0.03, 1.05))
        dimension.set_xlabel("step")
        plain_ticks(dimension.xaxis)
    grid[0, 0].set_ylabel("accuracy")
    if layered:
        grid[1, 0].set(ylabel="effective dimension, deepest layer", ylim=(0, None))
    marker = {"color": "white", "markeredgecolor": "black", "markerfacecolor": "white"}
    handles = [
        Line2D([], [], color="black", linewidth=1.1, label="test accuracy, dimension"),
        Line2D([], [], color="#AAAAAA", linewidth=0.8, label="train accuracy"),
        Line2D([], [], color="black", linestyle="--", linewidth=0.9, label="t_s"),
        Line2D([], [], marker="v", label="collapse", **marker),  # type: ignore[arg-type]
        Line2D([], [], marker="o", label="grok", **marker),  # type: ignore[arg-type]
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles))
    shown = "Accuracy and effective dimension" if layered else "Accuracy"
    caption = f"{shown}, unsmoothed. The median seed is bold, the rest faint."
    return Plot("dynamics", caption, figure)


def _draw_run(
    run_state: RunState, accuracy: Axes, dimension: Axes, colour: str, bold: bool
) -> None:
    assert run_state.stored
    curve, key = (
        run_state.stored.curve.until(run_state.outcome.steps),
        dimension_key(run_state.spec),
    )
    if bold:
        accuracy.plot(curve["step"], curve["train/acc"], color="#AAAAAA", linewidth=0.6, zorder=1)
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
            axes.scatter(step, value, 34, face, marker=marker, edgecolors="black", zorder=5)


def spectra(arms: list[Arm]) -> Plot:
    figure = Figure((9, 3.4))
    for arm, axes in zip(arms, figure.subplots(1, len(arms), squeeze=False)[0], strict=True):
        run_state = arm.typical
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
        title = wrapped(f"{arm.label}, seed {run_state.spec.seed}")
        axes.set(title=title, xlabel="step", ylabel="eigenvalue's rank", ylim=(ranks[-1], ranks[0]))
        plain_ticks(axes.xaxis)
    figure.colorbar(mesh, ax=figure.axes, label="log₁₀ share of the variance")
    caption = (
        "The covariance spectrum of the deepest hidden layer, on the median seed. Dashed: t_s."
    )
    return Plot("spectrum", caption, figure)
